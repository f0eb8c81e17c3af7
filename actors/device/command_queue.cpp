#include "actors/device/command_queue.hpp"

#include <cassert>

#include <fmt/core.h>

#include "actors/device/printed_text.hpp"
#include "messages/argument_check.hpp"
#include "os/log.hpp"

namespace gpubridge::actors {

namespace {

// A fraction of a client's window, so that credit returns while the device still has work.
constexpr std::uint64_t max_batch_steps = 256;
constexpr std::uint64_t max_batch_bytes = 4 * messages::chunk_bytes;
/// Only replays get this far, as a client's window counts each as one step.
constexpr std::size_t max_operations_in_flight = 4096;

/// Several times what a client that keeps to its credit has outstanding.
constexpr std::uint64_t max_pending_bytes = std::uint64_t{256} << 20U;

bool is_mark(const messages::queue_step& step) {
  return std::holds_alternative<messages::mark_step>(step);
}

workload weight_of(const messages::queue_step& step, bool in_process) {
  workload weight{.steps = is_mark(step) ? 0U : 1U};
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
  bytes += other.bytes;
  return *this;
}

workload& workload::operator-=(const workload& other) {
  steps -= other.steps;
  bytes -= other.bytes;
  return *this;
}

command_queue::command_queue(messages::resource_id id, queue_context& context)
    : id_(id), context_(context), stream_(context.device.device->open_stream()) {}

command_queue::~command_queue() {
  if (!in_flight_.empty()) {
    stream_->cancel({errc::cancelled, "the queue's client has gone", {}, outcome::unknown});
  }
  for (const auto& unfinished : in_flight_) {
    context_.pending -= unfinished.weight;
  }
  for (const auto& unstarted : waiting_) {
    context_.pending -= unstarted.weight;
  }
}

void command_queue::push(messages::queue_step step) {
  const auto weight = weight_of(step, context_.client.in_process());
  const bool is_idle_mark =
      is_mark(step) && (waiting_.empty() || is_mark(waiting_.back().bound.step));
  if (failure_ || is_idle_mark) {
    return;
  }
  const auto limit = context_.device.limits.pending_requests;
  if (context_.pending.steps + weight.steps > limit ||
      weight.bytes > max_pending_bytes - context_.pending.bytes) {
    stop({errc::overloaded,
          fmt::format("the client is over the limit pending_requests of {} commands, or over {} "
                      "bytes in transit",
                      limit, max_pending_bytes),
          {},
          outcome::unknown});
    report_failure_when_drained();
    return;
  }
  context_.pending += weight;
  const auto* replay = std::get_if<messages::replay_step>(&step);
  auto list = replay != nullptr ? context_.resources.find<list_record>(replay->list) : nullptr;
  waiting_.push_back(
      {bind_step(std::move(step), context_.resources), weight, false, std::move(list)});
}

void command_queue::advance() {
  while (!waiting_.empty() && operations_in_flight_ < max_operations_in_flight && take_next()) {
    if (std::max(forming_.weight.steps, operations_.size()) >= max_batch_steps ||
        forming_.weight.bytes >= max_batch_bytes) {
      submit();
    }
  }
  submit();
  report_failure_when_drained();
}

bool command_queue::take_next() {
  assert(!failure_);
  auto& next = waiting_.front();
  if (std::holds_alternative<messages::replay_step>(next.bound.step)) {
    return unroll(next);
  }
  if (is_mark(next.bound.step)) {
    submit();
    waiting_.pop_front();
    return true;
  }
  auto prepared = prepare(next.bound, context_.resources, context_.device.device->info());
  if (!prepared) {
    return false;
  }
  if (!*prepared) {
    if (prepared->error().code != errc::out_of_memory || !hold_for_memory(next)) {
      stop(std::move(prepared->error()));
    }
    return false;
  }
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
  if (operations_.empty() && context_.device.traces.follows(&context_.client)) {
    forming_.trace = std::make_unique<batch_trace>(context_.device, context_.client, id_);
  }
  if (forming_.trace) {
    forming_.trace->append(operations_, std::move(work), step);
  } else {
    operations_.push_back(std::move(work));
  }
}

/// Puts the list's next step in front of the replay, which itself ends after the last.
bool command_queue::unroll(waiting_step& replay) {
  if (!replay.list) {
    stop({errc::stale_handle, "the command list is not one of this client's on this device", {}});
    return false;
  }
  if (replay.replayed == replay.list->steps.size()) {
    retire_front();
    return true;
  }
  auto next = instantiate(*replay.list, replay.replayed++,
                          std::get<messages::replay_step>(replay.bound.step).scalars);
  if (!next) {
    stop(std::move(next.error()));
    return false;
  }
  waiting_.push_front({std::move(*next), {}});
  return true;
}

void command_queue::retire_front() {
  forming_.weight += waiting_.front().weight;
  waiting_.pop_front();
}

/// Earlier steps may be all that keeps released buffers alive, so an allocation gets a second
/// try once they are done.
bool command_queue::hold_for_memory(waiting_step& next) {
  if (next.retried) {
    return false;
  }
  if (in_flight_.empty() && operations_.empty()) {
    next.retried = true;
    for (const auto& buffer : next.bound.buffers) {
      if (buffer && !buffer->is_never_allocated && buffer->memory && !*buffer->memory) {
        buffer->memory.reset();
      }
    }
    context_.resources.wake({waiter_id::kind::queue, id_});
  }
  return true;
}

void command_queue::submit() {
  if (forming_.weight.steps == 0 && operations_.empty()) {
    return;
  }
  if (!std::exchange(listening_, true)) {
    stream_->set_client(context_.resources.client());
    listen_for_output();
  }
  forming_.operations = operations_.size();
  operations_in_flight_ += operations_.size();
  in_flight_.push_back(std::exchange(forming_, {}));
  stream_->submit(std::exchange(operations_, {}),
                  [resume = context_.resume, self = weak_from_this()](result<void> outcome) {
                    resume([self, outcome = std::move(outcome)] {
                      if (const auto alive = self.lock()) {
                        alive->on_batch_done(outcome);
                      }
                    });
                  });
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
  for (const auto& on_end : finished.endings) {
    on_end(outcome.has_value());
  }
  if (!waiting_.empty()) {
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
    failure_reported_ = true;
    context_.client.send(messages::queue_progress{id_, completed_, failure_},
                         net::urgency::immediate);
    return;
  }
  for (auto& data : finished.reads) {
    context_.client.send(messages::read_data{id_, std::move(data)}, net::urgency::deferred);
  }
  if (finished.weight.steps > 0) {
    completed_ += finished.weight.steps;
    context_.client.send(messages::queue_progress{id_, completed_}, net::urgency::immediate);
  }
  report_failure_when_drained();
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
  for (const auto& dropped : std::exchange(waiting_, {})) {
    context_.pending -= dropped.weight;
  }
}

void command_queue::report_failure_when_drained() {
  if (failure_ && in_flight_.empty() && !std::exchange(failure_reported_, true)) {
    context_.client.send(messages::queue_progress{id_, completed_, failure_},
                         net::urgency::immediate);
  }
}

} // namespace gpubridge::actors
