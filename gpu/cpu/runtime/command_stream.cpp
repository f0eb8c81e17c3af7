#include "gpu/cpu/runtime/command_stream.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "gpu/cpu/runtime/block_runner.hpp"
#include "gpu/cpu/runtime/bounds_check.hpp"
#include "gpu/cpu/runtime/printing.hpp"
#include "gpu/host_bytes.hpp"

namespace gpubridge::gpu::cpu {
namespace {

/// Small enough that a cancel is prompt, and large enough to be worth a helper.
constexpr std::uint64_t copy_chunk_bytes = std::uint64_t{2} << 20U;

std::byte* data_of(const std::shared_ptr<memory>& range) {
  return static_cast<const buffer&>(*range).data();
}

/// Hands out the numbers of blocks in ascending order, so that a block that waits for an earlier
/// one waits for one that has been taken. The shares shrink towards the end, to even out the load.
class block_dealer {
public:
  block_dealer(std::uint64_t count, unsigned threads) : count_(count), threads_(threads) {}

  /// The first and the end; equal once none is left.
  std::pair<std::uint64_t, std::uint64_t> take() {
    // Each share starts with nothing prefetched.
    constexpr std::uint64_t max_share = 1024;
    const auto left = count_ - std::min(next_.load(std::memory_order_relaxed), count_);
    const auto share = std::clamp<std::uint64_t>(left / threads_ / 8, 1, max_share);
    const auto first = next_.fetch_add(share, std::memory_order_relaxed);
    return {std::min(first, count_), std::min(first + share, count_)};
  }

private:
  std::uint64_t count_;
  unsigned threads_;
  std::atomic<std::uint64_t> next_ = 0;
};

void run_blocks(block_runner& runner, block_dealer& dealer) {
  auto share = dealer.take();
  while (share.first != share.second && runner.run(share.first, share.second)) {
    share = dealer.take();
  }
}

} // namespace

void command_stream::submit(std::vector<operation> operations, callback<void> done) {
  {
    const std::lock_guard lock(mutex_);
    batches_.push_back({std::move(operations), std::move(done)});
    if (std::exchange(draining_, true)) {
      return;
    }
  }
  if (auto posted = context_.leaders.post([self = shared_from_this()] { self->drain(); });
      !posted) {
    fail_with(std::move(posted.error()));
    drain();
  }
}

void command_stream::fail_with(error cause) {
  const std::lock_guard lock(mutex_);
  if (!failure_) {
    failure_ = std::move(cause);
    stop_ = true;
  }
}

void command_stream::drain() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (batches_.empty()) {
      draining_ = false;
      return;
    }
    auto [operations, done] = std::move(batches_.front());
    batches_.pop_front();
    lock.unlock();
    for (auto& next : operations) {
      if (!stop_) {
        std::visit([this](auto& step) { this->run(step); }, next);
      }
    }
    // Whoever hears that the batch is done may count on its memory being free.
    operations.clear();
    done(outcome_so_far());
  }
}

result<void> command_stream::outcome_so_far() {
  const std::lock_guard lock(mutex_);
  return failure_ ? result<void>(fail(*failure_)) : result<void>();
}

void command_stream::run(const write_operation& write) {
  transfer(data_of(write.to) + write.offset, write.data.span().data(), write.data.size());
}

void command_stream::run(const read_operation& read) {
  transfer(read.destination.data(), data_of(read.from) + read.offset, read.destination.size());
}

void command_stream::run(const copy_operation& copy) {
  transfer(data_of(copy.to) + copy.to_offset, data_of(copy.from) + copy.from_offset,
           copy.size_bytes);
}

void command_stream::run(launch_operation& launch) {
  const auto& kernel = static_cast<const loaded_object&>(*launch.code).kernel(launch.kernel);
  // The caller checked the launch against metadata, but confinement must not rest on that.
  if (kernel.variants.empty() || launch.arguments.size() != kernel.argument_bytes) {
    fail_with({errc::invalid_launch, "the launch does not fit the binary of " + kernel.name, {}});
    return;
  }
  if (auto opened = kernel.uses_heap ? context_.heap.open(context_.memory) : result<void>();
      !opened) {
    fail_with(std::move(opened.error()));
    return;
  }
  std::optional<bounds_check> bounds;
  if (kernel.checks_bounds) {
    bounds.emplace(context_.memory.buffers(), kernel.pointers, launch.arguments);
  }
  launch_output output(printer_, kernel.name);
  const launch_services services{context_.heap, output, bounds ? &*bounds : nullptr};
  const auto blocks = std::uint64_t{launch.grid.x} * launch.grid.y * launch.grid.z;
  block_dealer dealer(blocks, context_.threads);
  context_.helpers.share(blocks - 1, [&] {
    block_runner runner(kernel, launch, context_.memory, services, stop_);
    run_blocks(runner, dealer);
    if (const auto& failure = runner.failure()) {
      fail_with(*failure);
    }
  });
}

void command_stream::run(const fill_operation& fill) {
  std::byte* const start = data_of(fill.to) + fill.offset;
  const std::uint64_t chunk_bytes = copy_chunk_bytes / fill.pattern.size() * fill.pattern.size();
  std::atomic<std::uint64_t> taken_bytes = 0;
  context_.helpers.share(fill.size_bytes / copy_chunk_bytes / 2, [&] {
    while (!stop_) {
      const auto offset = taken_bytes.fetch_add(chunk_bytes);
      if (offset >= fill.size_bytes) {
        return;
      }
      repeat(fill.pattern, {start + offset, std::min(chunk_bytes, fill.size_bytes - offset)});
    }
  });
}

void command_stream::run(const clock_operation& clock) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  std::ranges::copy(clock_bytes(now.count()), clock.destination.begin());
}

void command_stream::run(const native_operation& native) {
  if (auto done = native.work(nullptr); !done) {
    fail_with(std::move(done.error()));
  }
}

void command_stream::transfer(std::byte* to, const std::byte* from, std::uint64_t size_bytes) {
  std::atomic<std::uint64_t> taken_bytes = 0;
  context_.helpers.share(size_bytes / copy_chunk_bytes / 2, [&] {
    while (!stop_) {
      const auto offset = taken_bytes.fetch_add(copy_chunk_bytes);
      if (offset >= size_bytes) {
        return;
      }
      std::memcpy(to + offset, from + offset, std::min(copy_chunk_bytes, size_bytes - offset));
    }
  });
}

} // namespace gpubridge::gpu::cpu
