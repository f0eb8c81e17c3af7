#include <gpubridge/program.hpp>

#include "client/programs/program_state.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

using client::handle_access;

future<compilation> program::ready() const {
  return handle_access::anchored(state()->ready(), keep());
}

future<void> program::warm() const {
  auto devices = state()->owner().devices({.speaks = state()->written_in()});
  if (devices.empty()) {
    devices.push_back(state()->owner().best_device({}));
  }
  std::vector<future<void>> loads;
  for (const auto& device : devices) {
    const auto defined = state()->define_on(*device);
    loads.push_back(defined ? (*defined)->ready() : future<void>(fail(defined.error())));
  }
  return handle_access::anchored(when_all(std::move(loads)), keep());
}

any_kernel program::entry(std::string name) const {
  auto holder = state()->holder_of(name);
  const bool separate_build = holder != state();
  return any_kernel(
      {std::make_shared<client::kernel_state>(std::move(holder), std::move(name), separate_build),
       keep()});
}

any_buffer program::variable(const device& where, std::string name, dtype type, dtype scalar,
                             std::uint64_t count, std::size_t element_bytes) const {
  auto& device = *handle_access::state(where);
  const auto defined = state()->define_on(device);
  auto memory = defined ? device.new_resource() : client::failed_resource(defined.error());
  memory->variable =
      defined ? state()->use_of(**defined, name) : std::make_shared<client::variable_use>();
  if (defined) {
    memory->send(messages::define_variable{
        memory->id(),
        (*defined)->id(),
        std::move(name),
        {.type = type, .range = {.size_bytes = element_bytes}, .scalar = scalar}});
  }
  return {{std::move(memory), handle_access::anchor(where)},
          type,
          client::saturating_product(count, element_bytes)};
}

} // namespace gpubridge
