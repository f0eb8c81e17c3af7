#include "actors/device/share_table.hpp"

#include "os/log.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_entries = 262'144;
/// An offer leaves before its claim can, so only a slow connection makes it later at all.
constexpr auto offer_patience = std::chrono::seconds(3);

tl::unexpected<error> not_on_offer() {
  return fail(errc::stale_handle,
              "the shared buffer has been adopted already, or its deadline has passed");
}

tl::unexpected<error> table_full() {
  return fail(errc::overloaded, "the device is at its limit of " + std::to_string(max_entries) +
                                    " buffers that are shared and not adopted");
}

} // namespace

share_table::~share_table() {
  for (const auto& [token, share] : entries_) {
    net::cancel_timer(share.timer);
  }
}

void share_table::offer(messages::share_token token, std::chrono::milliseconds keep_for) {
  if (auto* share = entry_for(token)) {
    share->offered = true;
    await_other_side(token, *share, keep_for);
  } else {
    os::log_warning(table_full().value().message);
  }
}

void share_table::settle(messages::share_token token, result<shared_memory> memory) {
  if (const auto found = entries_.find(token); found != entries_.end()) {
    found->second.memory = std::move(memory);
    hand_over_if_complete(token, found->second);
  }
}

void share_table::claim(messages::share_token token, gpu::callback<shared_memory> taker) {
  auto* share = entry_for(token);
  if (share == nullptr || share->taker) {
    taker(share == nullptr ? table_full() : not_on_offer());
    return;
  }
  share->taker = std::move(taker);
  await_other_side(token, *share, offer_patience);
  hand_over_if_complete(token, *share);
}

share_table::entry* share_table::entry_for(messages::share_token token) {
  return entries_.size() < max_entries || entries_.contains(token) ? &entries_[token] : nullptr;
}

void share_table::await_other_side(messages::share_token token, entry& share,
                                   std::chrono::milliseconds patience) {
  net::cancel_timer(std::exchange(share.timer, 0));
  if (share.offered && share.taker) {
    return;
  }
  share.timer = after_(patience, [this, token] {
    const auto found = entries_.find(token);
    if (found == entries_.end() || found->second.timer == 0) {
      return;
    }
    if (const auto taker = std::move(entries_.extract(found).mapped().taker)) {
      taker(not_on_offer());
    }
  });
}

void share_table::hand_over_if_complete(messages::share_token token, entry& share) {
  if (share.memory && share.taker) {
    net::cancel_timer(share.timer);
    auto complete = std::move(entries_.extract(token).mapped());
    complete.taker(std::move(*complete.memory));
  }
}

} // namespace gpubridge::actors
