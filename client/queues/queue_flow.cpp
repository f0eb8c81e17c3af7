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

constexpr traffic queue_window{1024, 4 * mebibyte};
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

joint_failure::~joint_failure() {
  if (warning_ && !warning_->empty()) {
    os::log_warning(*warning_);
  }
}

void joint_failure::note(std::string warning) {
  const std::scoped_lock lock(mutex_);
  if (!warning_ || warning.empty()) {
    warning_ = std::move(warning);
  }
}

queue_flow::queue_flow(std::shared_ptr<net::link> wire, std::uint32_t device)
    : wire_(std::move(wire)), device_(device) {
  wire_->send(messages::device_command{device_, messages::open_queue{id_}}, net::urgency::deferred);
}

queue_flow::~queue_flow() {
  wire_->send(messages::device_command{device_, messages::release{id_}}, net::urgency::batched);
  if (!failure_) {
    return;
  }
  const bool is_known = failure_seen_ || failure_passed_on_ || failure_->code == errc::cancelled;
  joint_failure alone;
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
  if (!failure_ && !doomed_) {
    backlog_bytes_ += host_bytes_of(next.step);
    backlog_.emplace_back(std::move(next));
  }
}

void queue_flow::push(std::shared_ptr<const gate> hold) {
  if (!failure_ && !doomed_) {
    backlog_.emplace_back(std::move(hold));
  }
}

void queue_flow::push(remote_step next) {
  backlog_.emplace_back(std::move(next));
}

void queue_flow::refuse(error cause, std::shared_ptr<joint_failure> joint) {
  joint_ = joint_ ? joint_ : std::move(joint);
  push(std::make_shared<const gate>(gate{fail(std::move(cause))}));
  doomed_ = true;
}

bool queue_flow::is_overfull(bool holds_data) const {
  return !is_within({backlog_.size(), holds_data ? backlog_bytes_ : 0}, overfull_backlog);
}

void queue_flow::refuse_as_overfull() {
  refuse({errc::overloaded,
          fmt::format("the queue is over its limit of {} commands or {} bytes not yet sent; wait "
                      "for credit()",
                      overfull_backlog.steps, overfull_backlog.bytes),
          {}});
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
}

bool queue_flow::take_next(flow_context& shared) {
  auto& next = backlog_.front();
  if (auto* done = std::get_if<listener>(&next)) {
    mark(std::move(*done), shared);
  } else if (const auto* hold = std::get_if<std::shared_ptr<const gate>>(&next)) {
    if (!passes(**hold)) {
      return false;
    }
  } else if (auto* remote = std::get_if<remote_step>(&next)) {
    if (!run(*remote, shared)) {
      return false;
    }
  } else if (is_fenced(std::get<queued_step>(next), shared) ||
             !is_within({sent_.size(), sent_bytes_}, queue_window)) {
    return false;
  } else if (!is_within(shared.in_flight, sent_.empty() ? window_and_reserve : connection_window)) {
    if (!std::exchange(in_line_, true)) {
      shared.starved.push_back(id_);
    }
    return false;
  } else if (!send_part(std::get<queued_step>(next), shared)) {
    return true;
  }
  backlog_.pop_front();
  return true;
}

bool queue_flow::passes(const gate& hold) {
  if (hold.verdict && !*hold.verdict && sent_.empty()) {
    failure_ = hold.verdict->error();
  }
  return hold.verdict && *hold.verdict;
}

/// True when it has succeeded.
bool queue_flow::run(remote_step& next, flow_context& shared) {
  if (!sent_.empty()) {
    return false;
  }
  if (next.start) {
    shared.due.emplace_back(std::exchange(next.start, nullptr), result<void>{});
  }
  return passes(*next.end);
}

bool queue_flow::is_fenced(const queued_step& next, flow_context& shared) const {
  if (shared.fences.empty()) {
    return false;
  }
  // A replay does not name the buffers of its list.
  auto found = std::holds_alternative<messages::replay_step>(next.step)
                   ? std::ranges::max_element(shared.fences, {},
                                              [](const auto& each) { return each.second.id; })
                   : shared.fences.end();
  for (auto used = next.uses.begin(); found == shared.fences.end() && used != next.uses.end();
       ++used) {
    found = shared.fences.find(used->get());
  }
  if (found == shared.fences.end()) {
    return false;
  }
  if (auto& held = found->second.held_queues; held.empty() || held.back() != id_) {
    held.push_back(id_);
  }
  return true;
}

