#include "client/session/device_choice.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "client/session/device_state.hpp"
#include "client/session/handle_access.hpp"
#include "os/log.hpp"

namespace gpubridge::client {

device_choice::device_choice(const cluster& owner, device_filter filter)
    : owner_(handle_access::with_anchor(owner)), filter_(std::move(filter)) {
  filter_.speaks = filter_.speaks.value_or(language::cuda);
}

std::vector<device> device_choice::current() const {
  auto devices = owner_.devices(filter_);
  if (devices.empty()) {
    return {owner_.device(filter_)};
  }
  const auto was_lost = [this](const device& each) { return lost_.contains(identity_of(each)); };
  if (!std::ranges::all_of(devices, was_lost)) {
    std::erase_if(devices, was_lost);
  }
  const bool has_gpus = !devices.front().info().target.is_cpu();
  std::erase_if(devices,
                [&](const device& each) { return has_gpus && each.info().target.is_cpu(); });
  return devices;
}

void device_choice::mark_lost(const device& lost, const error& cause) {
  if (lost_.insert(identity_of(lost)).second) {
    os::log_warning(fmt::format("going on without {} at {}: {}", lost.info().name, lost.info().node,
                                cause.message));
  }
}

bool device_choice::is_same(const device& one, const device& other) {
  return handle_access::state(one) == handle_access::state(other);
}

device_choice::identity device_choice::identity_of(const device& each) {
  return {handle_access::state(each)->incarnation, handle_access::state(each)->index};
}

} // namespace gpubridge::client
