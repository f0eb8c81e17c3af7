#include "client/step_builder.hpp"

#include <fmt/core.h>

#include "client/handle_access.hpp"
#include "client/program_state.hpp"
#include "client/queue_observer.hpp"

namespace gpubridge::client {

messages::resource_id step_builder::id_of(const std::shared_ptr<remote_resource>& resource,
                                          const char* kind) {
  if (!resource->is_on(device_)) {
    auto cause = resource->node().closed_by();
    if (!cause) {
      cause = {
          errc::invalid_argument,
          fmt::format("the {} is on another device than the queue, or is another client's", kind),
          {}};
    } else if (cause->code == errc::node_lost) {
      cause = {errc::stale_handle, fmt::format("the {} is gone: {}", kind, cause->message), {}};
    }
    refuse(std::move(*cause));
  }
  uses_.push_back(resource);
  return resource->id();
}

messages::buffer_range step_builder::range_of(const any_buffer& buffer) {
  return {id_of(handle_access::state(buffer), "buffer"), handle_access::offset(buffer),
          buffer.size_bytes()};
}

messages::buffer_range step_builder::range_of(const any_buffer& buffer, std::uint64_t size_bytes) {
  const auto range = range_of(buffer);
  if (auto fits = check_transfer(buffer, size_bytes); !fits) {
    refuse(std::move(fits.error()));
  }
  return range;
}

messages::launch_step step_builder::launch(const any_kernel& code, const launch_shape& shape,
                                           std::span<const argument> arguments,
                                           std::vector<messages::slot_use>* slots) {
  messages::launch_step step{0, shape, {}, {}};
  if (uses_.empty()) {
    uses_.reserve(arguments.size() + 1);
  }
  if (auto defined = handle_access::state(code)->define_on(device_)) {
    step.kernel = (*defined)->id();
    uses_.push_back(std::move(*defined));
  } else {
    refuse(std::move(defined.error()));
  }
  step.arguments.reserve(arguments.size());
  step.values.reserve(arguments.size() * sizeof(std::uint64_t));
  for (const auto& given : arguments) {
    const auto* memory = handle_access::buffer(given);
    step.arguments.push_back(
        {handle_access::type(given),
         memory != nullptr
             ? range_of(*memory)
             : messages::buffer_range{.size_bytes = handle_access::value(given).size()}});
    append_value(step.values, given, slots);
  }
  return step;
}

messages::fill_step step_builder::fill(const any_buffer& to, const argument& value,
                                       std::vector<messages::slot_use>* slots) {
  messages::fill_step step{range_of(to), {}};
  append_value(step.pattern, value, slots);
  return step;
}

void step_builder::append_value(bytes& values, const argument& given,
                                std::vector<messages::slot_use>* slots) {
  const auto value = handle_access::value(given);
  if (const auto slot = handle_access::slot_of(given); slot && slots != nullptr) {
    slots->push_back({*slot, static_cast<std::uint32_t>(values.size()),
                      static_cast<std::uint32_t>(value.size())});
  } else if (slot) {
    refuse({errc::invalid_argument, "a slot has a value only in its command list", {}});
  }
  values.insert(values.end(), value.begin(), value.end());
}

void step_builder::refuse(error cause) {
  if (!flaw_) {
    flaw_ = std::move(cause);
  }
}

void step_builder::enqueue(const queue_state& queue, messages::queue_step step) {
  if (flaw_) {
    queue.refuse(std::move(*flaw_));
    return;
  }
  if (const auto watching = queue.observer.lock()) {
    watching->on_step(step);
  }
  const auto* write = std::get_if<messages::write_step>(&step);
  queue.append([&](queue_flow& flow) { flow.push({std::move(step), std::move(uses_)}); },
               write != nullptr && write->data.size() > 0);
}

result<void> check_transfer(const any_buffer& buffer, std::uint64_t size_bytes) {
  if (handle_access::offset(buffer) == UINT64_MAX) {
    return fail(errc::out_of_range, "a slice reaches outside the buffer that it was cut from");
  }
  if (size_bytes > buffer.size_bytes()) {
    return fail(errc::out_of_range, fmt::format("{} bytes do not fit a buffer of {} bytes",
                                                size_bytes, buffer.size_bytes()));
  }
  return {};
}

} // namespace gpubridge::client
