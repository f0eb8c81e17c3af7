#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "actors/grains/evictor.hpp"

namespace gpubridge::actors {

/// What is on each of a node's devices. It belongs to the host's actor.
class residents {
public:
  residents(grain_services& node, call_router& tickets, std::uint64_t incarnation)
      : node_(node), tickets_(tickets), incarnation_(incarnation) {}

  /// In the order of the node's devices.
  void add_device(grain_device& home_device, evictor::poster post);
  std::size_t device_count() const { return devices_.size(); }
  const grain_device& home_device(std::uint32_t device) const {
    return devices_[device].home_device;
  }

  net::node_load load() const;
  /// Fills in what concerns grains, with an entry for each of `types`.
  void count(const std::vector<grain_type>& types, messages::node_statistics& sheet);
  void make_room(std::uint32_t device, shortage need, std::function<void(bool)> done);

  /// Counts a grain that is about to move in. If its reservation does not fit, it gives the bytes
  /// that lack instead.
  std::uint64_t book(const grain_type& type, std::uint32_t device);
  void cancel_booking(const grain_type& type, std::uint32_t device);

  /// Takes up a booking. `term` is null for stateless workers.
  std::shared_ptr<const residence> move_in(const grain_type& type, std::uint32_t device,
                                           const std::string& name,
                                           const std::shared_ptr<const net::lease_term>& term,
                                           net::grain_listing acquired);
  void move_out(const residence& grain);
  void count_move(const grain_type& type) { ++types_[&type].moves; }

  evictor::residences all() const { return tickets_.all(); }
  /// Of bookings too.
  bool is_empty() const;

private:
  struct device_entry {
    grain_device& home_device;
    evictor room;
    std::uint64_t grains = 0;
    std::uint64_t reserved_bytes = 0;
  };

  struct type_entry {
    std::uint64_t active = 0;
    std::uint64_t activations = 0;
    std::uint64_t moves = 0;
    type_tally tally;
  };

  grain_services& node_;
  call_router& tickets_;
  const std::uint64_t incarnation_;
  std::deque<device_entry> devices_;
  std::map<const grain_type*, type_entry> types_;
  std::uint64_t last_entry_ = 0;
};

} // namespace gpubridge::actors
