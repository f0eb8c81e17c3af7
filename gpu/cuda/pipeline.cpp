#include "gpu/cuda/pipeline.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <utility>

#include "gpu/cuda/module.hpp"
#include "gpu/host_bytes.hpp"
#include "gpu/memory/margins.hpp"

namespace gpubridge::gpu::cuda {
namespace {

constexpr std::size_t max_calls_in_flight = 128;
constexpr std::uint64_t max_seed_bytes = std::uint64_t{64} << 10U;

} // namespace

pipeline::~pipeline() {
  borrower_.reset();
  if (stream_ == nullptr || gpu_.lost()) {
    return;
  }
  for (CUevent event : spare_events_) {
    gpu_.api().cuEventDestroy(event);
  }
  gpu_.api().cuStreamDestroy(stream_);
}

result<void> pipeline::open() {
  return gpu_.check(gpu_.api().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "create a stream");
}

void pipeline::serve(std::shared_ptr<batch_queue> queue) {
  assert(idle());
  queue_ = std::move(queue);
}

std::chrono::steady_clock::time_point pipeline::launching_since() const {
  return launches_in_flight_ > 0 || loan_.valid() ? front_since_
                                                  : std::chrono::steady_clock::time_point::max();
}

bool pipeline::retire() {
  bool any = false;
  while (!in_flight_.empty() && deliver(in_flight_.front())) {
    segment ended = std::move(in_flight_.front());
    in_flight_.pop_front();
    if (gpu_.lost()) {
      break;
    }
    publish_cleared(ended);
    if (ended.signalled) {
      ended.signalled->native = nullptr;
      if (!queue_->failed()) {
        ended.signalled->reach();
      }
    }
    const auto now = std::chrono::steady_clock::now();
    ended.timed.finish(now - std::exchange(front_since_, now));
    expected_in_flight_ -= ended.expected;
    if (ended.event != nullptr) {
      spare_events_.push_back(ended.event);
    }
    if (ended.slot != nullptr) {
      staging_.give_back(ended.slot);
      --slots_held_;
    }
    calls_in_flight_ -= ended.calls;
    launches_in_flight_ -= ended.launches;
    gpu_.launches_in_flight() -= ended.launches;
    queue_->note_progress();
    if (ended.completes) {
      ended.completes.reset();
      queue_->end_oldest();
    }
    any = true;
    // The device fills slots faster than the host empties them. Emptying them all before any is
    // issued again would leave it idle.
    if (!ended.deliveries.empty()) {
      break;
    }
  }
  return any;
}

bool pipeline::deliver(segment& oldest) {
  if (oldest.copied.valid()) {
    return is_ready(oldest.copied);
  }
  if (!has_ended(oldest)) {
    return false;
  }
  for (const guard_check& each : oldest.checks) {
    if (auto whole = check_guards(each.before, each.after, each.size_bytes); !whole) {
      queue_->fail(std::move(whole.error()));
    }
  }
  if (queue_->failed()) {
    return true;
  }
  for (const reading& each : oldest.readings) {
    if (auto time_ns = clock_.read(each.mark)) {
      gpu_.copy_unless_lost(each.destination, clock_bytes(*time_ns));
    } else {
      queue_->fail(std::move(time_ns.error()));
    }
  }
  if (!oldest.deliveries.empty() && oldest.slot_used_bytes > host_copier::max_inline_bytes) {
    oldest.copied = copier_.start(oldest.deliveries);
    return false;
  }
  for (const host_copy& each : oldest.deliveries) {
    gpu_.copy_unless_lost(each.to, each.from);
  }
  return true;
}

bool pipeline::has_ended(const segment& oldest) {
  if (oldest.event == nullptr) {
    return true;
  }
  const CUresult status = gpu_.api().cuEventQuery(oldest.event);
  if (status == CUDA_ERROR_NOT_READY) {
    return false;
  }
  // This returns at once. The driver prints what kernels wrote, with printf or a failed assert,
  // at a launch or a synchronisation, but not at a query.
  if (status != CUDA_SUCCESS || (oldest.launches > 0 && oldest.launches == launches_in_flight_)) {
    gpu_.api().cuEventSynchronize(oldest.event);
  }
  if (status != CUDA_SUCCESS) {
    gpu_.lose(status);
  }
  return status == CUDA_SUCCESS;
}

bool pipeline::issue(admitted_launches admitted) {
  if (gpu_.lost()) {
    return false;
  }
  if (filling_) {
    return issue_uploads();
  }
  // What native work has enqueued must be waited for, even on a queue that has failed since.
  if (loan_.valid()) {
    if (!is_ready(loan_)) {
      return false;
    }
  } else if (refusal_ || queue_->failed()) {
    return drop_unfinished_batch();
  }
  if (calls_in_flight_ >= max_calls_in_flight) {
    return false;
  }
  if (!batch_) {
    batch_ = queue_->start_next();
    next_operation_ = 0;
    transferred_bytes_ = 0;
    owed_check_ = nullptr;
    ready_buffers_ = 0;
    if (!batch_) {
      return false;
    }
  }
  if (in_flight_.empty() && !loan_.valid()) {
    front_since_ = std::chrono::steady_clock::now();
  }
  admitted_ = admitted;
  segment next;
  if (auto filled = fill(next); !filled) {
    refusal_ = std::move(filled.error());
    const bool begun = next_operation_ + list_.next_step + transferred_bytes_ + next.calls > 0;
    refusal_->work = begun ? outcome::unknown : outcome::not_run;
  } else if (!next.uploads.empty()) {
    start_uploads(std::move(next));
    return true;
  } else if (next_operation_ == batch_->size()) {
    next.completes = std::move(batch_);
  } else if (next.calls == 0) {
    return false;
  }
  seal(std::move(next));
  return true;
}

void pipeline::start_uploads(segment next) {
  std::vector<host_copy> copies(next.uploads.size());
  std::ranges::transform(next.uploads, copies.begin(), &upload::staging);
  next.copied = copier_.start(std::move(copies));
  filling_ = std::move(next);
}

bool pipeline::issue_uploads() {
  if (!is_ready(filling_->copied)) {
    return false;
  }
  segment next = *std::exchange(filling_, std::nullopt);
  next.copied = {};
  if (in_flight_.empty()) {
    front_since_ = std::chrono::steady_clock::now();
  }
  for (const upload& each : next.uploads) {
    if (refusal_ || queue_->failed()) {
      next.is_cut_short = true;
      break;
    }
    if (auto sent = send(each.destination, {each.staging.to, each.staging.from.size()}); !sent) {
      refusal_ = std::move(sent.error());
      refusal_->work = outcome::unknown;
      next.is_cut_short = true;
    }
  }
  if (!refusal_ && next_operation_ == batch_->size()) {
    next.completes = std::move(batch_);
  }
  seal(std::move(next));
  return true;
}

bool pipeline::drop_unfinished_batch() {
  // A fault that is still to be reported must find the batch, to name its kernels.
  if (!batch_ || !in_flight_.empty() || gpu_.lost()) {
    return false;
  }
  if (refusal_) {
    queue_->fail(*std::exchange(refusal_, std::nullopt));
  }
  if (overwritten_ != nullptr) {
    std::exchange(overwritten_, nullptr)->uncleared->clearer = nullptr;
  }
  list_ = {};
  batch_.reset();
  queue_->end_oldest();
  return true;
}

result<void> pipeline::fill(segment& next) {
  // The event comes first: work that was issued without one could never be waited for.
  if (auto stocked = gpu_.stock_event(spare_events_, CU_EVENT_DISABLE_TIMING); !stocked) {
    return stocked;
  }
  while (next_operation_ < batch_->size() && has_room(next)) {
    const operation& due = (*batch_)[next_operation_];
    if (!next.uploads.empty() && !std::holds_alternative<write_operation>(due)) {
      break;
    }
    const auto* const list = std::get_if<list_operation>(&due);
    const auto added = list != nullptr ? add(next, *list) : take(next, due);
    if (!added) {
      return fail(added.error());
    }
    if (*added == step::needs_new_segment) {
      break;
    }
    ++next_operation_;
  }
  return {};
}

bool pipeline::has_room(const segment& next) {
  return next.calls < max_calls_per_segment && next.expected < max_segment_time &&
         !next.signalled && next.cleared.empty();
}

result<pipeline::step> pipeline::take(segment& next, const operation& due) {
  result<step> added = step::done;
  if (owed_check_ == nullptr) {
    if (!loan_.valid()) {
      added = must_wait(due) ? step::needs_new_segment : clear_for(next, due);
    }
    if (added == step::done) {
      added = std::visit([&](const auto& each) { return add(next, each); }, due);
    }
    if (added == step::done && overwritten_ != nullptr) {
      next.cleared.push_back(std::exchange(overwritten_, nullptr));
    }
  }
  if (added == step::done && owed_check_ != nullptr) {
    added = add_owed_check(next);
  }
  if (added == step::done) {
    ready_buffers_ = 0;
  }
  return added;
}

bool pipeline::must_wait(const operation& due) {
  if (std::holds_alternative<read_operation>(due) || std::holds_alternative<clock_operation>(due)) {
    return false;
  }
  if (expected_in_flight_ >= lookahead_time || cancels_.holds_up(due)) {
    return true;
  }
  if (admitted_ == admitted_launches::all) {
    return false;
  }
  if (const auto* launch = std::get_if<launch_operation>(&due)) {
    return admitted_ == admitted_launches::none || time_of(*launch).measured() >= lookahead_time;
  }
  return std::holds_alternative<native_operation>(due);
}

void pipeline::seal(segment next) {
  if (next.calls > 0) {
    next.event = spare_events_.back();
    spare_events_.pop_back();
    if (const CUresult status = gpu_.api().cuEventRecord(next.event, stream_);
        status != CUDA_SUCCESS) {
      gpu_.lose(status);
    }
  }
  if (next.signalled) {
    next.signalled->native = next.event;
  }
  calls_in_flight_ += next.calls;
  in_flight_.push_back(std::move(next));
}

result<pipeline::step> pipeline::add(segment& next, const copy_operation& copy) {
  const CUresult status = gpu_.api().cuMemcpyDtoDAsync(copy.to->address() + copy.to_offset,
                                                       copy.from->address() + copy.from_offset,
                                                       copy.size_bytes, stream_);
  if (status != CUDA_SUCCESS) {
    return gpu_.failure(status, "copy between buffers");
  }
  ++next.calls;
  owed_check_ = copy.from->is_guarded() ? copy.from.get() : nullptr;
  return step::done;
}

result<pipeline::step> pipeline::add(segment& next, const launch_operation& launch) {
  if (next.slot != nullptr && staging_.reserve_in_use()) {
    return step::needs_new_segment;
  }
  return launcher_.launch(launch, stream_).map([&] {
    ++next.calls;
    count_launch(next, next.timed.add(time_of(launch)));
    return step::done;
  });
}

void pipeline::count_launch(segment& next, std::chrono::nanoseconds expected) {
  ++next.launches;
  ++launches_in_flight_;
  ++gpu_.launches_in_flight();
  next.expected += expected;
  expected_in_flight_ += expected;
}

result<pipeline::step> pipeline::add(segment& next, const fill_operation& fill) {
  const CUdeviceptr start = fill.to->address() + fill.offset;
  const bytes& pattern = fill.pattern;
  CUresult status = CUDA_SUCCESS;
  if (std::equal(pattern.begin() + 1, pattern.end(), pattern.begin())) {
    status = gpu_.api().cuMemsetD8Async(start, std::to_integer<unsigned char>(pattern.front()),
                                        fill.size_bytes, stream_);
  } else if (unsigned word = 0; pattern.size() == sizeof word && start % sizeof word == 0) {
    std::memcpy(&word, pattern.data(), sizeof word);
    status = gpu_.api().cuMemsetD32Async(start, word, fill.size_bytes / sizeof word, stream_);
  } else {
    return spread(next, fill);
  }
  if (status != CUDA_SUCCESS) {
    return gpu_.failure(status, "fill a buffer");
  }
  ++next.calls;
  return step::done;
}

/// The driver has no call for other patterns, so a first stretch is uploaded and then doubled.
result<pipeline::step> pipeline::spread(segment& next, const fill_operation& fill) {
  const std::uint64_t seed_bytes =
      std::min(fill.size_bytes, max_seed_bytes / fill.pattern.size() * fill.pattern.size());
  const auto room = stage(next, seed_bytes);
  if (room.size() < seed_bytes) {
    return step::needs_new_segment;
  }
  repeat(fill.pattern, room);
  const CUdeviceptr start = fill.to->address() + fill.offset;
  CUresult status = gpu_.api().cuMemcpyHtoDAsync(start, room.data(), seed_bytes, stream_);
  ++next.calls;
  for (auto done = seed_bytes; done < fill.size_bytes && status == CUDA_SUCCESS; done *= 2) {
    status = gpu_.api().cuMemcpyDtoDAsync(start + done, start,
                                          std::min(done, fill.size_bytes - done), stream_);
    ++next.calls;
  }
  return gpu_.check(status, "fill a buffer").map([] { return step::done; });
}

result<pipeline::step> pipeline::add(segment& next, const clock_operation& clock) {
  return clock_.mark(stream_).map([&](CUevent mark) {
    ++next.calls;
    next.readings.push_back({mark, clock.destination.data()});
    return step::done;
  });
}

result<pipeline::step> pipeline::add(segment& next, const native_operation& native) {
  if (!loan_.valid()) {
    // What came before gets its event first, and so gives up its slot however long this takes.
    if (next.calls == 0) {
      lend_stream(native);
    }
    return step::needs_new_segment;
  }
  // Nobody knows what it has enqueued, so it counts as a whole segment with a kernel in it.
  next.calls += max_calls_per_segment;
  count_launch(next, max_segment_time);
  return loan_.get().map([] { return step::done; });
}

result<pipeline::step> pipeline::add(segment& next, const signal_operation& signal) {
  // What others do after it could not be taken back, should a guard turn out damaged.
  const auto has_checks = [](const segment& each) { return !each.checks.empty(); };
  if (has_checks(next) || std::ranges::any_of(in_flight_, has_checks)) {
    return step::needs_new_segment;
  }
  ++next.calls;
  next.signalled = signal.point;
  return step::done;
}

result<pipeline::step> pipeline::add(segment& next, const wait_operation& wait) {
  if (wait.point->is_reached()) {
    return step::done;
  }
  if (wait.point->native == nullptr) {
    return step::needs_new_segment;
  }
  const CUresult status =
      gpu_.api().cuStreamWaitEvent(stream_, static_cast<CUevent>(wait.point->native), 0);
  return gpu_.check(status, "wait for an event").map([&] {
    ++next.calls;
    next.has_wait = true;
    return step::done;
  });
}

void pipeline::lend_stream(const native_operation& native) {
  if (!borrower_) {
    borrower_ = std::make_unique<job_thread>("gb-cuda-native");
  }
  // `batch_` keeps the operation until the answer is taken or the thread has ended.
  loan_ = borrower_->ask([this, &native] {
    gpu_.make_current();
    return gpu_.lost() ? fail(gpu_.cause_of_loss()) : native.work(stream_);
  });
}

} // namespace gpubridge::gpu::cuda
