#include <gpubridge/queue.hpp>

#include <fmt/core.h>

#include "client/hosting/queue_observer.hpp"
#include "client/queues/group.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/handle_access.hpp"
#include "messages/function_names.hpp"

namespace gpubridge {

using client::handle_access;
using client::step_builder;

namespace {

any_buffer new_buffer(const queue& on, dtype type, std::uint64_t size_bytes, bool is_overwritten) {
  const auto& state = *handle_access::state(on);
  auto memory = state.device->new_resource();
  memory->send(messages::allocate{memory->id(), size_bytes, {}, is_overwritten});
  any_buffer made({std::move(memory), handle_access::anchor(on)}, type, size_bytes);
  if (const auto watching = state.observer.lock()) {
    watching->on_allocate(made);
  }
  return made;
}

/// For a buffer that code is given. Only the device knows whether that code would write to it.
void note_possible_write(const client::queue_state& commands, client::remote_resource& buffer) {
  if (!buffer.is_read_only()) {
    commands.note_write(buffer);
  }
}

} // namespace

std::uint64_t queue::id() const {
  return state()->flow->id();
}

device queue::device() const {
  return gpubridge::device({state()->device, keep()});
}

any_buffer queue::allocate(dtype type, std::uint64_t count, std::size_t element_bytes) const {
  return new_buffer(*this, type, client::saturating_product(count, element_bytes), false);
}

any_buffer client::allocate_for_overwrite(const queue& on, dtype type, std::uint64_t count) {
  return new_buffer(on, type, saturating_product(count, size_of(type)), true);
}

void queue::write(const any_buffer& to, shared_bytes data) const {
  state()->note_write(*handle_access::state(to));
  step_builder step(*state()->device);
  step.enqueue(*state(), messages::write_step{step.range_of(to, data.size()), std::move(data)});
}

future<void> queue::read(const any_buffer& from, std::span<std::byte> destination,
                         std::shared_ptr<void> owner) const {
  handle_access::state(from)->note_read();
  step_builder step(*state()->device);
  step.enqueue(*state(), messages::read_step{step.range_of(from, destination.size()), false,
                                             destination, std::move(owner)});
  const client::promise<void> done;
  done.when_abandoned([self = state()](const error& cause) {
    self->update([&](client::queue_flow& flow) { flow.cancel(cause); });
  });
  state()->update([&](client::queue_flow& flow) { flow.when_done(done); });
  return handle_access::anchored(done.get_future(state()->device->node->timeout()), keep());
}

tl::unexpected<error> queue::too_large_to_download(const any_buffer& from) {
  return fail(errc::out_of_memory,
              fmt::format("this process has no room for {} bytes", from.size_bytes()));
}

void queue::copy(const any_buffer& from, const any_buffer& to) const {
  if (client::is_meant_for_list(*state())) {
    return;
  }
  if (auto alike = client::check_copied_type(from, to); !alike) {
    state()->refuse(std::move(alike.error()));
    return;
  }
  handle_access::state(from)->note_read();
  state()->note_write(*handle_access::state(to));
  auto& here = *state()->device;
  if (!handle_access::state(from)->is_on(here) || !handle_access::state(to)->is_on(here)) {
    client::copy_between_devices(*state(), from, to);
    return;
  }
  step_builder step(here);
  step.enqueue(*state(), messages::copy_step{step.source_of(from), step.range_of(to)});
}

void queue::fill_with(const any_buffer& to, const argument& value) const {
  if (client::is_meant_for_list(*state())) {
    return;
  }
  state()->note_write(*handle_access::state(to));
  step_builder step(*state()->device);
  step.enqueue(*state(), step.fill(to, value));
}

void queue::launch_with(const any_kernel& code, const launch_shape& shape,
                        std::span<const argument> arguments) const {
  if (client::is_meant_for_list(*state())) {
    return;
  }
  step_builder step(*state()->device);
  auto launch = step.launch(code, shape, arguments);
  if (const auto watching = state()->observer.lock()) {
    watching->on_launch(code, launch, arguments);
  } else {
    for (const auto& given : arguments) {
      if (const auto* memory = handle_access::buffer(given)) {
        note_possible_write(*state(), *handle_access::state(*memory));
      }
    }
    for (const auto& target : step.targets()) {
      note_possible_write(*state(), *target);
    }
  }
  step.enqueue(*state(), std::move(launch));
}

void queue::call_with(std::string_view function, std::span<const argument> arguments) const {
  if (client::is_meant_for_list(*state())) {
    return;
  }
  step_builder step(*state()->device);
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    if (const auto* memory = handle_access::buffer(arguments[position])) {
      handle_access::state(*memory)->note_read();
      if (messages::may_write(function, position)) {
        note_possible_write(*state(), *handle_access::state(*memory));
      }
    }
  }
  step.enqueue(*state(), step.call(function, arguments));
}

void queue::run_native(const std::vector<any_buffer>& buffers, native_work work) const {
  step_builder step(*state()->device);
  if (!state()->device->node->wire().in_process()) {
    step.refuse(
        {errc::unsupported, "only a device in this process lends its stream, and this one is at " +
                                state()->device->info.node});
  }
  messages::native_step native{{}, std::move(work)};
  for (const auto& each : buffers) {
    note_possible_write(*state(), *handle_access::state(each));
    handle_access::state(each)->lend();
    native.buffers.push_back(step.range_of(each));
  }
  step.enqueue(*state(), std::move(native));
}

void queue::on_output(output_handler handler) const {
  state()->update([&](client::queue_flow& flow) { flow.on_output(std::move(handler)); });
}

future<void> queue::flush() const {
  return handle_access::anchored(state()->flush(), keep());
}

future<void> queue::credit() const {
  const client::promise<void> room;
  state()->update([&](client::queue_flow& flow) { flow.when_room(room); });
  return handle_access::anchored(room.get_future(state()->device->node->timeout()), keep());
}

void queue::cancel() const {
  state()->update([](client::queue_flow& flow) {
    flow.cancel({errc::cancelled, "the queue was cancelled", {}, outcome::unknown});
  });
}

} // namespace gpubridge
