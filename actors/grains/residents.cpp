#include "actors/grains/residents.hpp"

#include <algorithm>

#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

std::vector<messages::method_statistics> times_of(const grain_type& type, const type_tally& tally) {
  std::vector<messages::method_statistics> found;
  const call_times none;
  for (const auto& method : type.behaviour.methods) {
    const auto& times = tally.times.empty() ? none : tally.times[found.size()];
    found.push_back({method.name, times.until_start.read(), times.until_answer.read()});
  }
  return found;
}

std::vector<messages::grain_usage> most_notable(const evictor::residences& grains) {
  using usage = std::pair<messages::grain_usage, const residence*>;
  const auto now = os::now();
  std::vector<usage> all;
  for (const auto& grain : grains) {
    messages::grain_usage sum{{}, grain->device};
    for (const auto& member : grain->members) {
      sum.load += member->meter().load(now);
      sum.calls_per_second += member->meter().calls_per_second(now);
      sum.held_bytes += member->held_bytes() > 1 ? member->held_bytes() : 0;
    }
    if (sum.load > 0 || sum.held_bytes > 0) {
      all.emplace_back(std::move(sum), grain.get());
    }
  }
  const auto busiest_end = std::ranges::next(all.begin(), messages::listed_grains, all.end());
  std::ranges::nth_element(all, busiest_end, std::greater(), [](const usage& each) {
    return std::pair(each.first.load, each.first.held_bytes);
  });
  const auto largest_end = std::ranges::next(busiest_end, messages::listed_grains, all.end());
  std::ranges::nth_element(busiest_end, largest_end, all.end(), std::greater(),
                           [](const usage& each) { return each.first.held_bytes; });
  std::vector<messages::grain_usage> found;
  for (auto& [sum, grain] : std::span(all.begin(), largest_end)) {
    found.emplace_back(std::move(sum)).name = grain->members.front()->name();
  }
  return found;
}

} // namespace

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
    const auto& home = device.home_device;
    own.devices.push_back(
        {device.grains, home.waiting_calls, device.reserved_bytes, home.warm_types(),
         static_cast<std::uint32_t>(1000 * home.time->total.load(os::now())), home.held_bytes});
  }
  return own;
}

void residents::count(const std::vector<grain_type>& types, messages::node_statistics& sheet) {
  for (auto next = sheet.devices.begin(); const auto& device : devices_) {
    next->grains = device.grains;
    next->grain_load = device.home_device.time->total.load(os::now());
    next->grain_bytes = device.home_device.held_bytes + device.home_device.shared->size_bytes();
    next++->waiting_calls = device.home_device.waiting_calls;
  }
  for (const auto& type : types) {
    const auto& [active, activations, moves, tally] = types_[&type];
    sheet.grains.push_back({type.name,
                            active,
                            activations,
                            tally.calls,
                            tally.failed_calls,
                            tally.saves,
                            tally.failed_saves,
                            0,
                            {},
                            moves,
                            {}});
    if (!messages::is_library_type(type.name)) {
      sheet.grains.back().methods = times_of(type, tally);
    }
  }
  const auto now = os::now();
  const auto grains = all();
  sheet.notable_grains = most_notable(grains);
  for (const auto& grain : grains) {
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
  while (kind.tally.times.size() < type.behaviour.methods.size()) {
    kind.tally.times.emplace_back();
  }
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
