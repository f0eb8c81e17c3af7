#include "actors/device/device_session.hpp"

#include <algorithm>

#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

template <class T, class OnReady>
std::optional<messages::reply_body> reply_for(const eventually<T>& state, OnReady on_ready) {
  if (!state) {
    return std::nullopt;
  }
  return *state ? messages::reply_body(on_ready(**state)) : messages::reply_body(state->error());
}

} // namespace

device_session::device_session(device_context& device, std::shared_ptr<net::link> client,
                               std::uint64_t number, const resumer& resume, client_kind kind)
    : client_(std::move(client)), kind_(kind),
      context_{device, *client_, number, resume, resource_table(device, resume, kind)} {}

device_session::~device_session() {
  for (const auto& token : unsettled_) {
    context_.device.shares.settle(
        token,
        fail(errc::stale_handle, "the client that shared the buffer went before it was ready"));
  }
}

void device_session::close(const error& cause) {
  for (const auto& [id, queue] : queues_) {
    queue->let_others_down(cause);
  }
  for (auto& [id, event] : std::exchange(context_.events, {})) {
    event->settle(fail(cause));
    context_.device.events.remember(std::move(event));
  }
}

void device_session::accept(messages::command command) {
  std::visit(
      [this](auto& body) {
        if constexpr (requires { context_.resources.define(std::move(body)); }) {
          context_.resources.define(std::move(body));
        } else {
          handle(std::move(body));
        }
      },
      command);
}

bool device_session::has_worked_since(std::chrono::steady_clock::time_point then) const {
  return kind_ == client_kind::other &&
         (!waits_.empty() || last_advance_ > then ||
          std::ranges::any_of(queues_, [](const auto& entry) { return entry.second->has_work(); }));
}

void device_session::advance() {
  last_advance_ = os::now();
  while (const auto woken = context_.resources.next_woken()) {
    if (woken->is == waiter_id::kind::other) {
      if (const auto wait = waits_.find(woken->number); wait != waits_.end() && wait->second()) {
        waits_.erase(wait);
      }
    } else if (const auto queue = queues_.find(woken->number); queue != queues_.end()) {
      queue->second->advance();
    }
  }
}

void device_session::keep_trying(attempt next) {
  waits_.emplace(++last_wait_, std::move(next));
  context_.resources.wake({waiter_id::kind::other, last_wait_});
}

void device_session::answer_when_ready(messages::request_id request, probe reply) {
  keep_trying([this, request, reply = std::move(reply)] {
    auto body = reply();
    if (!body) {
      return false;
    }
    if (auto* failure = std::get_if<error>(&*body); failure != nullptr && failure->origin.empty()) {
      failure->origin = context_.device.name;
    }
    client_->send(messages::reply{request, std::move(*body)}, net::urgency::immediate);
    return true;
  });
}

void device_session::handle(messages::enqueue command) {
  if (const auto found = queues_.find(command.queue); found != queues_.end()) {
    found->second->push(std::move(command.step));
    context_.resources.wake({waiter_id::kind::queue, command.queue});
  } else {
    const auto refusal =
        context_.device.is_draining
            ? error{errc::unavailable, "the node is stopping, and opens no more queues",
                    context_.device.name}
            : error{errc::stale_handle, "the queue is not open", context_.device.name};
    client_->send(messages::queue_progress{command.queue, 0, refusal}, net::urgency::batched);
  }
}

void device_session::handle(const messages::open_queue& command) {
  if (context_.device.is_draining && kind_ != client_kind::grains && !command.is_helper) {
    return;
  }
  if (auto& queue = queues_[command.queue]; !queue) {
    queue = std::make_shared<command_queue>(command.queue, context_);
  }
}

void device_session::handle(messages::abort_queue command) {
  if (const auto found = queues_.find(command.queue); found != queues_.end()) {
    found->second->abort(std::move(command.cause));
  }
}

void device_session::handle(const messages::define_program& command) {
  std::function<void(messages::reply_body)> report;
  if (command.report_to != 0) {
    report = [client = client_, request = command.report_to](messages::reply_body verdict) {
      client->send(messages::reply{request, std::move(verdict)}, net::urgency::batched);
    };
  }
  context_.resources.define(command, std::move(report));
}

void device_session::handle(const messages::release& command) {
  context_.resources.release(command.resource);
  queues_.erase(command.resource);
}

void device_session::handle(const messages::await_resource& command) {
  const auto limit = context_.device.limits.pending_requests;
  if (waits_.size() < limit) {
    answer_when_ready(command.request, probe_for(command));
    return;
  }
  const error refusal{errc::overloaded,
                      "the client is over the limit pending_requests of " + std::to_string(limit),
                      context_.device.name};
  client_->send(messages::reply{command.request, refusal}, net::urgency::batched);
}

void device_session::handle(const messages::offer_share& command) {
  unsettled_.insert(command.token);
  context_.device.shares.offer(command.token, command.keep_for);
  const auto filled = context_.event(command.filled);
  keep_trying([this, filled, token = command.token,
               buffer = context_.resources.find<buffer_record>(command.buffer)] {
    const auto& outcome = filled->outcome();
    if (!outcome) {
      return false;
    }
    auto memory = *outcome ? context_.resources.resolve(buffer) : fail(outcome->error());
    if (memory && *memory) {
      (**memory)->note_shared();
    }
    if (memory) {
      unsettled_.erase(token);
      context_.device.shares.settle(token, std::move(*memory));
    }
    return memory.has_value();
  });
  filled->listen([this, resume = context_.resume, wait = last_wait_] {
    resume([this, wait] { context_.resources.wake({waiter_id::kind::other, wait}); });
  });
}

void device_session::handle(const messages::settle_event& command) {
  const auto event = context_.event(command.event);
  event->settle(command.failure ? fail(*command.failure) : result<void>());
}

void device_session::handle(const messages::query_rounds& command) {
  answer_when_ready(command.request,
                    [loop = context_.resources.find<loop_record>(command.counter)] {
                      return messages::round_count{loop ? loop->completed : 0};
                    });
}

void device_session::handle(const messages::query_memory& command) {
  answer_when_ready(command.request, [this] { return context_.resources.statistics(); });
}

device_session::probe device_session::probe_for(const messages::await_resource& command) {
  auto& resources = context_.resources;
  const auto just_done = [](const auto&) { return messages::done{}; };
  if (auto kernel = resources.find<kernel_record>(command.resource)) {
    return [&resources, kernel, pin = command.pin] {
      return reply_for(
          resources.resolve(kernel), [&](const loaded_kernel& loaded) -> messages::reply_body {
            if (!pin) {
              return **kernel->program->built;
            }
            (kernel->deferred ? kernel->deferred : kernel->program)->pinned = loaded.code;
            return messages::native_kernel{loaded.code->native_handle(loaded.index)};
          });
    };
  }
  if (auto program = resources.find<program_record>(command.resource)) {
    return [&resources, program, just_done, loaded_count = std::make_shared<std::size_t>()] {
      return reply_for(resources.resolve_whole(program, *loaded_count), just_done);
    };
  }
  return [&resources, buffer = resources.find<buffer_record>(command.resource), just_done] {
    return reply_for(resources.resolve(buffer), just_done);
  };
}

} // namespace gpubridge::actors
