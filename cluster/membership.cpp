#include "cluster/membership.hpp"

#include <algorithm>

#include "cluster/runtime/timers.hpp"
#include "cluster/store/keys.hpp"
#include "cluster/store/values.hpp"
#include "messages/codec.hpp"
#include "os/log.hpp"

namespace gpubridge::net {

namespace {

constexpr std::chrono::milliseconds retry_interval{250};

/// No lease removes these notes, so nodes share a few keys.
std::string drain_key_of(std::uint64_t incarnation) {
  constexpr std::uint64_t drain_keys = 256;
  return keys::drained + std::to_string(incarnation % drain_keys);
}

} // namespace

membership::membership(actor_ref<membership> self, peers& view, store& shared,
                       std::uint64_t source_limit_bytes)
    : self_(std::move(self)), view_(view), store_(shared), own_(view.self()),
      source_limit_bytes_(source_limit_bytes) {}

void membership::use_lease(messages::lease_id lease) {
  lease_ = lease;
  if (has_joined_) {
    announce();
  }
}

void membership::join(store::handler<void> done) {
  on_joined_ = std::move(done);
  announce();
}

void membership::amend(const std::function<void(node_info&)>& change) {
  const bool was_draining = own_.is_draining;
  change(own_);
  if (own_.is_draining && !was_draining && has_joined_ && !own_.holds_store) {
    store_.run({.changes = {{drain_key_of(own_.incarnation), std::to_string(own_.incarnation)}}},
               [](const result<messages::store_view>&) {});
  }
  publish(view_.members());
  if (has_joined_) {
    announce();
  }
}

void membership::on_list(session_id session, const std::shared_ptr<link>& subscriber,
                         const responder& respond) {
  subscribers_[session] = subscriber;
  if (watched_ != 0) {
    // Asking again means that whoever saw a node start finds it in the list, on any node.
    store_.run({.prefixes = {keys::members}}, self_.callback(&membership::on_listed, respond));
  } else {
    respond(current_list());
  }
}

void membership::on_listed(const responder& respond, const result<messages::store_view>& view) {
  if (view) {
    adopt(*view);
  }
  respond(current_list());
}

void membership::announce() {
  messages::transaction entry{
      .changes = {{keys::members + own_.address, to_stored(own_), lease_, true}},
      .prefixes = {keys::members}};
  store_.run(std::move(entry), self_.callback(&membership::on_announced));
}

void membership::on_announced(const result<messages::store_view>& view) {
  if (view) {
    adopt(*view);
  } else {
    is_listed_ = false;
  }
  if (const auto done = std::exchange(on_joined_, nullptr)) {
    has_joined_ = view.has_value();
    if (has_joined_) {
      on_watched(view);
    }
    done(view.map([](const auto&) {}));
  }
  if (has_joined_ && !is_listed_ && !std::exchange(is_announcement_scheduled_, true)) {
    start_timer(retry_interval, self_.callback(&membership::on_announcement_due));
  }
}

void membership::on_announcement_due() {
  is_announcement_scheduled_ = false;
  if (!is_listed_) {
    announce();
  }
}

void membership::watch() {
  store_.watch({keys::members, watched_}, self_.callback(&membership::on_watched));
}

void membership::on_watched(const result<messages::store_view>& view) {
  if (!view) {
    watched_ = 0;
    seen_ = 0;
    auto members = view_.members();
    std::erase_if(members, [](const node_info& member) { return member.holds_store; });
    publish(std::move(members));
    start_timer(retry_interval, self_.callback(&membership::watch));
    return;
  }
  watched_ = view->at;
  adopt(*view);
  watch();
  // Not at once, or two nodes that were given one address would replace each other without pause.
  if (!is_listed_ && !std::exchange(is_announcement_scheduled_, true)) {
    start_timer(retry_interval, self_.callback(&membership::on_announcement_due));
  }
}

void membership::adopt(messages::store_view view) {
  if (view.at < seen_) {
    return;
  }
  const bool is_after_break = std::exchange(seen_, view.at) == 0;
  std::ranges::sort(view.entries, {},
                    [](const auto& entry) { return std::tie(entry.created, entry.key); });
  std::vector<node_info> members;
  for (const auto& entry : view.entries) {
    if (auto member = from_stored<node_info>(entry.value)) {
      members.push_back(std::move(*member));
    }
  }
  const bool was_listed = std::exchange(is_listed_, std::ranges::count(members, own_) > 0);
  // Otherwise this node has been out of touch, and may have missed the others' drains.
  if (was_listed && is_listed_ && !is_after_break && !own_.is_draining) {
    for (const auto& member : view_.members()) {
      if (!member.is_draining && !member.holds_store &&
          std::ranges::count(members, member.incarnation, &node_info::incarnation) == 0) {
        start_timer(retry_interval, self_.callback(&membership::log_if_lost, member));
      }
    }
  }
  publish(std::move(members));
}

void membership::log_if_lost(const node_info& gone) {
  store_.run(
      {.reads = {drain_key_of(gone.incarnation)}},
      [address = gone.address,
       note = std::to_string(gone.incarnation)](const result<messages::store_view>& view) {
        if (view && (view->entries.empty() || view->entries.front().value != note)) {
          os::log_warning(
              address +
              " has left the cluster without a drain; it was killed, has frozen or is cut off");
        }
      });
}

void membership::publish(std::vector<node_info> members) {
  if (const auto listed = std::ranges::find(members, own_.address, &node_info::address);
      listed != members.end()) {
    *listed = own_;
  } else {
    members.push_back(own_);
  }
  const auto before = view_.members();
  if (members == before) {
    return;
  }
  for (const auto& member : before) {
    if (std::ranges::count(members, member.incarnation, &node_info::incarnation) == 0) {
      os::log_info(member.address + " left the cluster");
    }
  }
  view_.set_members(std::move(members));
  const auto list = current_list();
  for (const auto& [session, subscriber] : subscribers_) {
    subscriber->send(list, urgency::batched);
  }
}

messages::member_list membership::current_list() const {
  return {view_.members(), own_.incarnation, source_limit_bytes_};
}

} // namespace gpubridge::net
