#include "gpu/opencl/pipeline.hpp"

#include <algorithm>
#include <bit>
#include <thread>
#include <utility>

#include "gpu/host_bytes.hpp"
#include "gpu/memory/margins.hpp"
#include "gpu/opencl/loaded_program.hpp"

namespace gpubridge::gpu::opencl {
namespace {

/// Nothing that the driver has can be cancelled.
constexpr std::size_t max_operations_in_flight = 32;
constexpr std::uint64_t piece_bytes = std::uint64_t{2} << 20U;
constexpr std::size_t max_driver_pattern_bytes = 128;

} // namespace

result<void> pipeline::run(const std::vector<operation>& batch, batch_queue& stream) {
  stream_ = &stream;
  issued_count_ = 0;
  result<void> issued;
  std::size_t count = 0;
  for (; count < batch.size() && issued && !stream.failed(); ++count) {
    issued = issue_in_turn(batch[count]);
  }
  auto finished = finish();
  if (!issued && (count > 1 || !std::holds_alternative<launch_operation>(batch.front()))) {
    issued.error().work = outcome::unknown;
  }
  return issued ? finished : issued;
}

result<void> pipeline::issue_in_turn(const operation& next) {
  // The steps of a list each await their own.
  auto issued = std::holds_alternative<list_operation>(next) ? result<void>() : await_turn(next);
  if (issued && !stream_->failed()) {
    issued = std::visit([this](const auto& step) { return this->issue(step); }, next);
  }
  return issued && ++issued_count_ % max_operations_in_flight == 0 ? finish() : issued;
}

result<void> pipeline::await_turn(const operation& next) {
  const bool must_wait = timed_.expected() >= lookahead_time || cancels_.holds_up(next);
  auto finished = must_wait ? finish() : result<void>();
  while (finished && !stream_->failed() && cancels_.holds_up(next)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return finished;
}

result<void> pipeline::finish() {
  auto finished = driver_.finish(queue_.get(), commands_);
  timed_.finish(std::chrono::steady_clock::now() - timed_since_);
  stream_->note_progress();
  for (const reading& each : std::exchange(readings_, {})) {
    cl_ulong time_ns = 0;
    finished = finished.and_then([&] {
      return driver_.check(clGetEventProfilingInfo(each.mark.get(), CL_PROFILING_COMMAND_END,
                                                   sizeof time_ns, &time_ns, nullptr),
                           "read its clock");
    });
    driver_.copy_unless_lost(each.destination, clock_bytes(static_cast<std::int64_t>(time_ns)));
  }
  return finished;
}

std::span<std::byte> pipeline::staging(std::uint64_t size_bytes) {
  staging_.resize(std::max(staging_.size(), size_bytes));
  return std::span(staging_).first(size_bytes);
}

template <class Move>
result<void> pipeline::in_pieces(std::uint64_t size_bytes, Move move) {
  result<void> moved;
  for (std::uint64_t at = 0; at < size_bytes && moved && !stream_->failed(); at += piece_bytes) {
    moved = move(at, staging(std::min(piece_bytes, size_bytes - at)));
  }
  return moved;
}

result<void> pipeline::enqueue_copy(void* to, const void* from, std::size_t size_bytes) {
  return driver_.check(clEnqueueSVMMemcpy(queue_.get(), CL_FALSE, to, from, size_bytes, 0, nullptr,
                                          commands_.next()),
                       "copy memory");
}

result<void> pipeline::issue(const write_operation& write) {
  return in_pieces(write.data.size(), [&](std::uint64_t at, std::span<std::byte> piece) {
    driver_.copy_unless_lost(piece.data(), write.data.span().subspan(at, piece.size()));
    return enqueue_copy(write.to->native_pointer(write.offset + at), piece.data(), piece.size())
        .and_then([&] { return finish(); });
  });
}

result<void> pipeline::check_guards_of(const memory& source) {
  if (!source.is_guarded()) {
    return {};
  }
  std::byte* const before = staging(2 * guard_bytes).data();
  std::byte* const after = before + guard_bytes;
  const auto* const start = static_cast<const std::byte*>(source.native_pointer(0));
  return enqueue_copy(before, start - guard_bytes, guard_bytes)
      .and_then([&] { return enqueue_copy(after, start + source.size_bytes(), guard_bytes); })
      .and_then([&] { return finish(); })
      .and_then([&] { return check_guards(before, after, source.size_bytes()); });
}

result<void> pipeline::issue(const read_operation& read) {
  const auto fetch = [&](std::uint64_t at, std::span<std::byte> piece) {
    return enqueue_copy(piece.data(), read.from->native_pointer(read.offset + at), piece.size())
        .and_then([&] { return finish(); })
        .map([&] {
          if (!stream_->failed()) {
            driver_.copy_unless_lost(read.destination.data() + at, piece);
          }
        });
  };
  return in_pieces(read.destination.size(), fetch).and_then([&] {
    return check_guards_of(*read.from);
  });
}

result<void> pipeline::issue(const copy_operation& copy) {
  return enqueue_copy(copy.to->native_pointer(copy.to_offset),
                      copy.from->native_pointer(copy.from_offset), copy.size_bytes)
      .and_then([&] { return check_guards_of(*copy.from); });
}

result<void> pipeline::issue(const launch_operation& launch) {
  auto& program = static_cast<loaded_program&>(*launch.code);
  if (timed_.expected().count() == 0) {
    timed_since_ = std::chrono::steady_clock::now();
  }
  return program.enqueue(queue_.get(), launch, commands_.next()).map([&] {
    timed_.add(program.times().of(launch));
  });
}

result<void> pipeline::issue(const fill_operation& fill) {
  auto* const start = static_cast<std::byte*>(fill.to->native_pointer(fill.offset));
  const std::size_t unit = fill.pattern.size();
  if (std::has_single_bit(unit) && unit <= max_driver_pattern_bytes && fill.offset % unit == 0) {
    return driver_.check(clEnqueueSVMMemFill(queue_.get(), start, fill.pattern.data(), unit,
                                             fill.size_bytes, 0, nullptr, commands_.next()),
                         "fill a buffer");
  }
  // The driver has no call for other patterns, so a first stretch is uploaded and then doubled.
  const auto seed = staging(std::min(fill.size_bytes, piece_bytes / unit * unit));
  repeat(fill.pattern, seed);
  auto filled = enqueue_copy(start, seed.data(), seed.size()).and_then([&] { return finish(); });
  for (auto done = seed.size(); done < fill.size_bytes && filled; done *= 2) {
    filled = enqueue_copy(start + done, start, std::min(done, fill.size_bytes - done));
  }
  return filled;
}

result<void> pipeline::issue(const clock_operation& clock) {
  cl_event mark = nullptr;
  return driver_.check(clEnqueueMarkerWithWaitList(queue_.get(), 0, nullptr, &mark), "mark a queue")
      .map([&] { readings_.push_back({owned<cl_event>(mark), clock.destination.data()}); });
}

result<void> pipeline::issue(const native_operation& native) {
  return native.work(queue_.get());
}

result<void> pipeline::issue(const signal_operation& signal) {
  return finish().map([&] {
    if (!stream_->failed()) {
      signal.point->reach();
    }
  });
}

result<void> pipeline::issue(const wait_operation& wait) {
  return finish().map([&] { wait.point->await([this] { return stream_->failed(); }); });
}

result<void> pipeline::issue(const list_operation& list) {
  const auto& steps = *list.steps;
  result<void> issued;
  for (std::size_t index = 0; index < steps.size() && issued && !stream_->failed(); ++index) {
    issued = issue_in_turn(steps[index]->work);
  }
  return issued;
}

} // namespace gpubridge::gpu::opencl
