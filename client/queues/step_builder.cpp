#include "client/queues/step_builder.hpp"

#include <algorithm>
#include <unordered_set>

#include <fmt/core.h>

#include "client/hosting/queue_observer.hpp"
#include "client/programs/program_state.hpp"
#include "client/session/handle_access.hpp"
#include "messages/argument_check.hpp"
#include "messages/function_names.hpp"

namespace gpubridge::client {

namespace {

using messages::argument_form;
using messages::pointer_bytes;

/// A queue holds a step back while a failed transfer may still write to what it uses.
void use_held_buffers(const remote_resource& table,
                      std::vector<std::shared_ptr<remote_resource>>& uses,
                      std::unordered_set<const remote_resource*>& opened) {
  for (const auto& each : table.held) {
    uses.push_back(each);
    if (!each->held.empty() && opened.insert(each.get()).second) {
      use_held_buffers(*each, uses, opened);
    }
  }
}

void use_held_buffers(const any_buffer& memory,
                      std::vector<std::shared_ptr<remote_resource>>& uses) {
  if (const auto& table = *handle_access::state(memory); !table.held.empty()) {
    std::unordered_set<const remote_resource*> opened;
    use_held_buffers(table, uses, opened);
  }
}

} // namespace

messages::launch_argument as_argument(const any_buffer& memory, messages::buffer_range range) {
  return {memory.type(), range, handle_access::scalar(memory),
          handle_access::has_pointers(memory) ? argument_form::has_pointers : argument_form::plain,
          handle_access::state(memory)->is_read_only()};
}

messages::launch_argument as_argument(const argument& value) {
  if (handle_access::is_null(value)) {
    return {dtype::opaque, {.size_bytes = pointer_bytes}, dtype::opaque, argument_form::null};
  }
  return {handle_access::type(value),
          {.size_bytes = handle_access::value(value).size()},
          handle_access::scalar(value),
          handle_access::pointers(value).empty() ? argument_form::plain
                                                 : argument_form::has_pointers};
}

messages::resource_id step_builder::id_of(const std::shared_ptr<remote_resource>& resource,
                                          const char* kind) {
  if (!resource->is_on(device_)) {
    auto cause = resource->node().closed_by();
    if (!cause) {
      cause = {
          errc::invalid_argument,
          fmt::format("the {} is on another device than the queue, or is another client's", kind)};
    } else if (cause->code == errc::node_lost) {
      cause = {errc::stale_handle, fmt::format("the {} is gone: {}", kind, cause->message)};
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
  if (size_bytes != 0) {
    check_exists(buffer);
  }
  if (auto fits = check_transfer(buffer, size_bytes); !fits) {
    refuse(std::move(fits.error()));
  }
  return range;
}

messages::buffer_range step_builder::source_of(const any_buffer& buffer) {
  if (auto allowed = check_no_addresses(buffer, "copied"); !allowed) {
    refuse(std::move(allowed.error()));
  }
  return range_of(buffer);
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
    if (const auto* memory = handle_access::buffer(given)) {
      step.arguments.push_back(as_argument(*memory, range_of(*memory)));
      use_held_buffers(*memory, uses_);
      check_exists(*memory);
      continue;
    }
    const auto start = step.values.size();
    step.arguments.push_back(as_argument(given));
    append_value(step.values, given, slots);
    add_pointers(step.pointers, step.values, start, given);
    if (const auto* map = given.as_tensor_map(); map != nullptr && map->memory().is_null()) {
      refuse({errc::invalid_argument, "a tensor map needs a buffer, and has null"});
    } else if (map != nullptr) {
      step.tensors.push_back({static_cast<std::uint32_t>(step.arguments.size() - 1),
                              static_cast<std::uint32_t>(step.pointers.size() - 1),
                              map->memory().type(), map->layout()});
    }
    for (const auto& member : handle_access::pointers(given)) {
      use_held_buffers(member.target, uses_);
    }
  }
  return step;
}

messages::call_step step_builder::call(std::string_view function,
                                       std::span<const argument> arguments,
                                       std::vector<messages::slot_use>* slots) {
  if (auto named = messages::check_function_name(function); !named) {
    refuse(std::move(named.error()));
  }
  messages::call_step step{std::string(function), {}, {}};
  step.arguments.reserve(arguments.size());
  for (const auto& given : arguments) {
    if (const auto* memory = handle_access::buffer(given); memory == nullptr) {
      step.arguments.push_back(as_argument(given));
      append_value(step.values, given, slots);
    } else {
      step.arguments.push_back(as_argument(*memory, range_of(*memory)));
      check_exists(*memory);
    }
    if (step.arguments.back().form == argument_form::has_pointers) {
      refuse({errc::argument_mismatch,
              fmt::format("argument {} of {} holds addresses, which a native function cannot take",
                          step.arguments.size(), function)});
    }
  }
  return step;
}

messages::fill_step step_builder::fill(const any_buffer& to, const argument& value,
                                       std::vector<messages::slot_use>* slots) {
  check_exists(to);
  check_writable(to);
  messages::fill_step step{range_of(to), {}};
  append_value(step.pattern, value, slots);
  return step;
}

void step_builder::append(messages::assign_step& step, const argument& value) {
  const auto start = step.values.size();
  if (value.as_tensor_map() != nullptr) {
    refuse({errc::invalid_argument, "a tensor map can only be the argument of a launch"});
  }
  if (const auto* target = handle_access::buffer(value)) {
    step.values.resize(start + pointer_bytes);
    add_pointer(step.pointers, start, *target);
  } else {
    append_value(step.values, value, nullptr);
    add_pointers(step.pointers, step.values, start, value);
  }
}

void step_builder::check_exists(const any_buffer& for_a_kernel) {
  if (const auto& refusal = handle_access::state(for_a_kernel)->refusal_in_kernels) {
    refuse(*refusal);
  }
}

void step_builder::check_writable(const any_buffer& target) {
  if (handle_access::state(target)->is_read_only()) {
    refuse(change_of_shared_data());
  }
}

void step_builder::add_pointer(std::vector<messages::pointer_use>& pointers, std::uint64_t offset,
                               const any_buffer& target) {
  check_exists(target);
  pointers.push_back({offset, range_of(target, 0)});
  targets_.emplace_back(handle_access::state(target))->lend();
}

void step_builder::add_pointers(std::vector<messages::pointer_use>& pointers, bytes& values,
                                std::size_t start, const argument& given) {
  const auto value = std::span(values).subspan(start);
  const auto first = std::ssize(pointers);
  for (const auto& [offset, target, type, scalar] : handle_access::pointers(given)) {
    if (offset > value.size() || value.size() - offset < pointer_bytes) {
      refuse({errc::invalid_argument,
              fmt::format("a pointer lies outside its struct of {} bytes", value.size())});
      return;
    }
    std::ranges::fill(value.subspan(offset, pointer_bytes), std::byte{});
    if (target.is_null()) {
      continue;
    }
    add_pointer(pointers, start + offset, target);
    const parameter wanted{pointer_bytes, parameter_kind::pointer, type, scalar};
    if (const auto held = as_argument(target, pointers.back().target);
        !accepts_buffer(wanted, held, messages::linkage::cpp)) {
      refuse({errc::argument_mismatch,
              fmt::format("the pointer at byte {} of a struct must be {}, but is {}", offset,
                          messages::describe(wanted), describe(held))});
    }
  }
  const std::span added(pointers.begin() + first, pointers.end());
  std::ranges::sort(added, {}, &messages::pointer_use::offset);
  const auto overlap = [](const auto& one, const auto& next) {
    return next.offset - one.offset < pointer_bytes;
  };
  if (std::ranges::adjacent_find(added, overlap) != added.end()) {
    refuse({errc::invalid_argument, "two pointers of a struct overlap"});
  }
}

void step_builder::append_value(bytes& values, const argument& given,
                                std::vector<messages::slot_use>* slots) {
  if (handle_access::is_null(given)) {
    values.resize(values.size() + pointer_bytes);
    return;
  }
  const auto value = handle_access::value(given);
  if (const auto slot = handle_access::slot_of(given); slot && slots != nullptr) {
    slots->push_back({*slot, static_cast<std::uint32_t>(values.size()),
                      static_cast<std::uint32_t>(value.size())});
  } else if (slot) {
    refuse({errc::invalid_argument, "a slot has a value only in its command list"});
  }
  values.insert(values.end(), value.begin(), value.end());
}

void step_builder::refuse(error cause) {
  if (!flaw_) {
    flaw_ = std::move(cause);
  }
}

result<queued_step> step_builder::finish(messages::queue_step step) {
  if (flaw_) {
    return fail(std::move(*flaw_));
  }
  return queued_step{std::move(step), std::move(uses_)};
}

void step_builder::enqueue(const queue_state& queue, messages::queue_step step) {
  if (flaw_) {
    queue.refuse(std::move(*flaw_));
    return;
  }
  for (const auto& each : uses_) {
    queue.note_use(*each);
  }
  if (const auto watching = queue.observer.lock()) {
    watching->on_step(step);
  }
  const auto* write = std::get_if<messages::write_step>(&step);
  queue.append([&](queue_flow& flow) { flow.push({std::move(step), std::move(uses_)}); },
               write != nullptr && write->data.size() > 0);
}

result<void> check_copied_type(const any_buffer& from, const any_buffer& to) {
  const auto source = as_argument(from, {1});
  const auto target = as_argument(to, {1});
  if (source.form != messages::argument_form::has_pointers &&
      target.form != messages::argument_form::has_pointers &&
      messages::mixes_floats({0, parameter_kind::pointer, target.type, target.scalar}, source)) {
    return fail(errc::argument_mismatch,
                fmt::format("{} cannot be copied to {}; if that is meant, say so with "
                            "reinterpret(), or view() in Python",
                            messages::describe(source), messages::describe(target)));
  }
  return {};
}

result<void> check_no_addresses(const any_buffer& buffer, const char* treated) {
  const auto& memory = *handle_access::state(buffer);
  if (memory.variable && memory.variable->has_addresses) {
    return fail(errc::invalid_argument,
                fmt::format("a variable that was given an address cannot be {}, since the address "
                            "would outlive its buffer; assign it again from that buffer",
                            treated));
  }
  if (memory.held.empty()) {
    return {};
  }
  return fail(errc::invalid_argument,
              fmt::format("a table cannot be {}, since its addresses would outlive their buffers; "
                          "make it again from those buffers",
                          treated));
}

result<void> bar_addresses(const any_buffer& buffer, const char* treated) {
  return check_no_addresses(buffer, treated).map([&] {
    if (const auto& use = handle_access::state(buffer)->variable) {
      use->is_exported = true;
    }
  });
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
