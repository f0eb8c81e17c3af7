// The steps of a `command_queue` that involve other queues, and those that last.

#include "actors/device/command_queue.hpp"
#include "actors/transfer/exchange.hpp"
#include "actors/transfer/file_load.hpp"
#include "actors/transfer/file_save.hpp"
#include "actors/transfer/routes.hpp"

namespace gpubridge::actors {

namespace {

/// Further queues wait in the grain, which costs them a hop and the back end nothing.
constexpr std::size_t max_waits_on_device = 16;
/// Of a loop whose rounds need no vote.
constexpr std::size_t max_rounds_in_flight = 64;

using shared_part = std::shared_ptr<const messages::exchange_part>;

bool is_sound(const shared_part& part) {
  return part && messages::exchange_plan::is_sound(*part);
}

tl::unexpected<error> malformed() {
  return fail(errc::protocol, "the step of an exchange is malformed");
}

} // namespace

std::function<void()> command_queue::waker() {
  return [self = weak_from_this()] {
    if (const auto alive = self.lock()) {
      alive->context_.wake({waiter_id::kind::queue, alive->id_});
    }
  };
}

/// As soon as a step arrives, so that what others say of it finds it.
result<void> command_queue::join(waiting_step& arrived) {
  auto& state = *(arrived.state = std::make_unique<step_state>());
  const auto& step = arrived.bound.step;
  if (const auto* signal = std::get_if<messages::signal_step>(&step)) {
    state.event = context_.event(signal->event);
  } else if (const auto* wait = std::get_if<messages::wait_step>(&step); wait && !failure_) {
    state.event = wait->source ? event_table::follow(context_.device.exchanges.links(),
                                                     *wait->source, wait->event)
                               : context_.event(wait->event);
    state.event->listen(waker());
  } else if (const auto* repeat = std::get_if<messages::repeat_step>(&step)) {
    return join_loop(arrived, *repeat);
  } else if (const auto* own = std::get_if<messages::exchange_step>(&step)) {
    if (!is_sound(own->part)) {
      return malformed();
    }
    return context_.device.exchanges.enrol(own->id, {own->part}, waker()).map([&](auto member) {
      state.member = std::move(member);
    });
  }
  return {};
}

result<void> command_queue::join_loop(waiting_step& arrived, const messages::repeat_step& repeat) {
  arrived.list = context_.resources.find<list_record>(repeat.list);
  std::vector parts{repeat.vote.part};
  for (std::size_t index = 0; arrived.list && index < arrived.list->steps.size(); ++index) {
    if (const auto* each =
            std::get_if<messages::exchange_step>(&arrived.list->steps[index].first.step)) {
      parts.push_back(each->part);
    }
  }
  if (!std::ranges::all_of(parts, is_sound)) {
    return malformed();
  }
  arrived.state->loop = context_.resources.define_loop(repeat.counter);
  return context_.device.exchanges.enrol(repeat.vote.id, std::move(parts), waker())
      .map([&](auto member) { arrived.state->member = std::move(member); });
}

void command_queue::let_others_down(const error& cause) {
  const auto tell = [&](const waiting_step& step) {
    if (std::holds_alternative<messages::signal_step>(step.bound.step)) {
      step.state->event->settle(fail(cause));
    } else if (step.state && step.state->member) {
      step.state->member->fail(cause);
    }
  };
  for (const auto& each : in_flight_) {
    if (each.signalled) {
      each.signalled->settle(fail(cause));
    }
  }
  std::ranges::for_each(std::exchange(dropped_, {}), tell);
  for (const auto& each : waiting_) {
    tell(each);
  }
}

bool command_queue::take_signal(waiting_step& next) {
  const auto event = next.state->event;
  retire_front();
  if (has_succeeded(latest_batch())) {
    event->settle({});
    return true;
  }
  const auto point = std::make_shared<gpu::event>();
  operations_.emplace_back(gpu::signal_operation{point});
  forming_.signalled = event;
  submit();
  event->note_submitted(point);
  return true;
}

bool command_queue::take_wait(waiting_step& next) {
  const auto& event = next.state->event;
  const auto rule = std::get<messages::wait_step>(next.bound.step).rule;
  if (const auto& reached = event->outcome()) {
    if (messages::fails_waiter(rule, *reached)) {
      stop(reached->error());
      return false;
    }
    retire_front();
    return true;
  }
  if (!event->on_device() || rule != messages::wait_rule::any_failure ||
      context_.device.waits_on_device == max_waits_on_device) {
    return false;
  }
  submit();
  ++context_.device.waits_on_device;
  operations_.emplace_back(gpu::wait_operation{event->on_device()});
  forming_.awaited = event;
  retire_front();
  return true;
}

void command_queue::cancel_if_awaited_failed() {
  if (in_flight_.empty() || !in_flight_.front().awaited) {
    return;
  }
  if (const auto& reached = in_flight_.front().awaited->outcome(); reached && !*reached) {
    stream_->cancel(reached->error());
  }
}

bool command_queue::take_lasting(waiting_step& next) {
  if (!run(next)) {
    return false;
  }
  if (next.state->member && !next.state->loop) {
    next.state->member->finish();
  }
  retire_front();
  return true;
}

bool command_queue::end_round(waiting_step& repeat) {
  auto& state = *repeat.state;
  const auto& wanted = std::get<messages::repeat_step>(repeat.bound.step);
  bool has_settled = false;
  if (wanted.vote.part->members == 1 && wanted.vote.part->ranges.empty()) {
    if (in_flight_.size() >= max_rounds_in_flight) {
      return false;
    }
    forming_.needs_device = true;
    forming_.endings.emplace_back(
        [loop = state.loop](const result<void>& outcome) { loop->completed += outcome ? 1 : 0; });
    submit();
  } else if (run(repeat)) {
    has_settled =
        static_cast<exchange&>(*std::exchange(state.running, nullptr)).are_all_flags_set();
    ++state.loop->completed;
  } else {
    return false;
  }
  repeat.replayed = 0;
  if (++state.loop->round == wanted.at_most || has_settled) {
    state.member->finish();
    retire_front();
  }
  return true;
}

bool command_queue::run(waiting_step& next) {
  auto& state = *next.state;
  if (!state.running) {
    auto memory = resolve_buffers(next.bound, context_.resources);
    if (memory && !*memory) {
      refuse(next, std::move(memory->error()));
    } else if (memory) {
      state.began = trace_collector::now();
      state.running = start(next, std::move(**memory));
    }
    if (!memory || !*memory) {
      return false;
    }
  }
  auto outcome = state.running->advance();
  if (outcome && !*outcome) {
    stop(std::move(outcome->error()));
    return false;
  }
  auto& traces = context_.device.traces;
  if (outcome && traces.follows(&context_.client)) {
    if (auto span = state.running->describe()) {
      span->begin = state.began;
      span->queue = id_;
      traces.add(&context_.client, std::move(*span));
    }
  }
  return outcome.has_value();
}

std::unique_ptr<lasting_step> command_queue::start(const waiting_step& next, memories memory) {
  const auto who =
      context_.client.in_process() ? file_agent::asker::in_process : file_agent::asker::remote;
  if (const auto* save = std::get_if<messages::save_step>(&next.bound.step)) {
    return std::make_unique<file_save>(*save, who, std::move(memory), context_.device.files, *this,
                                       draft_);
  }
  if (const auto* load = std::get_if<messages::load_step>(&next.bound.step)) {
    return std::make_unique<file_load>(*load, who, std::move(memory[0]), context_.device.files,
                                       *this);
  }
  const auto& state = *next.state;
  return start_exchange({exchange_in(next.bound.step)->part, std::move(memory), *state.member,
                         state.loop ? state.loop->round : 0, *this},
                        context_.device.exchanges.routes());
}

step_queue::batch_number command_queue::issue(gpu::operation work) {
  const auto* const read = std::get_if<gpu::read_operation>(&work);
  const auto* const write = std::get_if<gpu::write_operation>(&work);
  const bool is_large = (read != nullptr && read->destination.size() > messages::max_eager_bytes) ||
                        (write != nullptr && write->data.size() > messages::max_eager_bytes) ||
                        std::holds_alternative<gpu::copy_operation>(work);
  add_to_batch(std::move(work), waiting_.front().bound);
  const auto number = latest_batch();
  if (is_large) { // So that one piece travels while the device works on the next.
    submit();
  }
  return number;
}

step_queue::batch_number command_queue::latest_batch() const {
  return submitted_batches_ + (operations_.empty() && !forming_.needs_device ? 0 : 1);
}

void command_queue::hold(std::shared_ptr<void> token) {
  if (!has_succeeded(latest_batch())) {
    (latest_batch() > submitted_batches_ ? forming_ : in_flight_.back())
        .endings.emplace_back([token = std::move(token)](const result<void>&) {});
  }
}

void command_queue::answer(shared_bytes data) {
  forming_.needs_device = true;
  forming_.reads.push_back(std::move(data));
}

resumer command_queue::own_resumer() {
  return [resume = context_.resume, wake = waker()](std::function<void()> task) {
    resume([wake, task = std::move(task)] {
      task();
      wake();
    });
  };
}

} // namespace gpubridge::actors
