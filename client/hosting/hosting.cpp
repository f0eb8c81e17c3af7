#include "client/hosting/hosting.hpp"

#include "client/async/promise.hpp"
#include "client/grains/route_table.hpp"
#include "client/programs/program_state.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "messages/entry_lookup.hpp"

namespace gpubridge::client::hosting {

device device_at(const cluster& client, std::uint64_t incarnation, std::uint32_t index) {
  return device(
      {handle_access::state(client)->device_at(incarnation, index), handle_access::anchor(client)});
}

future<messages::grain_location> locate_at(const cluster& client, const node_info& member,
                                           messages::locate_grain wanted) {
  return handle_access::state(client)->connection_to(member)->ask_for<messages::grain_location>(
      std::move(wanted));
}

std::uint64_t open_work(const cluster& client) {
  auto& state = *handle_access::state(client);
  // In this order, as a stream's sink may send a call just before the stream ends.
  const std::uint64_t streams = state.background_work;
  return streams + state.routes().work().open_calls();
}

std::uint64_t calls_begun(const cluster& client) {
  return handle_access::state(client)->routes().work().begun_calls();
}

void set_stopping(const cluster& client, bool is_finishing, bool awaits_store) {
  auto& work = handle_access::state(client)->routes().work();
  work.is_finishing = is_finishing;
  work.awaits_store = awaits_store;
}

work_tally::losses take_losses(const cluster& client) {
  return handle_access::state(client)->routes().work().take_losses();
}

void close(const cluster& client) {
  handle_access::state(client)->close();
}

future<kernel_info> describe(const any_kernel& code, const device& where) {
  const auto& kernel = *handle_access::state(code);
  const auto program = kernel.program();
  if (!program) {
    return future<kernel_info>(fail(program.error()));
  }
  return (*program)
      ->build_at(handle_access::state(where)->node, where.info().target)
      .transform(net::compilation_in)
      .transform(
          [entry = kernel.name, separate_build = kernel.separate_build](const compilation& built) {
            return messages::find_kernel(*built.code, entry, separate_build)
                .map([&](std::size_t index) { return built.code->kernels[index]; });
          });
}

std::shared_ptr<buffer_use> use_of(const any_buffer& memory) {
  return handle_access::state(memory);
}

std::shared_ptr<buffer_use> use_of(const argument& given) {
  const auto* const memory = handle_access::buffer(given);
  return memory != nullptr ? use_of(*memory) : nullptr;
}

messages::buffer_range range_of(const any_buffer& memory) {
  return {handle_access::state(memory)->id(), handle_access::offset(memory), memory.size_bytes()};
}

bool is_on(const any_buffer& memory, const device& where) {
  return handle_access::state(memory)->is_on(*handle_access::state(where));
}

result<void> keep_savable(const any_buffer& memory) {
  if (const auto& refusal = handle_access::state(memory)->refusal_in_kernels) {
    return fail(*refusal);
  }
  if (handle_access::state(memory)->is_read_only()) {
    return fail(errc::invalid_argument, "shared data is saved already; keep a copy of it");
  }
  return bar_addresses(memory, "saved");
}

any_buffer retyped(const any_buffer& whole, dtype type) {
  return {detail::handle(handle_access::state(whole), handle_access::anchor(whole)), type,
          whole.size_bytes()};
}

void mark_as_missing(const any_buffer& memory, error cause) {
  handle_access::state(memory)->refusal_in_kernels = std::make_unique<error>(std::move(cause));
}

future<bool> is_allocated(const any_buffer& made) {
  const auto answer = std::make_shared<detail::future_state<bool>>();
  handle_access::state(made)->await().on_ready(
      [answer](const result<messages::reply_body>& reply) { answer->settle(reply.has_value()); });
  return future<bool>(answer);
}

void enqueue_read(const queue& commands, const any_buffer& from, const std::shared_ptr<bytes>& to) {
  const auto& state = *handle_access::state(commands);
  step_builder step(*state.device);
  step.enqueue(state, messages::read_step{step.range_of(from, to->size()), false, *to, to});
}

void enqueue_write(const queue& commands, const any_buffer& to, shared_bytes data) {
  const auto& state = *handle_access::state(commands);
  step_builder step(*state.device);
  const auto range = step.range_of(to, data.size());
  step.enqueue(state, messages::write_step{range, std::move(data)});
}

void enqueue_copy(const queue& commands, const any_buffer& from, const any_buffer& to) {
  const auto& state = *handle_access::state(commands);
  step_builder step(*state.device);
  step.enqueue(state, messages::copy_step{step.range_of(from), step.range_of(to)});
}

queue_health health_of(const queue& commands) {
  auto health = queue_health::idle;
  handle_access::state(commands)->update([&](const queue_flow& flow) {
    if (flow.has_failed()) {
      health =
          flow.was_failure_seen() ? queue_health::failed_in_sight : queue_health::failed_unseen;
    } else if (!flow.has_room_for(true)) {
      health = queue_health::crowded;
    } else if (!flow.is_idle()) {
      health = queue_health::working;
    }
  });
  return health;
}

void observe(const queue& commands, std::weak_ptr<queue_observer> observer) {
  handle_access::state(commands)->observer = std::move(observer);
}

void watch_work(const queue& commands, std::function<void(bool)> on_change) {
  handle_access::state(commands)->flow->on_work = std::move(on_change);
}

bool is_only_handle(const queue& commands) {
  return handle_access::state(commands).use_count() == 1;
}

future<void> passed(const queue& commands) {
  const promise<void> done;
  const auto& state = *handle_access::state(commands);
  state.update([&](queue_flow& flow) { flow.pass_on_when_done(done); });
  return done.get_future(state.device->node->timeout());
}

void bring_failure_into_sight(const queue& commands) {
  handle_access::state(commands)->flow->note_failure_seen();
}

} // namespace gpubridge::client::hosting
