// Addresses in device memory. The client sends values with gaps, and the node fills those.
//
// A table names all of its buffers when it is made, so the node keeps them for as long as it has
// the table, and no table can lead back to itself.

#include <algorithm>

#include <fmt/core.h>

#include <gpubridge/queue.hpp>

#include "client/hosting/queue_observer.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/handle_access.hpp"
#include "messages/argument_check.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
using client::step_builder;
using messages::assign_step;
using messages::pointer_bytes;

/// With a pointer in every place, a piece still fits a chunk.
constexpr std::uint64_t piece_bytes = messages::chunk_bytes / 8;
/// Their ids travel in one message.
constexpr std::size_t max_table_buffers = std::size_t{1} << 20U;

/// The last piece holds `targets` until it is sent.
void enqueue_in_pieces(const client::queue_state& queue, const any_buffer& to,
                       const assign_step& whole,
                       std::span<const std::shared_ptr<client::remote_resource>> targets) {
  auto pointer = whole.pointers.begin();
  for (std::uint64_t start = 0; start < whole.values.size();) {
    auto end = std::min<std::uint64_t>(start + piece_bytes, whole.values.size());
    step_builder builder(*queue.device);
    assign_step piece;
    for (; pointer != whole.pointers.end() && pointer->offset < end; ++pointer) {
      end = std::max(end, pointer->offset + pointer_bytes);
      piece.pointers.push_back({pointer->offset - start, pointer->target});
    }
    if (start == 0) {
      piece.target_types = whole.target_types;
    }
    if (end == whole.values.size()) {
      for (const auto& each : targets) {
        builder.id_of(each, "buffer");
      }
    }
    const auto values = std::span(whole.values).subspan(start, end - start);
    piece.to = builder.range_of(to.slice_bytes(start, values.size()));
    piece.values.assign(values.begin(), values.end());
    builder.enqueue(queue, std::move(piece));
    start = end;
  }
}

bool is_pointer(const argument& entry) {
  return handle_access::is_null(entry) || handle_access::buffer(entry) != nullptr;
}

/// The type that all the buffers among `entries` hold, or else opaque.
result<dtype> common_target(std::span<const argument> entries) {
  std::optional<dtype> common;
  bool is_mixed = false;
  for (const auto& entry : entries) {
    const auto* target = handle_access::buffer(entry);
    if (target == nullptr || handle_access::has_pointers(*target)) {
      continue;
    }
    const auto type =
        target->type() != dtype::opaque ? part_of(target->type()) : handle_access::scalar(*target);
    if (common && is_floating(*common) && is_floating(type) && type != *common) {
      return fail(errc::argument_mismatch,
                  fmt::format("a table mixes buffers of {} and {}; reinterpret them as opaque if "
                              "the kernel tells them apart",
                              to_string(*common), to_string(type)));
    }
    is_mixed |= common && type != *common;
    if (!common || is_floating(type)) {
      common = type;
    }
  }
  return common && (!is_mixed || is_floating(*common)) ? *common : dtype::opaque;
}

/// What `read` gives for all of `entries`, or else opaque.
dtype common_type(std::span<const argument> entries, dtype (*read)(const argument&)) {
  const auto agrees = [&](const argument& entry) {
    return !is_pointer(entry) && read(entry) == read(entries.front());
  };
  return !entries.empty() && std::ranges::all_of(entries, agrees) ? read(entries.front())
                                                                  : dtype::opaque;
}

assign_step lay_out(step_builder& builder, std::span<const argument> entries) {
  assign_step whole;
  std::size_t entry_bytes = 0;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const auto start = whole.values.size();
    builder.append(whole, entries[index]);
    const auto size_bytes = whole.values.size() - start;
    entry_bytes = index == 0 ? size_bytes : entry_bytes;
    if (size_bytes != entry_bytes) {
      builder.refuse({errc::invalid_argument,
                      fmt::format("entry {} of a table has {} bytes, and the first has {}",
                                  index + 1, size_bytes, entry_bytes)});
    }
  }
  return whole;
}

result<std::shared_ptr<client::remote_resource>> allocate_table(client::device_state& device,
                                                                const step_builder& builder,
                                                                std::uint64_t size_bytes) {
  if (builder.flaw()) {
    return fail(*builder.flaw());
  }
  auto held = builder.targets();
  std::ranges::sort(held);
  held.erase(std::ranges::unique(held).begin(), held.end());
  unsigned depth = 1;
  std::vector<messages::resource_id> ids;
  ids.reserve(held.size());
  for (const auto& each : held) {
    depth = std::max(depth, each->table_depth + 1);
    ids.push_back(each->id());
  }
  if (held.size() > max_table_buffers || depth > messages::max_table_depth) {
    return fail(errc::limit_exceeded,
                fmt::format("a table of {} buffers and {} levels is over the limit of {} and {}",
                            held.size(), depth, max_table_buffers, messages::max_table_depth));
  }
  auto table = device.new_resource();
  table->table_depth = held.empty() ? 0 : depth;
  table->held = std::move(held);
  table->send(messages::allocate{table->id(), size_bytes, std::move(ids)});
  return table;
}

