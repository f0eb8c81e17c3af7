#include "actors/transfer/exchange_table.hpp"

#include <algorithm>

#include "actors/transfer/routes.hpp"

namespace gpubridge::actors {

namespace {

/// 32 MiB.
constexpr std::size_t max_permits = 128;
constexpr std::size_t max_remembered_failures = 4096;

} // namespace

void exchange_member::finish() {
  table_.members_.erase({id_, rank_});
}

void exchange_member::fail(const error& cause) {
  if (failure_) {
    return;
  }
  failure_ = std::make_shared<const error>(cause);
  notes_.clear();
  given_permit_.reset();
  std::set<std::uint32_t> told;
  for (const auto& part : std::exchange(parts_, {})) {
    for (const auto& [rank, where] : part->peers) {
      if (told.insert(rank).second) {
        table_.links_.send(where, {.id = id_, .to = rank, .failure = failure_});
      }
    }
  }
  if (wake_) {
    wake_();
  }
  table_.remember_failure({id_, rank_});
}

bool exchange_member::can_reach(const messages::device_address& peer) {
  return table_.links_.is_open(peer);
}

void exchange_member::send(const messages::exchange_peer& to, messages::note_subject subject,
                           shared_bytes data) {
  table_.links_.send(to.where,
                     {.id = id_, .to = to.rank, .subject = subject, .data = std::move(data)});
}

std::optional<shared_bytes> exchange_member::take(const messages::note_subject& subject) {
  auto note = notes_.extract(subject);
  return note ? std::optional(std::move(note.mapped())) : std::nullopt;
}

std::shared_ptr<void> exchange_member::take_permit() {
  if (given_permit_) {
    return std::exchange(given_permit_, nullptr);
  }
  if (table_.permits_ < max_permits) {
    return table_.new_permit();
  }
  if (!std::exchange(is_in_line_, true)) {
    table_.line_.push_back(weak_from_this());
  }
  return nullptr;
}

bool exchange_member::depends_on(std::uint64_t node) const {
  const auto is_there = [node](const auto& peer) { return peer.where.incarnation == node; };
  return early_senders_.contains(node) ||
         (has_begun_ && std::ranges::any_of(parts_, [&](const auto& part) {
            return std::ranges::any_of(part->peers, is_there);
          }));
}

exchange_table::exchange_table(peer_links::wiring wiring, resumer resume,
                               std::shared_ptr<fast_routes> routes)
    : routes_(std::move(routes)), links_(std::move(wiring), std::move(resume),
                                         std::bind_front(&exchange_table::on_link_change, this)) {}

const std::shared_ptr<exchange_member>& exchange_table::member_at(member_key key) {
  auto& member = members_[key];
  if (!member) {
    member = std::make_shared<exchange_member>(*this, key.first, key.second);
  }
  return member;
}

result<std::shared_ptr<exchange_member>>
exchange_table::enrol(std::uint64_t id,
                      std::vector<std::shared_ptr<const messages::exchange_part>> parts,
                      std::function<void()> wake) {
  auto member = member_at({id, parts.front()->rank});
  if (member->wake_) {
    return fail(errc::protocol, "the exchange has that member already");
  }
  member->parts_ = std::move(parts);
  member->wake_ = std::move(wake);
  member->early_senders_.clear();
  if (const auto early = std::exchange(member->failure_, nullptr)) {
    member->fail(*early); // Its peers are known only now.
  }
  return member;
}

void exchange_table::deliver(std::uint64_t from_node, messages::exchange_note note) {
  const auto member = member_at({note.id, note.to});
  if (note.failure) {
    member->fail(*note.failure);
  } else if (!member->failure_) {
    member->notes_.insert_or_assign(note.subject, std::move(note.data));
    if (!member->wake_) {
      member->early_senders_.insert(from_node);
    } else if (member->has_begun_) {
      member->wake_();
    }
  }
}

void exchange_table::on_link_change(std::uint64_t node, const result<void>& state) {
  if (routes_ && !state) {
    routes_->direct.forget(node);
  }
  std::vector<std::shared_ptr<exchange_member>> concerned;
  for (const auto& [key, member] : members_) {
    if (member->depends_on(node)) {
      concerned.push_back(member);
    }
  }
  for (const auto& member : concerned) {
    if (!state) {
      auto cause = state.error();
      cause.work = outcome::unknown;
      member->fail(cause);
    } else if (member->wake_) {
      member->wake_();
    }
  }
}

void exchange_table::remember_failure(member_key key) {
  failed_.push_back(key);
  if (failed_.size() > max_remembered_failures) {
    members_.erase(failed_.front());
    failed_.pop_front();
  }
}

std::shared_ptr<void> exchange_table::new_permit() {
  ++permits_;
  return {this, [](exchange_table* table) { table->on_permit_dropped(); }};
}

void exchange_table::on_permit_dropped() {
  --permits_;
  for (; !line_.empty() && permits_ < max_permits; line_.pop_front()) {
    if (const auto next = line_.front().lock(); next && !next->failure_) {
      next->is_in_line_ = false;
      next->given_permit_ = new_permit();
      next->wake_();
    }
  }
}

} // namespace gpubridge::actors
