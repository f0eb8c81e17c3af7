#include "gpu/cpu/runtime/command_stream.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "gpu/cpu/runtime/block_runner.hpp"
#include "gpu/cpu/runtime/bounds_check.hpp"
#include "gpu/cpu/runtime/brief_work.hpp"
#include "gpu/cpu/runtime/printing.hpp"
#include "gpu/cpu/runtime/resident_grid.hpp"
#include "gpu/host_bytes.hpp"
#include "gpu/memory/margins.hpp"
#include "os/float_environment.hpp"

namespace gpubridge::gpu::cpu {
namespace {

/// Small enough that a cancel is prompt, and large enough to be worth a helper.
constexpr std::uint64_t copy_chunk_bytes = std::uint64_t{2} << 20U;

buffer& buffer_of(const std::shared_ptr<memory>& range) {
  return static_cast<buffer&>(*range);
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
  summon_leader();
}

void command_stream::submit_promptly(std::vector<operation> operations, callback<void> done) {
  std::unique_lock lock(mutex_);
  if (draining_ || context_.stopping != 0 || !is_brief(operations)) {
    lock.unlock();
    submit(std::move(operations), std::move(done));
    return;
  }
  draining_ = true;
  lock.unlock();
  const auto alive = shared_from_this();
  {
    const os::default_float_environment rounding;
    run_batch({std::move(operations), std::move(done)});
  }
  lock.lock();
  draining_ = !batches_.empty();
  if (draining_) {
    lock.unlock();
    summon_leader();
  }
}

void command_stream::summon_leader() {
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
    is_stopping_ = is_running_;
    context_.stopping += is_stopping_ ? 1 : 0;
  }
}

void command_stream::drain() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (batches_.empty()) {
      draining_ = false;
      return;
    }
    auto next = std::move(batches_.front());
    batches_.pop_front();
    lock.unlock();
    run_batch(std::move(next));
  }
}

template <class Operation>
void command_stream::run_step(Operation& next) {
  for (auto others = context_.stopping.load(); others != 0; others = context_.stopping) {
    context_.stopping.wait(others);
  }
  std::unique_lock lock(mutex_);
  if (failure_) {
    return;
  }
  is_running_ = !std::is_same_v<std::remove_const_t<Operation>, native_operation> &&
                !std::is_same_v<std::remove_const_t<Operation>, wait_operation>;
  lock.unlock();
  run(next);
  lock.lock();
  is_running_ = false;
  if (std::exchange(is_stopping_, false)) {
    --context_.stopping;
    context_.stopping.notify_all();
  }
}

void command_stream::run_step(list_operation& list) {
  // A kernel may write to its arguments, which other replays share.
  launch_operation own;
  for (const auto& step : *list.steps) {
    if (const auto* launch = std::get_if<launch_operation>(&step->work)) {
      own = *launch;
      run_step(own);
    } else if (const auto* copy = std::get_if<copy_operation>(&step->work)) {
      run_step(*copy);
    } else {
      run_step(std::get<fill_operation>(step->work));
    }
  }
}

void command_stream::run_batch(batch next) {
  for (auto& each : next.operations) {
    std::visit([this](auto& step) { this->run_step(step); }, each);
  }
  // Whoever hears that the batch is done may count on its memory being free.
  next.operations.clear();
  next.done(outcome_so_far());
}

bool command_stream::succeeds(result<void> outcome) {
  if (!outcome) {
    fail_with(outcome.error());
  }
  return outcome.has_value();
}

template <class Visit>
void command_stream::in_chunks(std::uint64_t size_bytes, std::uint64_t chunk_bytes, Visit visit) {
  std::atomic<std::uint64_t> taken_bytes = 0;
  context_.helpers.share(size_bytes / copy_chunk_bytes / 2, [&] {
    while (!stop_) {
      const auto offset = taken_bytes.fetch_add(chunk_bytes);
      if (offset >= size_bytes) {
        return;
      }
      visit(offset, std::min(chunk_bytes, size_bytes - offset));
    }
  });
}

result<void> command_stream::outcome_so_far() {
  const std::lock_guard lock(mutex_);
  return failure_ ? result<void>(fail(*failure_)) : result<void>();
}

void command_stream::run(const write_operation& write) {
  write_to(buffer_of(write.to), write.offset, write.data.span().data(), write.data.size());
}

