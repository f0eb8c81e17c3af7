// What the host does while its own node drains, as departure.hpp explains.

#include <algorithm>

#include "actors/grains/host.hpp"
#include "client/hosting/hosting.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::chrono::milliseconds departure_poll_interval{10};

} // namespace

void grain_host::leave(bool saves, std::function<void(result<void>)> done) {
  on_left_ = std::move(done);
  node_.is_draining = true;
  tell_own_client();
  node_.checkpoints->stop();
  std::vector<bool> can_move;
  can_move.reserve(types_.size());
  for (const auto& type : types_) {
    can_move.push_back(is_hosted_elsewhere(type, true));
  }
  evictor::residences moving;
  for (auto& grain : residents_.all()) {
    if (can_move[&grain->type - types_.data()]) {
      moving.push_back(std::move(grain));
    } else {
      grain->inbox->set_closed_to_outside(true);
    }
  }
  departure_.emplace(saves).begin_wave(std::move(moving));
  watch_departure();
}

bool grain_host::is_hosted_elsewhere(const grain_type& type, bool must_serve) const {
  const auto members = view_.members();
  return std::ranges::any_of(members, [&](const node_info& member) {
    return member.incarnation != view_.self().incarnation && !(must_serve && member.is_draining) &&
           net::has_type(member, type.name, members);
  });
}

void grain_host::watch_departure() {
  check_departure();
  if (!on_left_) {
    return;
  }
  const auto is_quiet = [this] { return client::hosting::open_work(*own_client_) == 0; };
  if (!departure_->is_in_wave() && is_quiet()) {
    if (auto held = residents_.all(); !held.empty() && departure::are_at_rest(held) && is_quiet()) {
      departure_->begin_wave(std::move(held));
    }
  }
  net::start_timer(departure_poll_interval, self_.callback(&grain_host::watch_departure));
}

void grain_host::on_stall() {
  departure_->widen();
  // The caller may be a grain of another node, for which this node's grains are waiting.
  for (const auto& [name, known] : records_) {
    if (known.grain && known.is_wanted(call_source::outside) && !known.grain->inbox->is_sealed() &&
        is_hosted_elsewhere(known.grain->type, false)) {
      departure_->stop(*known.grain);
    }
  }
}

void grain_host::hurry() {
  departure_->hurry(residents_.all());
}

void grain_host::give_up() {
  const auto left = residents_.all();
  for (const auto& grain : left) {
    for (const auto& member : grain->members) {
      member->abort({errc::node_lost, "the grain's node has stopped", {}, outcome::unknown});
    }
  }
  if (const auto done = std::exchange(on_left_, nullptr)) {
    auto lost = client::hosting::take_losses(*own_client_);
    if (lost.count == 0) {
      lost.first = "still under way after the limit drain_time";
    }
    lost.count += client::hosting::open_work(*own_client_);
    done(departure_->verdict(left.size(), lost).map_error([&](error cause) {
      const auto first = std::ranges::find_if(
          records_, [](const auto& named) { return named.second.grain != nullptr; });
      cause.message += first != records_.end() ? "; one of them is " + first->first : "";
      cause.message += term_ && term_->holds() ? "" : "; the node cannot reach the cluster store";
      return cause;
    }));
  }
}

void grain_host::check_departure() {
  // Requests for other nodes' grains never cease, and need not be waited for.
  if (on_left_ && residents_.is_empty() && releasing_ == 0 &&
      client::hosting::open_work(*own_client_) == 0) {
    std::exchange(on_left_,
                  nullptr)(departure_->verdict(0, client::hosting::take_losses(*own_client_)));
  }
}

} // namespace gpubridge::actors