/// True when that was all of it.
bool queue_flow::send_part(queued_step& next, flow_context& shared) {
  const auto whole_chunk = wire_->in_process() ? local_chunk_bytes : messages::chunk_bytes;
  const auto chunk = shared.in_flight.bytes < scarce_reserve_bytes ? whole_chunk : crumb_bytes;
  if (auto* write = std::get_if<messages::write_step>(&next.step)) {
    const auto count = std::min(chunk, write->data.size());
    send(messages::write_step{write->to, write->data.slice(0, count)}, count, shared);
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
    send(part, count, shared);
    read->destination = read->destination.subspan(count);
    advance(read->from, count);
    return read->destination.empty();
  }
  const auto* values = messages::values_of(next.step);
  const auto size_bytes =
      values != nullptr ? values->size() + messages::pointer_use_bytes(next.step) : 0;
  send(std::move(next.step), size_bytes, shared);
  return true;
}

void queue_flow::send(messages::queue_step step, std::uint64_t size_bytes, flow_context& shared) {
  assert(!failure_);
  // A large local chunk counts as half a window, so that the next is there when it ends.
  const auto weight = std::min(size_bytes, queue_window.bytes / 2);
  sent_.push_back(weight);
  sent_bytes_ += weight;
  ++shared.in_flight.steps;
  shared.in_flight.bytes += weight;
  if (std::exchange(owes_mark_, false) && !waiters_.empty()) {
    wire_->send(messages::device_command{device_, messages::enqueue{id_, messages::mark_step{}}},
                net::urgency::deferred);
  }
  // An idle device should start at once. While it works, later steps can gather.
  const bool is_awaited = sent_.size() == 1 && size_bytes < messages::chunk_bytes;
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
  for (; completed_ < report.completed && !sent_.empty(); ++completed_) {
    retire_front(shared);
  }
  for (; !waiters_.empty() && waiters_.front().first <= completed_; waiters_.pop_front()) {
    shared.due.emplace_back(std::move(waiters_.front().second.call), result<void>{});
  }
  failure_ = report.failure;
}

void queue_flow::retire_front(flow_context& shared) {
  assert(shared.in_flight.steps >= sent_.size() && shared.in_flight.bytes >= sent_bytes_);
  sent_bytes_ -= sent_.front();
  shared.in_flight.bytes -= sent_.front();
  --shared.in_flight.steps;
  sent_.pop_front();
}

void queue_flow::call_off(remote_step& unfinished, flow_context& shared) {
  joint_ = joint_ ? joint_ : unfinished.joint;
  if (unfinished.call_off) {
    shared.due.emplace_back(std::exchange(unfinished.call_off, nullptr), fail(*failure_));
  }
}

void queue_flow::abort(error cause, flow_context& shared) {
  if (!failure_) {
    failure_ = std::move(cause);
    wire_->send(messages::device_command{device_, messages::abort_queue{id_, *failure_}},
                net::urgency::immediate);
  }
  shared.room_made = true;
  if (auto* running = backlog_.empty() ? nullptr : std::get_if<remote_step>(&backlog_.front());
      running != nullptr && !running->start && !running->end->verdict) {
    call_off(*running, shared);
    return; // Its verdict brings the queue back here.
  }
  const auto tell = [&](listener anyone) {
    failure_passed_on_ = true;
    if (anyone.is_owner) {
      note_failure_seen();
    }
    shared.due.emplace_back(std::move(anyone.call), fail(*failure_));
  };
  for (auto& [count, done] : std::exchange(waiters_, {})) {
    tell(std::move(done));
  }
  for (auto& unsent : std::exchange(backlog_, {})) {
    if (auto* done = std::get_if<listener>(&unsent)) {
      tell(std::move(*done));
    } else if (auto* remote = std::get_if<remote_step>(&unsent)) {
      call_off(*remote, shared);
    }
  }
  for (auto& ready : std::exchange(room_waiters_, {})) {
    tell({std::move(ready)});
  }
  while (!sent_.empty()) {
    retire_front(shared);
  }
  reads_.clear();
  backlog_bytes_ = 0;
}

} // namespace gpubridge::client
