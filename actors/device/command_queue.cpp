#include "actors/device/command_queue.hpp"

#include <cassert>

#include <fmt/core.h>

#include "actors/device/list_runs.hpp"
#include "actors/device/printed_text.hpp"
#include "messages/argument_check.hpp"
#include "os/log.hpp"

namespace gpubridge::actors {

namespace {

// A fraction of a client's window, so that credit returns while the device still has work.
constexpr std::uint64_t max_batch_steps = 256;
constexpr std::uint64_t max_batch_bytes = 4 * messages::chunk_bytes;
constexpr std::uint64_t max_gathered_bytes = 4096;
/// Only replays get this far, as a client's window counts each as one step.
constexpr std::size_t max_operations_in_flight = 4096;

/// Several times what a client that keeps to its credit has outstanding.
constexpr std::uint64_t max_pending_bytes = std::uint64_t{256} << 20U;
/// Each queue with nothing else in flight may have a joint step, however many others wait.
constexpr std::uint64_t joint_steps_a_request = 16;

bool is_mark(const messages::queue_step& step) {
  return std::holds_alternative<messages::mark_step>(step);
}

workload weight_of(const messages::queue_step& step, bool in_process) {
  workload weight{.steps = is_mark(step) ? 0U : 1U,
                  .joint_steps = messages::is_joint(step) ? 1U : 0U};
  if (in_process) {
    return weight;
  }
  if (const auto* write = std::get_if<messages::write_step>(&step)) {
    weight.bytes = write->data.size();
  } else if (const auto* read = std::get_if<messages::read_step>(&step)) {
    weight.bytes = read->from.size_bytes;
  } else if (const auto* values = messages::values_of(step)) {
    weight.bytes = values->size() + messages::pointer_use_bytes(step);
  }
  return weight;
}

} // namespace

workload& workload::operator+=(const workload& other) {
  steps += other.steps;
  joint_steps += other.joint_steps;
  bytes += other.bytes;
  return *this;
}

workload& workload::operator-=(const workload& other) {
  steps -= other.steps;
  joint_steps -= other.joint_steps;
  bytes -= other.bytes;
  return *this;
}

const std::shared_ptr<event_record>& queue_context::event(messages::event_id id) {
  auto& known = events[id];
  if (!known) {
    known = device.events.find_or_add(id);
  }
  return known;
}

void queue_context::wake(waiter_id waiter) {
  resources.wake(waiter);
  if (device.woken_sessions.empty() || device.woken_sessions.back() != session) {
    device.woken_sessions.push_back(session);
  }
}

command_queue::command_queue(messages::resource_id id, queue_context& context)
    : id_(id), context_(context), stream_(context.device.device->open_stream()) {}

command_queue::~command_queue() {
  const error cause{errc::cancelled, "the queue's client has gone", {}, outcome::unknown};
  if (!in_flight_.empty()) {
    stream_->cancel(cause);
  }
  let_others_down(cause);
  for (const auto& unfinished : in_flight_) {
    context_.pending -= unfinished.weight;
    context_.device.waits_on_device -= unfinished.awaited ? 1 : 0;
  }
  for (const auto& unstarted : waiting_) {
    context_.pending -= unstarted.weight;
  }
}

void command_queue::push(messages::queue_step step) {
  const auto weight = weight_of(step, context_.client.in_process());
  if (is_mark(step) && waiting_.empty() && !in_flight_.empty()) {
    in_flight_.back().is_marked = true;
  }
  const bool is_idle_mark =
      is_mark(step) && (waiting_.empty() || is_mark(waiting_.back().bound.step));
  if ((failure_ && weight.joint_steps == 0) || is_idle_mark) {
    return;
  }
  const auto limit = context_.device.limits.pending_requests;
  auto total = context_.pending;
  total += weight;
  if (total.steps - total.joint_steps > limit ||
      total.joint_steps / joint_steps_a_request > limit ||
      weight.bytes > max_pending_bytes - context_.pending.bytes) {
    stop({errc::overloaded,
          fmt::format("the client is over the limit pending_requests of {} commands, or over {} "
                      "bytes in transit",
                      limit, max_pending_bytes),
          {},
          outcome::unknown});
  }
  const auto* replay = std::get_if<messages::replay_step>(&step);
  auto list = replay != nullptr ? context_.resources.find<list_record>(replay->list) : nullptr;
  const bool has_state = weight.joint_steps != 0 ||
                         std::holds_alternative<messages::load_step>(step) ||
                         std::holds_alternative<messages::save_step>(step);
  waiting_step arrived{bind_step(std::move(step), context_.resources), weight, false,
                       std::move(list)};
  if (auto joined = has_state ? join(arrived) : result<void>(); !joined) {
    stop(std::move(joined.error()));
  }
  if (failure_) {
    dropped_.push_back(std::move(arrived));
    report_failure_when_drained();
    return;
  }
  context_.pending += weight;
  waiting_.push_back(std::move(arrived));
}

void command_queue::advance() {
  while (!waiting_.empty() && operations_in_flight_ < max_operations_in_flight && take_next()) {
    if (std::max(forming_.weight.steps, forming_.operations) >= max_batch_steps ||
        forming_.weight.bytes >= max_batch_bytes) {
      submit();
    }
  }
  // Others should not wait for this queue's device to be woken.
  context_.device.exchanges.links().flush();
  submit();
  cancel_if_awaited_failed();
  report_failure_when_drained();
}

bool command_queue::take_next() {
  assert(!failure_);
  auto& next = waiting_.front();
  const auto& step = next.bound.step;
  if (std::holds_alternative<messages::replay_step>(step) ||
      std::holds_alternative<messages::repeat_step>(step)) {
    return take_from_list(next);
  }
  if (is_mark(step)) {
    forming_.is_marked = true;
    waiting_.pop_front();
    submit();
    return true;
  }
  if (!next.state) {
    return take_operation(next);
  }
  if (std::holds_alternative<messages::signal_step>(step)) {
    return take_signal(next);
  }
  return std::holds_alternative<messages::wait_step>(step) ? take_wait(next) : take_lasting(next);
}

bool command_queue::take_operation(waiting_step& next) {
  auto prepared = prepare(next.bound, context_.resources, context_.device);
  if (!prepared) {
    return false;
  }
  if (!*prepared) {
    refuse(next, std::move(prepared->error()));
    return false;
  }
  forming_.needs_device = true;
  if (**prepared) {
    add_to_batch(std::move(***prepared), next.bound);
  }
  if (next.bound.on_end) {
    forming_.endings.push_back(std::move(next.bound.on_end));
  }
  if (const auto* read = std::get_if<messages::read_step>(&next.bound.step);
      read != nullptr && !context_.client.in_process()) {
    forming_.reads.emplace_back(read->destination_owner, read->destination);
  }
  retire_front();
  return true;
}

void command_queue::add_to_batch(gpu::operation work, const bound_step& step) {
  auto& counted = context_.device.counted;
  if (std::holds_alternative<gpu::launch_operation>(work)) {
    ++counted.launches;
  } else if (const auto* write = std::get_if<gpu::write_operation>(&work)) {
    counted.uploaded_bytes += write->data.size();
  } else if (const auto* read = std::get_if<gpu::read_operation>(&work)) {
    counted.downloaded_bytes += read->destination.size();
  }
  const auto* const list = std::get_if<gpu::list_operation>(&work);
  forming_.operations += list != nullptr ? list->steps->size() : 1;
  const bool is_first = operations_.size() == (forming_.awaited ? 1 : 0);
  if (is_first && context_.device.traces.follows(&context_.client)) {
    forming_.trace = std::make_unique<batch_trace>(context_.device, context_.client, id_);
  }
  if (forming_.trace) {
    forming_.trace->append(operations_, std::move(work), step);
  } else {
    operations_.push_back(std::move(work));
  }
}

/// Takes the list's next run, or else puts its next step in front of the replay or the loop, which
/// itself ends after the last.
bool command_queue::take_from_list(waiting_step& replay) {
  if (!replay.list) {
    stop({errc::stale_handle, "the command list is not one of this client's on this device"});
    return false;
  }
  const auto* const once = std::get_if<messages::replay_step>(&replay.bound.step);
  if (replay.replayed == replay.list->steps.size()) {
    if (once == nullptr) {
      return end_round(replay);
    }
    retire_front();
    return true;
  }
  const bytes none;
  const bytes& scalars = once != nullptr ? once->scalars : none;
  if (take_run(replay, scalars)) {
    return true;
  }
  auto next = instantiate(*replay.list, replay.replayed++, scalars, once == nullptr);
  if (!next) {
    stop(std::move(next.error()));
    return false;
  }
  waiting_step made{std::move(*next), {}};
  if (exchange_in(made.bound.step) != nullptr) {
    made.state = std::make_unique<step_state>(
        step_state{.member = replay.state->member, .loop = replay.state->loop});
  }
  waiting_.push_front(std::move(made));
  return true;
}

bool command_queue::take_run(waiting_step& replay, const bytes& scalars) {
  auto& device = context_.device;
  list_run* const whole = run_at(*replay.list, replay.replayed);
  // Where a list cannot be a graph, a trace may as well time each of its steps.
  if (whole == nullptr ||
      (device.traces.follows(&context_.client) && device.device->paths() == nullptr)) {
    return false;
  }
  auto work = prepare_run(*replay.list, *whole, scalars, context_.resources, device);
  if (!work) {
    return false;
  }
  device.counted.launches += whole->launches;
  add_to_batch(std::move(*work), replay.bound);
  replay.replayed = whole->end;
  return true;
}

void command_queue::retire_front() {
  forming_.weight += waiting_.front().weight;
  passed_ += waiting_.front().weight.steps;
  waiting_.pop_front();
}

/// Earlier steps may be all that keeps released buffers alive, so an allocation gets a second
/// try once they are done.
void command_queue::refuse(waiting_step& next, error cause) {
  if (cause.code != errc::out_of_memory || next.retried) {
    stop(std::move(cause));
  } else if (in_flight_.empty() && operations_.empty()) {
    next.retried = true;
    for (const auto& buffer : next.bound.buffers) {
      if (buffer && !buffer->is_never_allocated && buffer->memory && !*buffer->memory) {
        buffer->memory.reset();
      }
    }
    context_.resources.wake({waiter_id::kind::queue, id_});
  }
}

void command_queue::submit() {
  if (latest_batch() == submitted_batches_) {
    // Its steps end with the work before them.
    if (!in_flight_.empty()) {
      in_flight_.back().weight += forming_.weight;
      in_flight_.back().is_marked |= forming_.is_marked;
    } else {
      context_.pending -= forming_.weight;
      report(forming_);
    }
    forming_.weight = {};
    forming_.is_marked = false;
    return;
  }
  ++submitted_batches_;
  if (!std::exchange(listening_, true)) {
    stream_->set_client(context_.resources.client());
    listen_for_output();
  }
  // Signals, waits and a trace's readings of the clock have not been counted.
  forming_.operations = std::max(forming_.operations, operations_.size());
  operations_in_flight_ += forming_.operations;
  in_flight_.push_back(std::exchange(forming_, {}));
  auto done = [resume = context_.resume, self = weak_from_this()](result<void> outcome) {
    resume([self, outcome = std::move(outcome)] {
      if (const auto alive = self.lock()) {
        alive->on_batch_done(outcome);
      }
    });
  };
  if (in_flight_.size() == 1) {
    stream_->submit_promptly(std::exchange(operations_, {}), std::move(done));
  } else {
    stream_->submit(std::exchange(operations_, {}), std::move(done));
  }
}

void command_queue::listen_for_output() {
  stream_->on_output([resume = context_.resume, self = weak_from_this(),
                      printed = std::make_shared<printed_text>()](std::string_view text) {
    if (printed->append(text)) {
      resume([self, printed] {
        if (const auto alive = self.lock()) {
          alive->report_output(printed->take(alive->context_.client.unsent_bytes()));
        }
      });
    }
  });
}

void command_queue::report_output(std::string_view text) {
  while (!text.empty() && !failure_reported_) {
    const auto piece = text.substr(0, messages::chunk_bytes);
    text.remove_prefix(piece.size());
    context_.client.send(messages::queue_progress{id_, completed_, {}, std::string(piece)},
                         net::urgency::immediate);
  }
}

void command_queue::on_batch_done(const result<void>& outcome) {
  assert(!in_flight_.empty() && operations_in_flight_ >= in_flight_.front().operations);
  auto finished = std::move(in_flight_.front());
  in_flight_.pop_front();
  context_.pending -= finished.weight;
  operations_in_flight_ -= finished.operations;
  succeeded_batches_ += outcome ? 1 : 0;
  context_.device.waits_on_device -= finished.awaited ? 1 : 0;
  for (const auto& on_end : finished.endings) {
    on_end(outcome);
  }
  if (finished.signalled && outcome) {
    finished.signalled->settle({});
  }
  if (!waiting_.empty() || (!in_flight_.empty() && in_flight_.front().awaited)) {
    context_.resources.wake({waiter_id::kind::queue, id_});
  }
  if (failure_reported_) {
    return;
  }
  if (finished.trace) {
    finished.trace->finish(outcome);
  }
  if (!in_flight_.empty() && in_flight_.front().trace) {
    in_flight_.front().trace->on_turn();
  }
  if (!outcome) {
    failure_.reset(); // This one is earlier in the queue than any that was found by checking.
    stop(outcome.error());
    if (finished.signalled) {
      finished.signalled->settle(fail(*failure_));
    }
    report_failure();
    return;
  }
  report(finished);
  report_failure_when_drained();
}

void command_queue::report(batch& finished) {
  for (auto& data : finished.reads) {
    context_.client.send(messages::read_data{id_, std::move(data)}, net::urgency::deferred);
  }
  completed_ += finished.weight.steps;
  if (failure_reported_ || completed_ == reported_promptly_) {
    return;
  }
  // While the queue goes on with others, a report for each of their turns would double its cost.
  const bool can_gather = !finished.is_marked && !waiting_.empty() && waiting_.front().state &&
                          finished.weight.bytes < max_gathered_bytes &&
                          completed_ - reported_promptly_ < max_batch_steps;
  if (!can_gather || finished.weight.steps > 0) {
    reported_promptly_ = can_gather ? reported_promptly_ : completed_;
    context_.client.send(messages::queue_progress{id_, completed_},
                         can_gather ? net::urgency::deferred : net::urgency::immediate);
  }
}

void command_queue::abort(error cause) {
  // The client knows: it said so.
  if (!std::exchange(failure_reported_, true) && !in_flight_.empty() && in_flight_.front().trace) {
    in_flight_.front().trace->finish(fail(cause));
  }
  if (!in_flight_.empty()) {
    stream_->cancel(cause);
  }
  stop(std::move(cause));
  let_others_down(*failure_);
}

void command_queue::stop(error cause) {
  if (!failure_) {
    if (cause.origin.empty()) {
      cause.origin = context_.device.name;
    }
    if (cause.code != errc::cancelled && !std::exchange(failure_counted_, true)) {
      ++context_.device.counted.failed_queues;
      os::log_failed_work("a queue failed: " + to_string(cause));
    }
    failure_ = std::move(cause);
  }
  for (auto& unstarted : std::exchange(waiting_, {})) {
    context_.pending -= unstarted.weight;
    if (unstarted.state) {
      unstarted.state->running.reset();
      dropped_.push_back(std::move(unstarted));
    }
  }
}

void command_queue::report_failure_when_drained() {
  if (failure_ && (in_flight_.empty() || failure_reported_)) {
    report_failure();
  }
}

void command_queue::report_failure() {
  let_others_down(*failure_);
  if (!std::exchange(failure_reported_, true)) {
    context_.client.send(messages::queue_progress{id_, completed_, failure_, {}, passed_},
                         net::urgency::immediate);
  }
}

} // namespace gpubridge::actors
