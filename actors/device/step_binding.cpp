#include "actors/device/step_binding.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include <fmt/core.h>

#include <gpubridge/task.hpp>

#include "actors/device/function_table.hpp"
#include "actors/device/launch_check.hpp"
#include "messages/argument_check.hpp"
#include "messages/chunk_memory.hpp"
#include "messages/entry_lookup.hpp"

namespace gpubridge::actors {

namespace {

using namespace messages;

using prepared = result<std::optional<gpu::operation>>;

constexpr std::size_t max_pattern_bytes = 4096;

template <class Visit>
void for_each_range(const queue_step& step, Visit visit) {
  if (const auto* write = std::get_if<write_step>(&step)) {
    visit(write->to);
  } else if (const auto* read = std::get_if<read_step>(&step)) {
    if (!read->clock) {
      visit(read->from);
    }
  } else if (const auto* fill = std::get_if<fill_step>(&step)) {
    visit(fill->to);
  } else if (const auto* native = std::get_if<native_step>(&step)) {
    std::ranges::for_each(native->buffers, std::ref(visit));
  } else if (const auto* copy = std::get_if<copy_step>(&step)) {
    visit(copy->from);
    visit(copy->to);
  } else if (const auto* launch = std::get_if<launch_step>(&step)) {
    for (const auto& argument : launch->arguments) {
      if (argument.range.buffer != 0) {
        visit(argument.range);
      }
    }
    std::ranges::for_each(launch->pointers, std::ref(visit), &pointer_use::target);
  } else if (const auto* call = std::get_if<call_step>(&step)) {
    for (const auto& argument : call->arguments) {
      if (argument.range.buffer != 0) {
        visit(argument.range);
      }
    }
  } else if (const auto* assign = std::get_if<assign_step>(&step)) {
    visit(assign->to);
    std::ranges::for_each(assign->pointers, std::ref(visit), &pointer_use::target);
  } else if (const auto* load = std::get_if<load_step>(&step)) {
    visit(load->to);
  } else if (const auto* save = std::get_if<messages::save_step>(&step);
             save != nullptr && save->does == messages::save_step::phase::write) {
    visit(save->from);
    visit(save->checksum);
  } else if (const auto* own = exchange_in(step); own != nullptr && own->part) {
    std::ranges::for_each(own->part->ranges, std::ref(visit));
  }
}

bool is_table(const std::shared_ptr<buffer_record>& buffer) {
  return buffer && !buffer->held.empty();
}

/// Whether code may follow the addresses that the step hands on.
bool follows_tables(const bound_step& bound) {
  return std::holds_alternative<launch_step>(bound.step) ||
         std::holds_alternative<native_step>(bound.step) ||
         (std::holds_alternative<assign_step>(bound.step) && !is_table(bound.buffers.front()));
}

void add_held_buffers(std::vector<std::shared_ptr<buffer_record>>& buffers) {
  std::unordered_set<const buffer_record*> opened;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (const auto* table = buffers[index].get();
        is_table(buffers[index]) && opened.insert(table).second) {
      buffers.insert(buffers.end(), table->held.begin(), table->held.end());
    }
  }
}

/// Adds what the variables of the step's kernel, and those that it names, lead to.
void add_variable_targets(const bound_step& bound, memories& memory) {
  if (bound.kernel) {
    bound.kernel->program->targets.append_to(memory);
  }
  for (const auto& buffer : bound.buffers) {
    if (buffer->program) {
      buffer->program->targets.append_to(memory);
    }
  }
}

/// `targets` starts with the memory of `pointers`.
result<void> put_addresses(bytes& values, const std::vector<pointer_use>& pointers,
                           memories::const_iterator targets) {
  for (const auto& [offset, target] : pointers) {
    if (offset > values.size() || values.size() - offset < pointer_bytes) {
      return fail(errc::protocol, "a pointer lies outside the values of its command");
    }
    const std::uint64_t address = (*targets++)->address() + target.offset;
    std::memcpy(&values[offset], &address, pointer_bytes);
  }
  return {};
}

result<void> check_ranges(const queue_step& step, const memories& memory) {
  result<void> verdict;
  for_each_range(step, [&, next = memory.begin()](const buffer_range& range) mutable {
    const auto size = (*next++)->size_bytes();
    if (range.offset > size || range.size_bytes > size - range.offset) {
      verdict = fail(errc::out_of_range,
                     range.offset == UINT64_MAX
                         ? "a slice reaches outside the buffer that it was cut from"
                         : fmt::format("{} bytes at offset {} do not fit a buffer of {} bytes",
                                       range.size_bytes, range.offset, size));
    }
  });
  return verdict;
}

tl::unexpected<error> too_small(std::uint64_t size_bytes, const buffer_range& to) {
  return fail(errc::out_of_range,
              fmt::format("{} bytes do not fit a buffer of {} bytes", size_bytes, to.size_bytes));
}

prepared prepare_write(write_step& write, memories& memory) {
  if (write.data.size() > write.to.size_bytes) {
    return too_small(write.data.size(), write.to);
  }
  if (write.data.size() == 0) {
    return std::nullopt;
  }
  return gpu::write_operation{std::move(memory[0]), write.to.offset, std::move(write.data)};
}

prepared prepare_read(read_step& read, memories& memory) {
  const auto size = read.from.size_bytes;
  if (size == 0) {
    return std::nullopt;
  }
  if (read.clock && size != sizeof(std::int64_t)) {
    return fail(errc::protocol, "a reading of the clock has 8 bytes");
  }
  if (read.destination.empty()) {
    auto storage = allocate_chunk(size);
    read.destination = {storage.get(), size};
    read.destination_owner = std::move(storage);
  }
  if (read.clock) {
    return gpu::clock_operation{read.destination, read.destination_owner};
  }
  return gpu::read_operation{std::move(memory[0]), read.from.offset, read.destination,
                             read.destination_owner};
}

prepared prepare_copy(const copy_step& copy, memories& memory) {
  const auto size = copy.from.size_bytes;
  if (size > copy.to.size_bytes) {
    return too_small(size, copy.to);
  }
  if (size == 0) {
    return std::nullopt;
  }
  const auto from = memory[0]->address() + copy.from.offset;
  const auto to = memory[1]->address() + copy.to.offset;
  if (from < to + size && to < from + size) {
    return fail(errc::invalid_argument, "the two ranges of a copy overlap");
  }
  return gpu::copy_operation{std::move(memory[0]), copy.from.offset, std::move(memory[1]),
                             copy.to.offset, size};
}

prepared prepare_fill(fill_step& fill, memories& memory) {
  const auto width = fill.pattern.size();
  if (width == 0 || width > max_pattern_bytes || fill.to.size_bytes % width != 0) {
    return fail(
        errc::invalid_argument,
        fmt::format(
            "cannot fill {} bytes with a value of {}: it must divide them, and have at most {}",
            fill.to.size_bytes, width, max_pattern_bytes));
  }
  if (fill.to.size_bytes == 0) {
    return std::nullopt;
  }
  return gpu::fill_operation{std::move(memory[0]), fill.to.offset, fill.to.size_bytes,
                             std::move(fill.pattern)};
}

/// `to` is a variable that has been resolved.
result<void> check_target_types(const assign_step& assign, const buffer_record& to) {
  const auto& code = *(*to.program->built)->code;
  const auto& variable = code.variables[*find_variable(code, to.variable)];
  for (const auto& target : assign.target_types) {
    if (!accepts_address(variable.element, target)) {
      return fail(errc::argument_mismatch, fmt::format("{}, but is given the address of {}",
                                                       describe(variable), describe(target)));
    }
  }
  return {};
}

prepared prepare_assign(assign_step& assign, bound_step& bound, memories& memory) {
  const auto size = assign.values.size();
  const auto& to = *bound.buffers.front();
  const auto is_held = [&](const auto& target) {
    return std::ranges::binary_search(to.held, target);
  };
  if (!to.program &&
      !std::ranges::all_of(std::span(bound.buffers).subspan(1, assign.pointers.size()), is_held)) {
    return fail(errc::invalid_argument,
                "an address goes only into a variable, or into a table that holds its buffer");
  }
  if (size > assign.to.size_bytes) {
    return too_small(size, assign.to);
  }
  if (auto placed = put_addresses(assign.values, assign.pointers, memory.begin() + 1); !placed) {
    return fail(std::move(placed.error()));
  }
  if (size == 0) {
    return std::nullopt;
  }
  if (to.program) {
    if (auto typed = check_target_types(assign, to); !typed) {
      return fail(std::move(typed.error()));
    }
    const auto number = to.program->targets.begin(memory[0]->address() + assign.to.offset, size,
                                                  {memory.begin() + 1, memory.end()});
    bound.on_end = [program = to.program, number](const result<void>& outcome) {
      program->targets.end(number, outcome.has_value());
    };
  }
  return gpu::write_operation{std::move(memory[0]),
                              assign.to.offset,
                              shared_bytes(std::move(assign.values)),
                              {memory.begin() + 1, memory.end()}};
}

prepared prepare_native(native_step& native, memories& memory) {
  if (!native.work) {
    return fail(errc::invalid_argument, "there is no function to lend the stream to");
  }
  std::vector<void*> pointers;
  pointers.reserve(native.buffers.size());
  for (std::size_t index = 0; index < native.buffers.size(); ++index) {
    pointers.push_back(memory[index]->native_pointer(native.buffers[index].offset));
  }
  auto guarded = [work = std::move(native.work),
                  pointers = std::move(pointers)](void* stream) -> result<void> {
    try {
      return work(stream, pointers);
    } catch (...) {
      auto cause = detail::caught_error();
      cause.message = "the application's native work threw: " + cause.message;
      cause.work = outcome::unknown;
      return fail(std::move(cause));
    }
  };
  return gpu::native_operation{std::move(guarded), std::move(memory)};
}

bytes pack_arguments(const launch_step& launch, const memories& memory) {
  bytes packed;
  packed.reserve(launch.values.size() + (launch.arguments.size() * pointer_bytes));
  std::span<const std::byte> values = launch.values;
  for (auto next = memory.begin(); const auto& argument : launch.arguments) {
    std::uint64_t address = 0;
    auto value = std::span<const std::byte>(std::as_bytes(std::span(&address, 1)));
    if (argument.range.buffer != 0) {
      address = (*next++)->address() + argument.range.offset;
    } else {
      value = values.first(argument.range.size_bytes);
      values = values.subspan(value.size());
    }
    packed.insert(packed.end(), value.begin(), value.end());
  }
  return packed;
}

prepared prepare_launch(launch_step& launch, loaded_kernel kernel, memories& memory,
                        const device_info& device) {
  const auto planned = check_arguments(*kernel.info, launch).and_then([&] {
    return plan_geometry(*kernel.info, device, launch.shape);
  });
  if (!planned) {
    return fail(planned.error());
  }
  if (!*planned) {
    return std::nullopt;
  }
  auto tensors = plan_tensors(*kernel.info, device, launch);
  if (!tensors) {
    return fail(std::move(tensors.error()));
  }
  const auto named = std::ranges::count_if(
      launch.arguments, [](const launch_argument& each) { return each.range.buffer != 0; });
  if (auto placed = put_addresses(launch.values, launch.pointers, memory.begin() + named);
      !placed) {
    return fail(std::move(placed.error()));
  }
  return gpu::launch_operation{std::move(kernel.code),
                               kernel.index,
                               (*planned)->grid,
                               (*planned)->block,
                               launch.shape.dynamic_shared_bytes,
                               pack_arguments(launch, memory),
                               std::move(memory),
                               (*planned)->cluster,
                               std::move(*tensors)};
}

} // namespace

