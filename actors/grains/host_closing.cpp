// What a node's grains do while the first node stops, as node/store_closing.hpp explains.

#include <algorithm>

#include "actors/grains/host.hpp"
#include "client/hosting/hosting.hpp"
#include "cluster/store/keys.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::chrono::milliseconds watch_retry_interval{250};

} // namespace

void grain_host::watch_store(messages::revision after) {
  node_.directory.watch_closing(after, self_.callback(&grain_host::on_store_watched));
}

void grain_host::on_store_watched(const result<messages::store_view>& view) {
  if (!view) {
    node_.checkpoints->set_urgent(false);
    net::start_timer(watch_retry_interval,
                     self_.callback(&grain_host::watch_store, messages::revision{0}));
    return;
  }
  auto phase = store_phase::open;
  if (!view->entries.empty()) {
    phase = view->entries.front().value == net::keys::finishing ? store_phase::finishing
                                                                : store_phase::closing;
  }
  node_.checkpoints->set_urgent(phase != store_phase::open);
  if (node_.store.exchange(phase) != phase) {
    enter_phase();
  }
  watch_store(view->at);
}

void grain_host::enter_phase() {
  tell_own_client();
  for (const auto& grain : residents_.all()) {
    if (grain->type.options.workers != 0) {
      continue;
    }
    // A drain has closed some for good, and sealed the rest.
    grain->inbox->set_closed_to_outside(node_.store != store_phase::open || departure_);
    if (node_.store == store_phase::closing) {
      grain->members.front()->cut_turn_short({errc::unavailable,
                                              "the node that holds the cluster store is stopping",
                                              {},
                                              outcome::unknown});
    }
  }
  wake_all();
}

void grain_host::tell_own_client() const {
  const bool is_store_leaving = node_.store != store_phase::open;
  client::hosting::set_stopping(*own_client_, node_.is_draining || is_store_leaving,
                                is_store_leaving);
}

messages::grain_work grain_host::work_under_way() const {
  const auto all = residents_.all();
  const auto busy = std::ranges::count_if(all, [](const auto& grain) {
    return grain->type.options.workers == 0 &&
           (!grain->inbox->is_empty() || grain->members.front()->is_working());
  });
  return {busy + client::hosting::open_work(*own_client_),
          client::hosting::calls_begun(*own_client_)};
}

} // namespace gpubridge::actors
