#include <gpubridge/command_list.hpp>

#include <fmt/core.h>

#include "client/queues/step_builder.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace client {

class recording {
public:
  explicit recording(device_state& device) : builder(device) {}

  /// `value_bytes` is what its arguments take on the wire.
  void add(messages::recorded_step step, std::size_t value_bytes) {
    size_bytes_ += step_overhead_bytes + value_bytes;
    if (size_bytes_ <= max_size_bytes) {
      steps.push_back(std::move(step));
    } else {
      builder.refuse({errc::limit_exceeded,
                      fmt::format("a command list is over its limit of {} bytes after {} commands",
                                  max_size_bytes, steps.size()),
                      {}});
    }
  }

  step_builder builder;
  std::vector<messages::recorded_step> steps;

private:
  /// The list travels as one message.
  static constexpr std::size_t max_size_bytes = std::size_t{16} << 20U;
  static constexpr std::size_t step_overhead_bytes = 128;

  std::size_t size_bytes_ = 0;
};

} // namespace client

void recorder::launch_with(const any_kernel& code, const launch_shape& shape,
                           std::span<const argument> arguments) const {
  for (const auto& given : arguments) {
    if (const auto* memory = client::handle_access::buffer(given)) {
      client::handle_access::state(*memory)->lend();
    }
  }
  std::vector<messages::slot_use> slots;
  auto step = target_->builder.launch(code, shape, arguments, &slots);
  const auto value_bytes =
      step.values.size() + (step.pointers.size() * 2 * sizeof(messages::pointer_use)) +
      (arguments.size() * (sizeof(messages::launch_argument) + sizeof(messages::slot_use)));
  target_->add({std::move(step), std::move(slots)}, value_bytes);
}

void recorder::copy(const any_buffer& from, const any_buffer& to) const {
  if (auto alike = client::check_copied_type(from, to); !alike) {
    target_->builder.refuse(std::move(alike.error()));
  }
  client::handle_access::state(to)->lend();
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
  auto list = state()->new_resource();
  list->send(messages::define_list{list->id(), std::move(taken.steps)});
  return {std::move(list), keep()};
}

void queue::replay_with(const detail::handle<client::remote_resource>& list, bytes scalars) const {
  client::step_builder step(*state()->device);
  step.enqueue(*state(),
               messages::replay_step{step.id_of(client::handle_access::state(list), "command list"),
                                     std::move(scalars)});
}

} // namespace gpubridge
