// Each thread keeps the frames of coroutines that have ended, by size. Tasks start and end in
// batches of hundreds, far more than malloc's own cache holds.

#include <array>
#include <new>

#include <gpubridge/task.hpp>

namespace gpubridge::detail {

namespace {

constexpr std::size_t step_bytes = 64;
constexpr std::size_t size_classes = 24;
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t max_kept_bytes = 0; // So that it sees the use of a frame that has ended.
#else
constexpr std::size_t max_kept_bytes = std::size_t{1} << 20U;
#endif

struct spare_frame {
  spare_frame* next;
};

/// It has no destructor, so that a frame can still end after the thread's `sweeper` has run.
struct spare_frames {
  void* take(std::size_t steps) {
    auto* const frame = lists.at(steps);
    if (frame != nullptr) {
      lists.at(steps) = frame->next;
      room_bytes += steps * step_bytes;
    }
    return frame;
  }

  std::array<spare_frame*, size_classes> lists{};
  std::size_t room_bytes = max_kept_bytes;
};

constinit thread_local spare_frames spares;

struct sweeper {
  sweeper() = default;
  sweeper(const sweeper&) = delete;
  sweeper& operator=(const sweeper&) = delete;

  ~sweeper() {
    for (std::size_t steps = 0; steps < size_classes; ++steps) {
      while (auto* const frame = spares.take(steps)) {
        ::operator delete(frame);
      }
    }
    spares.room_bytes = 0;
  }
};

std::size_t steps_for(std::size_t size_bytes) {
  return (size_bytes + step_bytes - 1) / step_bytes;
}

} // namespace

void* pooled_frame::operator new(std::size_t size_bytes) {
  const auto steps = steps_for(size_bytes);
  auto* const spare = steps < size_classes ? spares.take(steps) : nullptr;
  return spare != nullptr ? spare : ::operator new(steps * step_bytes);
}

void pooled_frame::operator delete(void* frame, std::size_t size_bytes) {
  const auto steps = steps_for(size_bytes);
  if (steps >= size_classes || steps * step_bytes > spares.room_bytes) {
    ::operator delete(frame);
    return;
  }
  thread_local const sweeper at_exit;
  spares.lists.at(steps) = ::new (frame) spare_frame{spares.lists.at(steps)};
  spares.room_bytes -= steps * step_bytes;
}

} // namespace gpubridge::detail
