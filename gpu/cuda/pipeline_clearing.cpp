// How a `pipeline` clears new memory.
//
// The first stream to use a block clears it, and goes on at once. Other streams wait until the
// clearing has ended. They must not wait for a kernel, which may itself be waiting for them. So a
// stream clears only when it has no kernel or wait in flight, and the clearing ends its segment.
//
// A write, copy or fill that covers a large buffer takes the place of its clearing. If that is cut
// short, the block counts as new again.
//
// A kernel is never trusted to cover a buffer. It gets an uncleared one only where that holds
// nothing but its own client's data.

#include <algorithm>

#include "gpu/cuda/pipeline.hpp"
#include "gpu/memory/margins.hpp"

namespace gpubridge::gpu::cuda {
namespace {

/// Up to here, clearing a whole block is quicker than clearing its two margins.
constexpr std::uint64_t max_always_cleared_bytes = std::uint64_t{256} << 10U;

/// The buffers of an operation. The one that it writes by itself comes last.
class buffer_list {
public:
  explicit buffer_list(const operation& work) {
    std::visit([this](const auto& each) { this->note(each); }, work);
  }

  std::size_t size() const { return others_.size() + (target_ != nullptr ? 1 : 0); }

  device_memory& operator[](std::size_t index) const {
    return static_cast<device_memory&>(index < others_.size() ? *others_[index] : *target_);
  }

  bool is_covered(std::size_t index) const {
    return index == others_.size() && written_bytes_ == target_->size_bytes();
  }

private:
  template <class Operation>
  void note(const Operation& work) {
    if constexpr (requires { work.buffers; }) {
      others_ = work.buffers;
    } else if constexpr (requires { work.from; }) {
      others_ = {&work.from, 1};
    }
    if constexpr (requires { work.data; }) {
      target_ = work.to.get();
      written_bytes_ = work.data.size();
    } else if constexpr (requires { work.to; }) {
      target_ = work.to.get();
      written_bytes_ = work.size_bytes;
    }
  }

  std::span<const std::shared_ptr<memory>> others_;
  memory* target_ = nullptr;
  std::uint64_t written_bytes_ = 0;
};

} // namespace

bool pipeline::uses_uncleared(const operation& work) {
  const buffer_list buffers(work);
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].uncleared) {
      return true;
    }
  }
  return false;
}

result<pipeline::step> pipeline::clear_for(segment& next, const operation& due) {
  const buffer_list buffers(due);
  for (; ready_buffers_ < buffers.size(); ++ready_buffers_) {
    device_memory& each = buffers[ready_buffers_];
    if (!each.uncleared || each.uncleared->clearer == this) {
      continue;
    }
    const uncleared_block& block = *each.uncleared;
    if (block.clearer != nullptr) {
      return step::needs_new_segment;
    }
    if (block.expects_overwrite && block.holds_own_data && !each.is_shared() &&
        std::holds_alternative<launch_operation>(due)) {
      each.uncleared.reset();
      continue;
    }
    const bool is_overwritten =
        buffers.is_covered(ready_buffers_) && each.size_bytes() > max_always_cleared_bytes;
    if (auto cleared = clear(next, each, is_overwritten); cleared != step::done) {
      return cleared;
    }
  }
  return next.cleared.empty() ? step::done : step::needs_new_segment;
}

result<pipeline::step> pipeline::clear(segment& next, device_memory& fresh, bool is_overwritten) {
  if (launches_in_flight_ > 0 || next.has_wait ||
      std::ranges::any_of(in_flight_, &segment::has_wait) || !next.uploads.empty() ||
      next.calls >= max_calls_per_segment) {
    return step::needs_new_segment;
  }
  // From pageable memory, the driver might wait for the stream.
  const auto guard = fresh.is_guarded() ? stage(next, guard_bytes) : std::span<std::byte>();
  if (fresh.is_guarded() && guard.size() < guard_bytes) {
    return step::needs_new_segment;
  }
  uncleared_block& block = *fresh.uncleared;
  block.clearer = this;
  if (is_overwritten) {
    overwritten_ = &fresh;
  } else {
    next.cleared.push_back(&fresh);
  }
  const auto zero = [&](CUdeviceptr from, CUdeviceptr to) {
    ++next.calls;
    return gpu_.check(gpu_.api().cuMemsetD8Async(from, 0, to - from, stream_), "clear memory");
  };
  const CUdeviceptr buffer_end = fresh.address() + fresh.size_bytes();
  const CUdeviceptr block_end = block.address + block.padded_bytes;
  auto issued = is_overwritten ? zero(block.address, fresh.address()).and_then([&] {
    return zero(buffer_end, block_end);
  })
                               : zero(block.address, block_end);
  if (issued && fresh.is_guarded()) {
    std::ranges::copy(guard_pattern(), guard.begin());
    next.calls += 2;
    issued = send(fresh.address() - guard_bytes, guard).and_then([&] {
      return send(buffer_end, guard);
    });
  }
  next.is_cut_short = !issued;
  return issued.map([] { return step::done; });
}

void pipeline::publish_cleared(const segment& ended) {
  for (device_memory* each : ended.cleared) {
    if (ended.is_cut_short) {
      each->uncleared->clearer = nullptr;
    } else {
      each->uncleared.reset();
    }
  }
}

} // namespace gpubridge::gpu::cuda
