#include "actors/transfer/routes.hpp"

#include <algorithm>
#include <list>

#include <fmt/core.h>

#include "actors/transfer/direct/direct_exchange.hpp"
#include "actors/transfer/exchange.hpp"
#include "actors/transfer/nccl/nccl_exchange.hpp"
#include "gpu/scheduling/path_log.hpp"

namespace gpubridge::actors {

namespace {

using messages::exchange_kind;
using messages::fast_path;

constexpr std::size_t max_legs_at_once = 16;

/// Which ways an exchange and its legs took, for its trace.
using shared_story = std::shared_ptr<std::string>;

/// The step of a fast path declines by an error that is not its member's, before it has written.
class routed_exchange final : public lasting_step {
public:
  routed_exchange(exchange_end end, fast_routes& routes, shared_story story)
      : end_(std::move(end)), routes_(routes), story_(std::move(story)) {
    if (end_.part->nccl_group != 0 && routes.nccl) {
      path_ = fast_path::nccl;
      step_ = start_nccl_exchange(end_, routes.device, *routes.nccl);
    } else {
      go_without_nccl();
    }
  }

  eventually<void> advance() override {
    auto outcome = step_->advance();
    for (; outcome && !*outcome && !end_.member.failure(); outcome = step_->advance()) {
      routes_.device.paths()->note_fallback(*path_, outcome->error().message);
      tell(fmt::format("not by {}, as {}", name_of(*path_), outcome->error().message));
      path_ == fast_path::nccl ? go_without_nccl() : go_through_host();
    }
    if (outcome && *outcome && path_) {
      routes_.device.paths()->note_use(*path_);
      tell(fmt::format("by {}", name_of(*path_)));
    }
    return outcome;
  }

  std::optional<messages::trace_span> describe() const override {
    auto span = end_.describe();
    if (span) {
      span->detail = *story_;
    }
    return span;
  }

private:
  static const char* name_of(fast_path path) {
    return messages::fast_path_names.at(static_cast<std::size_t>(path));
  }

  void tell(const std::string& what) {
    if (story_->find(what) == std::string::npos) {
      *story_ += (story_->empty() ? "" : "; ") + what;
    }
  }

  void go_without_nccl();

  void go_through_host() {
    path_.reset();
    step_ = std::make_unique<exchange>(end_);
  }

  const exchange_end end_;
  fast_routes& routes_;
  const shared_story story_;
  std::optional<fast_path> path_;
  std::unique_ptr<lasting_step> step_;
};

/// Each leg finds its own way, so that none waits for the peer of a later one.
class legs_apart final : public lasting_step {
public:
  legs_apart(exchange_end end, fast_routes& routes, shared_story story)
      : end_(std::move(end)), routes_(routes), story_(std::move(story)) {
    if (end_.part->kind != exchange_kind::send) {
      auto meeting = *end_.part;
      meeting.legs.clear();
      meeting.ranges.clear();
      running_.push_back(std::make_unique<exchange>(end_with(std::move(meeting), {})));
    }
  }

  eventually<void> advance() override {
    for (auto next = running_.begin();;) {
      if (next == running_.end()) {
        if (running_.size() == max_legs_at_once || next_leg_ == end_.part->legs.size()) {
          return running_.empty() ? eventually<void>(std::in_place) : std::nullopt;
        }
        next = running_.insert(next, start_leg(next_leg_++));
      }
      auto outcome = (*next)->advance();
      if (outcome && !*outcome) {
        return outcome;
      }
      next = outcome ? running_.erase(next) : std::next(next);
    }
  }

  std::optional<messages::trace_span> describe() const override { return end_.describe(); }

private:
  exchange_end end_with(messages::exchange_part part,
                        std::vector<std::shared_ptr<gpu::memory>> memory) const {
    auto end = end_;
    end.part = std::make_shared<const messages::exchange_part>(std::move(part));
    end.memory = std::move(memory);
    return end;
  }

  std::unique_ptr<lasting_step> start_leg(std::size_t index) const {
    const auto& whole = *end_.part;
    const auto& leg = whole.legs[index];
    messages::exchange_part part{.members = whole.members,
                                 .rank = whole.rank,
                                 .ordinal = leg.ordinal,
                                 .legs = {leg},
                                 .ranges = {whole.ranges[index]}};
    const auto peer =
        std::ranges::lower_bound(whole.peers, leg.peer, {}, &messages::exchange_peer::rank);
    part.peers.assign(peer, peer == whole.peers.end() ? peer : std::next(peer));
    return std::make_unique<routed_exchange>(end_with(std::move(part), {end_.memory[index]}),
                                             routes_, story_);
  }

  const exchange_end end_;
  fast_routes& routes_;
  const shared_story story_;
  std::list<std::unique_ptr<lasting_step>> running_;
  std::size_t next_leg_ = 0;
};

bool may_go_direct(const messages::exchange_part& part) {
  return part.may_go_direct ||
         std::ranges::any_of(part.legs, &messages::exchange_leg::may_go_direct);
}

void routed_exchange::go_without_nccl() {
  const auto& part = *end_.part;
  if (!may_go_direct(part)) {
    go_through_host();
  } else if (!part.legs.empty() && (part.legs.size() > 1 || part.kind != exchange_kind::send)) {
    path_.reset();
    step_ = std::make_unique<legs_apart>(end_, routes_, story_);
  } else {
    const auto is_here = [&](const auto& peer) { return peer.where.incarnation == routes_.node; };
    path_ = std::ranges::all_of(part.peers, is_here) ? fast_path::peer_copies : fast_path::cuda_ipc;
    step_ = std::make_unique<direct_exchange>(end_, routes_.direct);
  }
}

} // namespace

std::unique_ptr<lasting_step> start_exchange(exchange_end end, fast_routes* routes) {
  end.member.begin();
  if (routes == nullptr || (end.part->nccl_group == 0 && !may_go_direct(*end.part))) {
    return std::make_unique<exchange>(std::move(end));
  }
  return std::make_unique<routed_exchange>(std::move(end), *routes,
                                           std::make_shared<std::string>());
}

} // namespace gpubridge::actors
