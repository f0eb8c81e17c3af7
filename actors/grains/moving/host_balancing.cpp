// How the host tells others what its devices bear, and carries out the rounds of its rebalancers.

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "actors/grains/host.hpp"
#include "messages/swarm_names.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;

/// After a move, or an attempt at one, the rebalancer leaves a grain alone for this long.
constexpr auto rest_after_move = 1min;

device_burden burden_of(const device_info& device, const net::device_load& load) {
  return {{load.busy_ms / 1000.0, load.held_bytes}, device.memory_bytes};
}

/// Any other policy says where its grains belong, and a cache would lose its contents.
bool is_rebalanced(const grain_type& type) {
  if (type.name == messages::swarm::partition_type) {
    return true;
  }
  return type.options.placement.target_type() == placement::best().target_type() &&
         type.options.workers == 0 && type.options.saving != saving::never &&
         !messages::is_library_type(type.name);
}

/// A device of another node.
struct taker {
  messages::grain_location place;
  /// By the index of each of this node's types.
  std::vector<bool> takes;
};

/// A grain never moves to a release that lacks one of its methods.
bool takes_type(const grain_type& type, const device_info& device, const net::device_load& load,
                const net::node_load& node) {
  const auto& needs = type.options.needs;
  return is_rebalanced(type) && net::meets(device, needs) &&
         load.reserved_bytes <= device.memory_bytes - needs.reserved_bytes &&
         std::ranges::all_of(type.behaviour.methods, [&](const detail::grain_method& method) {
           return messages::is_library_type(type.name) ||
                  std::ranges::binary_search(node.methods, net::method_id(type.name, method.name));
         });
}

} // namespace

void grain_host::start_publishing() {
  if (!std::exchange(is_publishing_, true)) {
    net::start_timer(net::placer::load_interval / 4, self_.callback(&grain_host::publish_load));
  }
}

void grain_host::publish_changed_load() {
  auto load = residents_.load();
  load.methods = own_methods_;
  if (load != published_ && term_) {
    node_.directory.publish_load(load, term_->id());
    published_ = std::move(load);
  }
}

void grain_host::publish_load() {
  publish_changed_load();
  const auto is_busy = [](const net::device_load& device) { return device.busy_ms != 0; };
  is_publishing_ = !records_.empty() || std::ranges::any_of(published_.devices, is_busy);
  if (is_publishing_) {
    net::start_timer(net::placer::load_interval, self_.callback(&grain_host::publish_load));
  }
  const auto window = os::now().time_since_epoch() / load_meter::window;
  if (std::exchange(balanced_window_, window) != window && has_store() && !departure_ &&
      node_.store == store_phase::open) {
    begin_round();
  }
}

void grain_host::begin_round() {
  bool may_give = false;
  for (std::size_t index = 0; index < published_.devices.size(); ++index) {
    if (rebalancer::may_be_overburdened(
            burden_of(view_.self().devices[index], published_.devices[index]))) {
      may_give = true;
    } else {
      rebalancers_[index].note_balance();
    }
  }
  if (may_give && view_.members().size() > 1 && std::ranges::any_of(types_, is_rebalanced)) {
    // The others publish the same window within that time, if their clocks agree with this one.
    net::start_timer(net::placer::load_interval, self_.callback(&grain_host::read_loads));
  }
}

void grain_host::read_loads() {
  node_.directory.read_loads(self_.callback(&grain_host::on_loads_read));
}

void grain_host::on_loads_read(const result<net::grain_listing>& found) {
  if (!found || departure_ || !has_store()) {
    return;
  }
  const auto own = residents_.load();
  for (std::uint32_t device = 0; device < own.devices.size(); ++device) {
    rebalance(device, burden_of(view_.self().devices[device], own.devices[device]), found->loads);
  }
}

std::vector<std::pair<const residence*, burden>> grain_host::movable_on(std::uint32_t device,
                                                                        double load) const {
  const auto now = os::now();
  std::vector<std::pair<const residence*, burden>> movable;
  double usual_total = 0;
  for (const auto& [name, known] : records_) {
    if (!known.grain || known.grain->device != device) {
      continue;
    }
    const auto& members = known.grain->members;
    double usual = 0;
    for (const auto& member : members) {
      usual += member->meter().usual_load(now);
    }
    usual_total += usual;
    if (!known.move && !known.is_pinned && known.settled_at < now - rest_after_move &&
        members.front()->is_movable()) {
      movable.emplace_back(known.grain.get(), burden{usual, members.front()->held_bytes()});
    }
  }
  // The present load is put down to the grains by what each usually takes.
  for (auto& [grain, each] : movable) {
    each.load *= usual_total > 0 ? load / usual_total : 0;
  }
  return movable;
}

void grain_host::rebalance(std::uint32_t device, const device_burden& own,
                           const std::vector<net::node_load>& loads) {
  const bool is_cpu = view_.self().devices[device].target.is_cpu();
  std::vector<taker> takers;
  std::vector<device_burden> others;
  const auto members = view_.members();
  for (const auto& member : members) {
    const auto node = std::ranges::find(loads, member.incarnation, &net::node_load::incarnation);
    if (node == loads.end() || member.is_draining ||
        member.incarnation == view_.self().incarnation) {
      continue;
    }
    for (std::uint32_t index = 0; index < std::min(member.devices.size(), node->devices.size());
         ++index) {
      const auto& info = member.devices[index];
      taker next{{member.address, member.incarnation, index}, {}};
      for (const auto& type : types_) {
        next.takes.push_back(info.target.is_cpu() == is_cpu &&
                             net::has_type(member, type.name, members) &&
                             takes_type(type, info, node->devices[index], *node));
      }
      if (std::ranges::count(next.takes, true) != 0) {
        takers.push_back(std::move(next));
        others.push_back(burden_of(info, node->devices[index]));
      }
    }
  }
  os::log_debug(fmt::format(
      "the grains' load is {:.3f} on device {} of {}, and {:.3f} on the others", own.borne.load,
      device, node_.address,
      fmt::join(others | std::views::transform([](const auto& each) { return each.borne.load; }),
                ", ")));
  if (!rebalancers_[device].has_gap(own, others)) {
    rebalancers_[device].note_balance();
    return;
  }

  const auto movable = movable_on(device, own.borne.load);
  std::vector<burden> grains(movable.size());
  std::ranges::transform(movable, grains.begin(), [](const auto& each) { return each.second; });
  const auto may_move = [&](rebalancer::move each) -> bool {
    return takers[each.device].takes[&movable[each.grain].first->type - types_.data()];
  };
  const auto chosen = rebalancers_[device].choose(own, others, grains, may_move);
  if (!chosen.empty()) {
    os::log_info(fmt::format("{} gives {} grains to other nodes, to even out the load",
                             node_.address, chosen.size()));
  }
  for (const auto [grain, to] : chosen) {
    begin_move(movable[grain].first->members.front()->name(), {takers[to].place, false}, false);
  }
}

} // namespace gpubridge::actors
