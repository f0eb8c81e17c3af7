#include "client/queues/queue_flow.hpp"

#include <algorithm>
#include <atomic>
#include <cassert>

#include <fmt/core.h>

#include "client/queues/kernel_output.hpp"
#include "cluster/runtime/exception_guard.hpp"
#include "messages/argument_check.hpp"
#include "os/log.hpp"

namespace gpubridge::client {

namespace {

constexpr std::uint64_t mebibyte = std::uint64_t{1} << 20U;

constexpr traffic queue_window{4096, 4 * mebibyte};
constexpr traffic connection_window{16'384, 64 * mebibyte};
/// Stays below the node's limits.
constexpr traffic window_and_reserve{49'152, 160 * mebibyte};
/// Past this, transfers leave in crumbs, so that the reserve's bytes last as long as its steps.
constexpr std::uint64_t scarce_reserve_bytes = 128 * mebibyte;
constexpr std::uint64_t crumb_bytes = 512;
/// Past this a thread waits. One transfer may be any size, as it is not copied.
constexpr traffic full_backlog{4096, 64 * mebibyte};
constexpr traffic overfull_backlog{65'536, 1024 * mebibyte};

/// Within a process nothing is copied on the way, so chunks only bound what a cancel waits for.
constexpr std::uint64_t local_chunk_bytes = 64 * mebibyte;

bool is_within(traffic amount, traffic bound) {
  return amount.steps < bound.steps && amount.bytes < bound.bytes;
}

std::uint64_t host_bytes_of(const messages::queue_step& step) {
  const auto* write = std::get_if<messages::write_step>(&step);
  return write != nullptr ? write->data.size() : 0;
}

/// Removes the first `count` bytes from a range. An offset that marks a bad slice stays as it is.
void advance(messages::buffer_range& range, std::uint64_t count) {
  range.offset += std::min(count, UINT64_MAX - range.offset);
  range.size_bytes -= count;
}

} // namespace

bool flow_context::has_window() const {
  return is_within(in_flight, connection_window);
}

const error* step_ties::failure() const {
  if (const auto* reached = event ? event->peek() : nullptr;
      reached != nullptr && messages::fails_waiter(rule, *reached)) {
    return &reached->error();
  }
  const auto* const failed = work ? work->failure.peek() : nullptr;
  return failed != nullptr ? &failed->error() : nullptr;
}

queue_flow::queue_flow(std::shared_ptr<net::link> wire, std::uint32_t device, bool is_helper)
    : wire_(std::move(wire)), device_(device), is_helper_(is_helper) {
  wire_->send(messages::device_command{device_, messages::open_queue{id_, is_helper}},
              net::urgency::deferred);
}

queue_flow::~queue_flow() {
  wire_->send(messages::device_command{device_, messages::release{id_}}, net::urgency::batched);
  if (!failure_ || is_helper_) {
    return;
  }
  const bool is_known = failure_seen_ || failure_passed_on_ || failure_->code == errc::cancelled;
  joint_work alone;
  (joint_ ? *joint_ : alone)
      .note(is_known
                ? ""
                : fmt::format("queue {} failed and nobody looked: {}", id_, to_string(*failure_)));
}

bool queue_flow::has_room_for(bool holds_data) const {
  return failure_ || doomed_ ||
         is_within({backlog_.size(), holds_data ? backlog_bytes_ : 0}, full_backlog);
}

bool queue_flow::has_room() const {
  return is_within({2 * backlog_.size(), 2 * backlog_bytes_}, full_backlog);
}

void queue_flow::push(queued_step next) {
  // The others of a joint work must hear that it will not run.
  if ((!failure_ && !doomed_) || next.ties.work) {
    backlog_bytes_ += host_bytes_of(next.step);
    backlog_.emplace_back(std::move(next));
  }
}

void queue_flow::refuse(error cause, std::shared_ptr<joint_work> joint) {
  joint_ = joint_ ? joint_ : std::move(joint);
  if (!std::exchange(doomed_, true) && !failure_) {
    backlog_.emplace_back(std::move(cause));
  }
}

bool queue_flow::is_overfull(bool holds_data) const {
  return !is_within({backlog_.size(), holds_data ? backlog_bytes_ : 0}, overfull_backlog);
}

void queue_flow::refuse_as_overfull() {
  refuse({errc::overloaded,
          fmt::format("the queue is over its limit of {} commands or {} bytes not yet sent; wait "
                      "for credit()",
                      overfull_backlog.steps, overfull_backlog.bytes)});
}

void queue_flow::when_done(waiter done) {
  backlog_.emplace_back(listener{std::move(done)});
}

void queue_flow::pass_on_when_done(waiter done) {
  backlog_.emplace_back(listener{std::move(done), false});
}

void queue_flow::when_room(waiter ready) {
  room_waiters_.push_back(std::move(ready));
}

void queue_flow::on_output(std::function<void(std::string_view)> handler) {
  printer_ = handler ? std::make_shared<decltype(handler)>(std::move(handler)) : nullptr;
}

void queue_flow::cancel(error cause) {
  cancel_cause_ = std::move(cause);
}

void queue_flow::pump(flow_context& shared) {
  if (cancel_cause_) {
    abort(*std::exchange(cancel_cause_, std::nullopt), shared);
    failure_seen_ = true;
  }
  if (!failure_) {
    catch_up(shared);
  }
  while (!failure_ && !backlog_.empty() && take_next(shared)) {
  }
  if (failure_) {
    abort(*failure_, shared);
  } else if (has_room()) {
    shared.room_made |= std::exchange(was_full_, false);
    for (auto& ready : std::exchange(room_waiters_, {})) {
      shared.due.emplace_back(std::move(ready), result<void>{});
    }
  } else {
    was_full_ = true;
  }
  is_in_trouble_.store(failure_ || !has_room_for(true), std::memory_order_release);
}

bool queue_flow::take_next(flow_context& shared) {
  auto& next = backlog_.front();
  if (auto* done = std::get_if<listener>(&next)) {
    mark(std::move(*done), shared);
  } else if (const auto* refusal = std::get_if<error>(&next)) {
    fail_in_turn(*refusal);
    return false;
  } else if (auto& step = std::get<queued_step>(next); messages::is_joint(step.step)) {
    if (!take_joint(step, shared)) {
      return false;
    }
  } else if (!is_within({sent_.size(), sent_bytes_}, queue_window)) {
    return false;
  } else if (!is_within(shared.in_flight, sent_.empty() ? window_and_reserve : connection_window)) {
    if (!std::exchange(in_line_, true)) {
      shared.starved.push_back(id_);
    }
    return false;
  } else if (!send_part(step, shared)) {
    return true;
  }
  backlog_.pop_front();
  return true;
}

bool queue_flow::take_joint(queued_step& next, flow_context& shared) {
  if (const auto* cause = next.ties.failure()) {
    fail_in_turn(*cause);
    return false;
  }
  if (next.ties.event && next.ties.event->peek() != nullptr) {
    return next.ties.failure() == nullptr; // It may have failed just now, and then wakes the queue.
  }
  const bool is_signal = std::holds_alternative<messages::signal_step>(next.step);
  const bool has_window =
      sent_.size() < queue_window.steps && shared.joint_steps_in_flight < connection_window.steps;
  if (!has_window && !sent_.empty() && (!is_signal || has_just_signalled_)) {
    return false;
  }
  send(std::move(next.step), {0, true, std::move(next.ties)}, shared);
  has_just_signalled_ = is_signal;
  return true;
}

void queue_flow::fail_in_turn(const error& cause) {
  if (sent_.empty()) {
    failure_ = cause;
  }
}

/// True when that was all of it.
bool queue_flow::send_part(queued_step& next, flow_context& shared) {
  const auto whole_chunk = wire_->in_process() ? local_chunk_bytes : messages::chunk_bytes;
  const auto chunk = shared.in_flight.bytes < scarce_reserve_bytes ? whole_chunk : crumb_bytes;
  if (auto* write = std::get_if<messages::write_step>(&next.step)) {
    const auto count = std::min(chunk, write->data.size());
    send(messages::write_step{write->to, write->data.slice(0, count)}, {count}, shared);
    write->data = write->data.slice(count, write->data.size() - count);
    advance(write->to, count);
    backlog_bytes_ -= count;
    return write->data.size() == 0;
  }
  if (auto* read = std::get_if<messages::read_step>(&next.step)) {
    const auto count = std::min(chunk, read->destination.size());
    const messages::read_step part{{read->from.buffer, read->from.offset, count},
                                   read->clock,
                                   read->destination.first(count),
                                   read->destination_owner};
    if (!wire_->in_process()) {
      reads_.push_back({part.destination, part.destination_owner});
    }
    send(part, {count}, shared);
    read->destination = read->destination.subspan(count);
    advance(read->from, count);
    return read->destination.empty();
  }
  if (const auto* load = std::get_if<messages::load_step>(&next.step)) {
    reads_.push_back(
        {std::as_writable_bytes(std::span(load->found_checksum.get(), 1)), load->found_checksum});
  }
  const auto* values = messages::values_of(next.step);
  const auto size_bytes =
      values != nullptr ? values->size() + messages::pointer_use_bytes(next.step) : 0;
  send(std::move(next.step), {size_bytes}, shared);
  return true;
}

void queue_flow::send(messages::queue_step step, sent_step record, flow_context& shared) {
  assert(!failure_);
  // An idle device should start at once. While it works, later steps can gather.
  const bool is_awaited = sent_.empty() && record.size_bytes < messages::chunk_bytes;
  // A large local chunk counts as half a window, so that the next is there when it ends.
  record.size_bytes = std::min(record.size_bytes, queue_window.bytes / 2);
  sent_bytes_ += record.size_bytes;
  shared.in_flight.bytes += record.size_bytes;
  ++(record.is_joint ? shared.joint_steps_in_flight : shared.in_flight.steps);
  if (on_work && sent_.empty()) {
    on_work(true);
  }
  sent_.push_back(std::move(record));
  has_just_signalled_ = false;
  if (std::exchange(owes_mark_, false) && !waiters_.empty()) {
    wire_->send(messages::device_command{device_, messages::enqueue{id_, messages::mark_step{}}},
                net::urgency::deferred);
  }
  wire_->send(messages::device_command{device_, messages::enqueue{id_, std::move(step)}},
              is_awaited ? net::urgency::immediate : net::urgency::batched);
}

void queue_flow::mark(listener done, flow_context& shared) {
  if (sent_.empty()) {
    shared.due.emplace_back(std::move(done.call), result<void>{});
    return;
  }
  waiters_.emplace_back(completed_ + sent_.size(), std::move(done));
  owes_mark_ = true;
  wire_->flush();
}

void queue_flow::on_data(std::span<const std::byte> data) {
  if (reads_.empty() || reads_.front().destination.size() != data.size()) {
    cancel({errc::protocol,
            "the node sent data that the queue did not ask for",
            {},
            outcome::unknown});
    return;
  }
  // g++ 12 makes a loop over single bytes of std::ranges::copy.
  std::copy_n(data.data(), data.size(), reads_.front().destination.data());
  reads_.pop_front();
}

void queue_flow::on_progress(const messages::queue_progress& report, flow_context& shared) {
  if (cancel_cause_) {
    return;
  }
  if (!report.output.empty()) {
    const auto print = [printer = printer_, text = report.output](const result<void>&) {
      if (printer) {
        net::run_guarded("a queue's output handler", [&] { (*printer)(text); });
      } else {
        print_kernel_output(text);
      }
    };
    shared.due.emplace_back(print, result<void>{});
  }
  reported_ = std::max(reported_, report.completed);
  passed_ = std::max(reported_, report.passed);
  if (report.failure && !reported_failure_) {
    reported_failure_ = std::make_unique<const error>(*report.failure);
  }
}

void queue_flow::catch_up(flow_context& shared) {
  const auto has_ended = [](const step_ties& ties) {
    const auto* const reached = ties.event ? ties.event->peek() : nullptr;
    return !ties.event || (reached != nullptr && !messages::fails_waiter(ties.rule, *reached));
  };
  while (completed_ < reported_ && !sent_.empty() && has_ended(sent_.front().ties)) {
    retire_front(shared);
  }
  for (; !waiters_.empty() && waiters_.front().first <= completed_; waiters_.pop_front()) {
    shared.due.emplace_back(std::move(waiters_.front().second.call), result<void>{});
  }
  if (reported_failure_ && (completed_ >= reported_ || sent_.empty())) {
    failure_ = *reported_failure_;
  } else if (const auto* cause = sent_.empty() ? nullptr : sent_.front().ties.failure()) {
    abort(*cause, shared);
  }
}

void queue_flow::retire_front(flow_context& shared) {
  const auto& front = sent_.front();
  auto& steps = front.is_joint ? shared.joint_steps_in_flight : shared.in_flight.steps;
  assert(steps > 0 && shared.in_flight.bytes >= sent_bytes_);
  --steps;
  sent_bytes_ -= front.size_bytes;
  shared.in_flight.bytes -= front.size_bytes;
  sent_.pop_front();
  ++completed_;
  if (on_work && sent_.empty()) {
    on_work(false);
  }
}

void queue_flow::abort(error cause, flow_context& shared) {
  if (!failure_) {
    failure_ = std::move(cause);
    wire_->send(messages::device_command{device_, messages::abort_queue{id_, *failure_}},
                net::urgency::immediate);
  }
  shared.room_made = true;
  const auto leave_unfinished = [this](const step_ties& ties) {
    if (ties.work) {
      joint_ = joint_ ? joint_ : ties.work;
      calls_off_ += unfinished_.empty() ? 1 : 0;
      unfinished_.push_back(ties.work);
    }
  };
  for (; !sent_.empty(); retire_front(shared)) {
    if (completed_ >= passed_) {
      leave_unfinished(sent_.front().ties);
    }
  }
  for (auto& unsent : std::exchange(backlog_, {})) {
    if (auto* done = std::get_if<listener>(&unsent)) {
      waiters_.emplace_back(0, std::move(*done));
    } else if (const auto* step = std::get_if<queued_step>(&unsent)) {
      leave_unfinished(step->ties);
    }
  }
  for (auto& ready : std::exchange(room_waiters_, {})) {
    waiters_.emplace_back(0, listener{std::move(ready)});
  }
  reads_.clear();
  backlog_bytes_ = 0;
  for (; calls_off_ == 0 && !waiters_.empty(); waiters_.pop_front()) {
    auto& anyone = waiters_.front().second;
    failure_passed_on_ = true;
    if (anyone.is_owner) {
      note_failure_seen();
    }
    shared.due.emplace_back(std::move(anyone.call), fail(*failure_));
  }
}

} // namespace gpubridge::client
