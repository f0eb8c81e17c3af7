#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "actors/device/eviction_hook.hpp"
#include "actors/grains/call_router.hpp"

namespace gpubridge::actors {

/// Makes room on one device, by deactivating the grains that were called longest ago. It belongs to
/// the host's actor.
class evictor {
public:
  using residences = std::vector<std::shared_ptr<const residence>>;
  /// Has the host's actor run a task.
  using poster = std::function<void(std::function<void()>)>;

  /// `list` gives all that are on the device.
  evictor(std::function<residences()> list, poster post)
      : list_(std::move(list)), post_(std::move(post)) {}

  /// As an `eviction_hook`.
  void make_room(shortage need, std::function<void(bool)> done);

private:
  struct candidate {
    activation::time_point idle_since;
    std::weak_ptr<activation> grain;
    std::uint64_t reserved_bytes = 0;
  };

  std::vector<std::shared_ptr<activation>> choose(shortage need);
  void rank();
  void end_round(std::uint64_t round);

  std::function<residences()> list_;
  poster post_;
  /// The coldest last. Sorting all grains at each allocation would cost more than the eviction.
  std::vector<candidate> ranking_;
  /// Those who wait for the round that is under way.
  std::vector<std::function<void(bool)>> waiting_;
  std::uint64_t round_ = 0;
  net::timer_id deadline_ = 0;
};

} // namespace gpubridge::actors