void command_stream::run(const read_operation& read) {
  const std::byte* const from = buffer_of(read.from).data() + read.offset;
  in_chunks(read.destination.size(), copy_chunk_bytes, [&](std::uint64_t at, std::uint64_t count) {
    std::memcpy(read.destination.data() + at, from + at, count);
  });
  check_guards_of(buffer_of(read.from));
}

void command_stream::run(const copy_operation& copy) {
  const buffer& from = buffer_of(copy.from);
  write_to(buffer_of(copy.to), copy.to_offset, from.data() + copy.from_offset, copy.size_bytes);
  check_guards_of(from);
}

void command_stream::run(launch_operation& launch) {
  const auto& kernel = static_cast<const loaded_object&>(*launch.code).kernel(launch.kernel);
  // The caller checked the launch against metadata, but confinement must not rest on that.
  if (kernel.variants.empty() || launch.arguments.size() != kernel.argument_bytes) {
    fail_with({errc::invalid_launch, "the launch does not fit the binary of " + kernel.name});
    return;
  }
  if (auto opened = kernel.uses_heap ? heap_->open(context_.memory) : result<void>(); !opened) {
    fail_with(std::move(opened.error()));
    return;
  }
  const auto workspace = kernel.synchronises_grid
                             ? context_.memory.allocate_apart(0, resident_grid::workspace_bytes)
                             : std::shared_ptr<buffer>();
  if (!workspace) {
    fail_with(workspace.error());
    return;
  }
  commit_whole(launch.buffers);
  if (stop_) {
    return;
  }
  std::optional<bounds_check> bounds;
  if (kernel.checks_bounds) {
    bounds.emplace(context_.memory.buffers(), kernel.pointers, launch.arguments);
  }
  launch_output output(printer_, kernel.name);
  const launch_services services{*heap_, output, bounds ? &*bounds : nullptr};
  const auto blocks = std::uint64_t{launch.grid.x} * launch.grid.y * launch.grid.z;
  if (*workspace) {
    resident_grid grid(kernel, **workspace);
    if (succeeds(grid.admit(blocks, [&] {
          return std::make_unique<block_runner>(kernel, launch, context_.memory, services, stop_);
        }))) {
      context_.helpers.share(blocks - 1, [&] { succeeds(grid.run()); });
    }
    return;
  }
  block_dealer dealer(blocks, context_.threads);
  context_.helpers.share(is_brief(launch) ? 0 : blocks - 1, [&] {
    block_runner runner(kernel, launch, context_.memory, services, stop_);
    run_blocks(runner, dealer);
    if (const auto& failure = runner.failure()) {
      fail_with(*failure);
    }
  });
}

void command_stream::run(const fill_operation& fill) {
  buffer& to = buffer_of(fill.to);
  const std::uint64_t chunk_bytes = copy_chunk_bytes / fill.pattern.size() * fill.pattern.size();
  in_chunks(fill.size_bytes, chunk_bytes, [&](std::uint64_t at, std::uint64_t count) {
    if (succeeds(to.commit(fill.offset + at, count))) {
      repeat(fill.pattern, {to.data() + fill.offset + at, count});
    }
  });
}

void command_stream::run(const clock_operation& clock) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  std::ranges::copy(clock_bytes(now.count()), clock.destination.begin());
}

void command_stream::run(const native_operation& native) {
  commit_whole(native.buffers);
  if (!stop_) {
    succeeds(native.work(nullptr));
  }
}

void command_stream::run(const wait_operation& wait) {
  wait.point->await([this] { return stop_.load(); });
}

void command_stream::write_to(buffer& to, std::uint64_t offset, const std::byte* from,
                              std::uint64_t size_bytes) {
  in_chunks(size_bytes, copy_chunk_bytes, [&](std::uint64_t at, std::uint64_t count) {
    if (succeeds(to.commit(offset + at, count))) {
      std::memcpy(to.data() + offset + at, from + at, count);
    }
  });
}

void command_stream::commit_whole(const std::vector<std::shared_ptr<memory>>& buffers) {
  for (const auto& each : buffers) {
    if (buffer& whole = buffer_of(each); !whole.is_committed()) {
      in_chunks(whole.size_bytes(), copy_chunk_bytes,
                [&](std::uint64_t at, std::uint64_t count) { succeeds(whole.commit(at, count)); });
    }
  }
}

void command_stream::check_guards_of(const buffer& source) {
  if (source.is_guarded()) {
    succeeds(check_guards(source.data() - guard_bytes, source.data() + source.size_bytes(),
                          source.size_bytes()));
  }
}

} // namespace gpubridge::gpu::cpu