const exchange_step* exchange_in(const queue_step& step) {
  const auto* const repeat = std::get_if<repeat_step>(&step);
  return repeat != nullptr ? &repeat->vote : std::get_if<exchange_step>(&step);
}

eventually<memories> resolve_buffers(const bound_step& bound, resource_table& resources) {
  memories memory;
  memory.reserve(bound.buffers.size());
  for (const auto& buffer : bound.buffers) {
    auto resolved = resources.resolve(buffer);
    if (resolved && !*resolved) {
      return fail(std::move(resolved->error()));
    }
    if (resolved) {
      memory.push_back(std::move(**resolved));
    }
  }
  if (memory.size() < bound.buffers.size()) {
    return std::nullopt;
  }
  return check_ranges(bound.step, memory).map([&] { return std::move(memory); });
}

bound_step bind_step(queue_step step, const resource_table& resources) {
  bound_step bound{std::move(step)};
  if (const auto* launch = std::get_if<launch_step>(&bound.step)) {
    bound.kernel = resources.find<kernel_record>(launch->kernel);
    bound.buffers.reserve(launch->arguments.size());
  }
  for_each_range(bound.step, [&](const buffer_range& range) {
    bound.buffers.push_back(resources.find<buffer_record>(range.buffer));
  });
  if (follows_tables(bound) && std::ranges::any_of(bound.buffers, is_table)) {
    add_held_buffers(bound.buffers);
  }
  return bound;
}