/// The different types among the buffers that `value` leads to.
std::vector<messages::launch_argument> target_types_of(const argument& value) {
  std::vector<messages::launch_argument> types;
  const auto add = [&](const any_buffer& target) {
    const auto type = client::as_argument(target, {.buffer = handle_access::state(target)->id()});
    const auto is_same = [&](const messages::launch_argument& each) {
      return each.type == type.type && each.scalar == type.scalar && each.form == type.form;
    };
    if (!target.is_null() && std::ranges::none_of(types, is_same)) {
      types.push_back(type);
    }
  };
  if (const auto* target = handle_access::buffer(value)) {
    add(*target);
  }
  std::ranges::for_each(handle_access::pointers(value), add, &pointer_member::target);
  return types;
}

/// What the client can tell. The node compares the handle's type and the targets' with the code's.
result<void> check_assignment(const any_buffer& variable, const argument& value,
                              bool has_addresses) {
  const auto& use = handle_access::state(variable)->variable;
  if (!use) {
    return fail(errc::invalid_argument,
                "assign takes a program's variable; for a buffer, use write or table");
  }
  if (has_addresses && use->is_exported) {
    return fail(errc::invalid_argument,
                "a variable that was shared, kept by a grain or copied by a command list cannot be "
                "given an address, since that would outlive its buffer");
  }
  const auto held = client::as_argument(variable, {});
  const auto given = client::as_argument(value);
  if (!is_pointer(value) &&
      !messages::accepts_view({.type = held.type, .scalar = held.scalar}, given)) {
    return fail(errc::argument_mismatch,
                fmt::format("a variable of {} cannot be assigned {}; if that is meant, "
                            "reinterpret() the variable",
                            to_string(held.type != dtype::opaque ? held.type : held.scalar),
                            messages::describe(given)));
  }
  return {};
}

} // namespace

any_buffer any_buffer::null() {
  // It is never destroyed, since handles may outlive `main`.
  static const auto& nothing = *new std::shared_ptr( // NOLINT(*-owning-memory)
      client::failed_resource({errc::invalid_argument, "the buffer is null"}));
  any_buffer none({nothing, nullptr}, dtype::opaque, 0);
  none.is_null_ = true;
  return none;
}

any_buffer queue::table_with(std::span<const argument> entries) const {
  step_builder builder(*state()->device);
  const auto whole = lay_out(builder, entries);
  const bool has_pointers = std::ranges::all_of(entries, is_pointer);
  const auto target = has_pointers ? common_target(entries) : dtype::opaque;
  const auto memory = target.and_then(
      [&](dtype) { return allocate_table(*state()->device, builder, whole.values.size()); });
  any_buffer made({memory ? *memory : client::failed_resource(memory.error()), keep()},
                  common_type(entries, handle_access::type), whole.values.size());
  if (!memory) {
    state()->refuse(memory.error());
    return made;
  }
  if (has_pointers) {
    handle_access::set_contents(made, *target, !entries.empty());
  } else {
    handle_access::set_contents(made, common_type(entries, handle_access::scalar), false);
  }
  if (const auto watching = state()->observer.lock()) {
    watching->on_allocate(made);
  }
  enqueue_in_pieces(*state(), made, whole, {});
  return made;
}

void queue::assign(const any_buffer& variable, const argument& value) const {
  step_builder builder(*state()->device);
  assign_step whole;
  builder.append(whole, value);
  builder.range_of(variable, whole.values.size());
  whole.target_types = target_types_of(value);
  if (auto allowed = check_assignment(variable, value, !whole.pointers.empty()); !allowed) {
    builder.refuse(std::move(allowed.error()));
  }
  if (builder.flaw()) {
    state()->refuse(*builder.flaw());
    return;
  }
  state()->note_write(*handle_access::state(variable));
  if (!whole.pointers.empty()) {
    handle_access::state(variable)->variable->has_addresses = true;
  }
  for (const auto& each : builder.targets()) {
    each->lose_sight(); // The program's kernels reach it from any queue.
  }
  enqueue_in_pieces(*state(), variable, whole, builder.targets());
}

} // namespace gpubridge
