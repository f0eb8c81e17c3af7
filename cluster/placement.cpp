#include "cluster/placement.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/format.h>

#include "cluster/peers.hpp"
#include "messages/shared_data.hpp"
#include "messages/swarm_names.hpp"
#include "messages/topics.hpp"

namespace gpubridge::net {

namespace {

constexpr std::size_t max_reasons = 8;

/// 0 for what is no CUDA GPU.
unsigned compute_capability_of(const device_info& device) {
  const auto& name = device.target.architecture;
  unsigned capability = 0;
  if (name.starts_with("sm_")) {
    std::from_chars(name.data() + 3, name.data() + name.size(), capability);
  }
  return capability;
}

/// Empty for a device that fits.
std::string unmet_need(const device_info& device, const grain_needs& needs) {
  if (!needs.device.empty() && device.name != needs.device &&
      !device.name.starts_with(needs.device + ":")) {
    return "is not the device " + needs.device;
  }
  if (!device.speaks(needs.speaks)) {
    return needs.speaks == language::opencl ? "does not speak OpenCL C" : "does not speak CUDA";
  }
  if (compute_capability_of(device) < needs.min_compute_capability) {
    return fmt::format("lacks compute capability {}.{}", needs.min_compute_capability / 10,
                       needs.min_compute_capability % 10);
  }
  if (device.memory_bytes < needs.reserved_bytes) {
    return fmt::format("has {} bytes, too few to reserve {}", device.memory_bytes,
                       needs.reserved_bytes);
  }
  return device.is_lost ? "is lost" : "";
}

/// `errc::unavailable` where a device that fits may come back.
error nothing_fits(std::string_view type, const grain_needs& needs,
                   const std::vector<node_info>& members) {
  std::vector<std::string> reasons;
  bool may_pass = false;
  for (const auto& member : members) {
    if (!has_type(member, type, members)) {
      continue;
    }
    for (const auto& device : member.devices) {
      const auto unmet = unmet_need(device, needs);
      may_pass |= unmet.empty();
      reasons.push_back(fmt::format("{} at {} {}", device.name, device.node,
                                    unmet.empty() ? "is stopping" : unmet));
    }
    for (const auto& problem : member.problems) {
      may_pass = true;
      reasons.insert(reasons.begin(), member.address + " reports that " + problem);
    }
  }
  if (reasons.size() > max_reasons) {
    reasons[max_reasons] = fmt::format("and {} more", reasons.size() - max_reasons);
    reasons.resize(max_reasons + 1);
  }
  return {may_pass ? errc::unavailable : errc::no_device,
          fmt::format("no device fits the grain type {}: {}", type,
                      reasons.empty() ? "its nodes have none"
                                      : fmt::to_string(fmt::join(reasons, "; "))),
          {}};
}

result<std::size_t> ask_policy(const placement_policy& policy, std::string_view name,
                               std::span<const placement_candidate> candidates) {
  const auto blame = [&](errc code, const std::string& what) {
    return fail(code, fmt::format("the placement policy of {} {}", messages::type_in(name), what));
  };
  try {
    auto chosen = policy(messages::key_in(name), candidates);
    if (chosen && *chosen >= candidates.size()) {
      return blame(errc::out_of_range,
                   fmt::format("chose index {} of {} candidates", *chosen, candidates.size()));
    }
    return chosen;
  } catch (const std::exception& thrown) {
    return blame(errc::threw, std::string("threw: ") + thrown.what());
  } catch (...) {
    return blame(errc::threw, "threw");
  }
}

} // namespace

std::uint64_t method_id(std::string_view type, std::string_view method) {
  return affinity(method, affinity(type, 0));
}

bool meets(const device_info& device, const grain_needs& needs) {
  return unmet_need(device, needs).empty();
}

bool has_type(const node_info& member, std::string_view type,
              const std::vector<node_info>& members) {
  // Only these nodes have a folder for large buffers.
  if (type == messages::shared_data::type || messages::swarm::is_swarm_type(type)) {
    return member.grain_types.size() > 1;
  }
  if (type != messages::topic::type) {
    return std::ranges::count(member.grain_types, type) > 0;
  }
  // A first node that stops waits only for the saves of nodes with types beyond the built-in one.
  return member.grain_types.size() > 1 || member.holds_store ||
         std::ranges::none_of(members, &node_info::holds_store);
}

bool placer::wants_loads(std::chrono::steady_clock::time_point now) {
  if (now < loads_due_) {
    return false;
  }
  if (now > loads_due_ + load_interval) { // They have published all that they were given.
    given_.clear();
  }
  loads_due_ = now + load_interval;
  return true;
}

void placer::set_loads(std::vector<node_load> published) {
  auto reckoned = std::exchange(loads_, {});
  for (auto& node : published) {
    loads_[node.incarnation] = std::move(node.devices);
  }
  for (const auto incarnation : std::exchange(given_, {})) {
    for (std::uint32_t index = 0; const auto& before : reckoned[incarnation]) {
      auto& load = load_of({incarnation, index++});
      load.grains = std::max(load.grains, before.grains);
      load.reserved_bytes = std::max(load.reserved_bytes, before.reserved_bytes);
    }
  }
}

device_load& placer::load_of(messages::device_place where) {
  auto& devices = loads_[where.incarnation];
  devices.resize(std::max<std::size_t>(devices.size(), where.index + 1));
  return devices[where.index];
}

result<messages::grain_location> placer::place(const messages::locate_grain& wanted,
                                               const grain_needs& needs,
                                               const placement_policy& policy,
                                               const std::vector<node_info>& members,
                                               const node_load& own) {
  const auto type = messages::type_in(wanted.name);
  loads_[own.incarnation] = own.devices;
  std::vector<placement_candidate> candidates;
  std::vector<messages::device_place> places;
  for (const auto& member : members) {
    if (member.is_draining || !has_type(member, type, members)) {
      continue;
    }
    for (std::uint32_t index = 0; index < member.devices.size(); ++index) {
      const auto& device = member.devices[index];
      if (!unmet_need(device, needs).empty()) {
        continue;
      }
      const auto& load =
          load_of(places.emplace_back(messages::device_place{member.incarnation, index}));
      candidates.push_back({device, member.incarnation == wanted.caller,
                            wanted.near && wanted.near->incarnation == member.incarnation,
                            std::ranges::count(load.warm_types, type) > 0,
                            load.reserved_bytes <= device.memory_bytes - needs.reserved_bytes,
                            load.grains, load.waiting_calls});
    }
  }
  if (candidates.empty()) {
    return fail(nothing_fits(type, needs, members));
  }
  return ask_policy(policy, wanted.name, candidates).map([&](std::size_t chosen) {
    const auto where = places[chosen];
    ++load_of(where).grains;
    load_of(where).reserved_bytes += needs.reserved_bytes;
    given_.insert(where.incarnation);
    return messages::grain_location{candidates[chosen].device.node, where.incarnation, where.index};
  });
}

result<messages::grain_location>
find_type(const std::string& name, const std::vector<node_info>& members, bool type_is_known) {
  const auto type = messages::type_in(name);
  std::vector<node_info> able;
  std::set<std::string> present;
  for (const auto& member : members) {
    present.insert(member.grain_types.begin(), member.grain_types.end());
    if (!member.is_draining && has_type(member, type, members)) {
      able.push_back(member);
    }
  }
  if (!able.empty()) {
    const auto& chosen = home_of(name, able);
    return messages::grain_location{chosen.address, chosen.incarnation};
  }
  if (type_is_known) {
    return fail(errc::unavailable,
                fmt::format("no node that has the grain type {} is running", type));
  }
  return fail(errc::unknown_type, fmt::format("no node has the grain type '{}'; there are: {}",
                                              type, fmt::join(present, ", ")));
}

} // namespace gpubridge::net
