#pragma once

#include <chrono>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <gpubridge/placement.hpp>

#include "messages/grains.hpp"

namespace gpubridge::net {

struct device_load {
  std::uint64_t grains = 0;
  std::uint64_t waiting_calls = 0;
  std::uint64_t reserved_bytes = 0;
  std::vector<std::string> warm_types{};
  /// The grains' load, in milliseconds a second, and their memory.
  std::uint32_t busy_ms = 0;
  std::uint64_t held_bytes = 0;

  friend bool operator==(const device_load&, const device_load&) = default;
};

struct node_load {
  std::uint64_t incarnation = 0;
  std::vector<device_load> devices{};
  /// The `method_id`s of its types, sorted.
  std::vector<std::uint64_t> methods{};

  friend bool operator==(const node_load&, const node_load&) = default;
};

/// Finds the device for a new activation. It knows the others' loads as they last published them,
/// and adds what it has placed on them since. For one thread at a time.
class placer {
public:
  /// How often loads are published and read.
  static constexpr std::chrono::seconds load_interval{1};

  /// True for one caller in each interval, who then gives `set_loads` what the store has.
  bool wants_loads(std::chrono::steady_clock::time_point now);
  void set_loads(std::vector<node_load> published);

  /// The answer has no ticket. `own` is the asking node's load, as it is now.
  result<messages::grain_location> place(const messages::locate_grain& wanted,
                                         const grain_needs& needs, const placement_policy& policy,
                                         const std::vector<node_info>& members,
                                         const node_load& own);

private:
  device_load& load_of(messages::device_place where);

  std::map<std::uint64_t, std::vector<device_load>> loads_;
  /// The nodes that have been given grains since `set_loads`.
  std::set<std::uint64_t> given_;
  std::chrono::steady_clock::time_point loads_due_;
};

std::uint64_t method_id(std::string_view type, std::string_view method);

bool meets(const device_info& device, const grain_needs& needs);

/// Whether `member`, which is one of `members`, runs grains of that type.
bool has_type(const node_info& member, std::string_view type,
              const std::vector<node_info>& members);

/// For a node that lacks the grain's type, and so its policy: a member that has it.
result<messages::grain_location>
find_type(const std::string& name, const std::vector<node_info>& members, bool type_is_known);

} // namespace gpubridge::net
