#include <gpubridge/command_list.hpp>

#include <algorithm>

#include <fmt/core.h>

#include "client/queues/recording.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace client {

namespace {

/// The list travels as one message.
constexpr std::size_t max_list_bytes = std::size_t{16} << 20U;
constexpr std::size_t step_overhead_bytes = 128;

void lend_buffers(std::span<const argument> arguments) {
  for (const auto& given : arguments) {
    if (const auto* memory = handle_access::buffer(given)) {
      handle_access::state(*memory)->lend();
    }
  }
}

} // namespace

void recording::add(messages::recorded_step step, std::size_t value_bytes) {
  if (has_room_for(value_bytes)) {
    steps.push_back(std::move(step));
  }
}

bool recording::has_room_for(std::size_t value_bytes) {
  size_bytes_ += step_overhead_bytes + value_bytes;
  if (size_bytes_ > max_list_bytes) {
    builder.refuse({errc::limit_exceeded,
                    fmt::format("a command list is over its limit of {} bytes after {} commands",
                                max_list_bytes, steps.size())});
  }
  return size_bytes_ <= max_list_bytes;
}

std::shared_ptr<remote_resource> recording::define() {
  auto list = device_.new_resource();
  auto& listed = list->listed;
  std::ranges::copy_if(builder.uses(), std::back_inserter(listed),
                       [](const auto& each) { return !each->is_read_only(); });
  // By id, as the order must be the same in each run of a simulation.
  std::ranges::sort(listed, {}, &remote_resource::id);
  listed.erase(std::ranges::unique(listed).begin(), listed.end());
  listed.shrink_to_fit();
  list->send(messages::define_list{list->id(), std::move(steps)});
  return list;
}

} // namespace client

void recorder::launch_with(const any_kernel& code, const launch_shape& shape,
                           std::span<const argument> arguments) const {
  client::lend_buffers(arguments);
  std::vector<messages::slot_use> slots;
  auto step = target_->builder.launch(code, shape, arguments, &slots);
  const auto value_bytes =
      step.values.size() + (step.pointers.size() * 2 * sizeof(messages::pointer_use)) +
      (step.tensors.size() * 2 * sizeof(messages::tensor_use)) +
      (arguments.size() * (sizeof(messages::launch_argument) + sizeof(messages::slot_use)));
  target_->add({std::move(step), std::move(slots)}, value_bytes);
}

void recorder::call_with(std::string_view function, std::span<const argument> arguments) const {
  client::lend_buffers(arguments);
  std::vector<messages::slot_use> slots;
  auto step = target_->builder.call(function, arguments, &slots);
  const auto value_bytes =
      function.size() + step.values.size() +
      (arguments.size() * (sizeof(messages::launch_argument) + sizeof(messages::slot_use)));
  target_->add({std::move(step), std::move(slots)}, value_bytes);
}

void recorder::copy(const any_buffer& from, const any_buffer& to) const {
  if (auto alike = client::check_copied_type(from, to); !alike) {
    target_->builder.refuse(std::move(alike.error()));
  }
  client::handle_access::state(to)->lend();
  target_->builder.check_writable(to);
  if (auto allowed = client::bar_addresses(from, "copied"); !allowed) {
    target_->builder.refuse(std::move(allowed.error()));
  }
  target_->add(
      {messages::copy_step{target_->builder.range_of(from), target_->builder.range_of(to)}, {}}, 0);
}

void recorder::fill_with(const any_buffer& to, const argument& value) const {
  client::handle_access::state(to)->lend();
  std::vector<messages::slot_use> slots;
  auto step = target_->builder.fill(to, value, &slots);
  const auto value_bytes = step.pattern.size();
  target_->add({std::move(step), std::move(slots)}, value_bytes);
}

detail::handle<client::remote_resource>
device::record_with(const std::function<void(const recorder&)>& body) const {
  client::recording taken(*state());
  body(recorder(taken));
  if (const auto& flaw = taken.builder.flaw()) {
    return {client::failed_resource(*flaw), keep()};
  }
  return {taken.define(), keep()};
}

void queue::replay_with(const detail::handle<client::remote_resource>& list, bytes scalars) const {
  client::step_builder step(*state()->device);
  step.enqueue(*state(),
               messages::replay_step{step.id_of(client::handle_access::state(list), "command list"),
                                     std::move(scalars)});
}

} // namespace gpubridge
