#include "actors/grains/residents.hpp"

#include <algorithm>

#include "os/clock.hpp"

namespace gpubridge::actors {

void residents::add_device(grain_device& home_device, evictor::poster post) {
  auto list = [this, index = devices_.size()] {
    auto found = all();
    std::erase_if(found, [index](const auto& grain) { return grain->device != index; });
    return found;
  };
  devices_.push_back({home_device, evictor(std::move(list), std::move(post))});
}

net::node_load residents::load() const {
  net::node_load own{incarnation_};
  for (const auto& device : devices_) {
    own.devices.push_back({device.grains, device.home_device.waiting_calls, device.reserved_bytes,
                           device.home_device.warm_types()});
  }
  return own;
}

void residents::count(const std::vector<grain_type>& types, messages::node_statistics& sheet) {
  for (auto next = sheet.devices.begin(); const auto& device : devices_) {
    next->grains = device.grains;
    next++->waiting_calls = device.home_device.waiting_calls;
  }
  for (const auto& type : types) {
    const auto& [active, activations, tally] = types_[&type];
    sheet.grains.push_back({type.name, active, activations, tally.calls, tally.failed_calls,
                            tally.saves, tally.failed_saves});
  }
  const auto now = os::now();
  for (const auto& grain : all()) {
    const auto& first = *grain->members.front();
    auto since = first.unsaved_since();
    // The store's node waits for a call that is running too, since that may yet change something.
    if (node_.store == store_phase::closing && grain->type.options.workers == 0 &&
        first.is_working()) {
      since = std::min(since, now);
    }
    if (since <= now) {
      auto& counts = sheet.grains[&grain->type - types.data()];
      ++counts.unsaved;
      counts.oldest_unsaved =
          std::max<std::chrono::nanoseconds>(counts.oldest_unsaved, now - since);
    }
  }
}

void residents::make_room(std::uint32_t device, shortage need, std::function<void(bool)> done) {
  if (device < devices_.size()) {
    devices_[device].room.make_room(need, std::move(done));
  } else {
    done(false);
  }
}

std::uint64_t residents::book(const grain_type& type, std::uint32_t device) {
  auto& place = devices_[device];
  const auto wanted = type.options.needs.reserved_bytes;
  if (const auto left = place.home_device.handle.info().memory_bytes - place.reserved_bytes;
      wanted > left) {
    return wanted - left;
  }
  ++place.grains;
  place.reserved_bytes += wanted;
  return 0;
}

void residents::cancel_booking(const grain_type& type, std::uint32_t device) {
  --devices_[device].grains;
  devices_[device].reserved_bytes -= type.options.needs.reserved_bytes;
}

std::shared_ptr<const residence>
residents::move_in(const grain_type& type, std::uint32_t device, const std::string& name,
                   const std::shared_ptr<const net::lease_term>& term,
                   net::grain_listing acquired) {
  auto& where = devices_[device].home_device;
  auto& kind = types_[&type];
  ++kind.active;
  ++kind.activations;
  const auto inbox = std::make_shared<grain_inbox>(node_.limits.waiting_calls, where.waiting_calls);
  const auto entry = ++last_entry_;
  const auto grain =
      std::make_shared<residence>(residence{type, device, entry, incarnation_ + entry, inbox});
  while (grain->members.size() < std::max(type.options.workers, 1U)) {
    grain->members.push_back(std::make_shared<activation>(
        node_, activation::placing{type, where, kind.tally, inbox}, name,
        incarnation_ + ++last_entry_, term, std::exchange(acquired, {})));
    grain->members.back()->wake();
  }
  inbox->interleave_in(grain->members.front());
  tickets_.open(grain);
  return grain;
}

void residents::move_out(const residence& grain) {
  cancel_booking(grain.type, grain.device);
  --types_[&grain.type].active;
  tickets_.close(grain.entry);
}

bool residents::is_empty() const {
  return std::ranges::all_of(devices_,
                             [](const device_entry& device) { return device.grains == 0; });
}

} // namespace gpubridge::actors