result<bound_step> instantiate(const list_record& list, std::size_t index, const bytes& scalars,
                               bool is_in_loop) {
  auto [bound, slots] = list.steps[index];
  if (!std::holds_alternative<launch_step>(bound.step) &&
      !std::holds_alternative<call_step>(bound.step) &&
      !std::holds_alternative<copy_step>(bound.step) &&
      !std::holds_alternative<fill_step>(bound.step) &&
      !(is_in_loop && std::holds_alternative<exchange_step>(bound.step))) {
    return fail(errc::protocol, "a command list cannot hold such a step");
  }
  auto* values = values_of(bound.step);
  for (const auto [from, to, size] : slots) {
    if (values == nullptr || std::uint64_t{from} + size > scalars.size() ||
        std::uint64_t{to} + size > values->size()) {
      return fail(errc::invalid_argument, "a command uses a slot of another list");
    }
    std::copy_n(scalars.begin() + from, size, values->begin() + to);
  }
  return std::move(bound);
}

eventually<std::optional<gpu::operation>> prepare(bound_step& bound, resource_table& resources,
                                                  const device_context& device) {
  auto resolved = resolve_buffers(bound, resources);
  if (!resolved) {
    return std::nullopt;
  }
  if (!*resolved) {
    return fail(std::move(resolved->error()));
  }
  auto& memory = **resolved;
  if (auto* write = std::get_if<write_step>(&bound.step)) {
    return prepare_write(*write, memory);
  }
  if (auto* read = std::get_if<read_step>(&bound.step)) {
    return prepare_read(*read, memory);
  }
  if (const auto* copy = std::get_if<copy_step>(&bound.step)) {
    return prepare_copy(*copy, memory);
  }
  if (auto* fill = std::get_if<fill_step>(&bound.step)) {
    return prepare_fill(*fill, memory);
  }
  if (auto* assign = std::get_if<assign_step>(&bound.step)) {
    return prepare_assign(*assign, bound, memory);
  }
  if (auto* native = std::get_if<native_step>(&bound.step)) {
    add_variable_targets(bound, memory);
    return prepare_native(*native, memory);
  }
  if (const auto* call = std::get_if<call_step>(&bound.step)) {
    return prepared(device.functions->prepare(*call, std::move(memory)));
  }
  auto kernel = resources.resolve(bound.kernel);
  if (!kernel) {
    return std::nullopt;
  }
  return std::move(*kernel).and_then([&](loaded_kernel loaded) {
    add_variable_targets(bound, memory);
    return prepare_launch(std::get<launch_step>(bound.step), std::move(loaded), memory,
                          device.device->info());
  });
}

} // namespace gpubridge::actors
