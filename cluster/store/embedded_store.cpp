#include "cluster/store/embedded_store.hpp"

#include <algorithm>
#include <set>

#include "cluster/runtime/timers.hpp"
#include "os/ids.hpp"

namespace gpubridge::net {

namespace {

using messages::lease_request;
using messages::lease_status;
using messages::store_view;

/// Leases run out by ticks, not by the clock, so that a pause of this process ends nobody's.
constexpr std::chrono::milliseconds tick_interval{250};
constexpr std::size_t max_idle_prefixes = 64;

struct lease_record {
  explicit lease_record(std::chrono::milliseconds span) : lifetime(span) { renew(); }

  /// One more tick for the rounding, and one since the first may come at once.
  void renew() { ticks_left = (lifetime / tick_interval) + 2; }
  bool has_ended() const { return ticks_left == 0; }

  std::chrono::milliseconds lifetime;
  std::int64_t ticks_left = 0;
};

struct watched_prefix {
  /// No key under it has changed after this.
  messages::revision changed = 0;
  std::multimap<session_id, store::handler<store_view>> watchers{};
};

} // namespace

/// All requests that gather during one wait for the disk share the next, and are answered after it.
class embedded_store::engine {
public:
  engine(actor_ref<engine> self, std::unique_ptr<store_tables> tables)
      : self_(std::move(self)), tables_(std::move(tables)) {
    for (const auto& [id, lifetime] : tables_->leases()) {
      leases_.emplace(id, lifetime);
    }
  }
  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;
  ~engine() { cancel_timer(ticker_); }

  void tick() {
    for (auto& [id, lease] : leases_) {
      if (lease.has_ended() || --lease.ticks_left == 0) {
        end_lease(id);
      }
    }
    ticker_ = start_timer(tick_interval, self_.callback(&engine::tick));
  }

  void run(session_id asker, const messages::transaction& wanted, handler<store_view> done) {
    for (const auto& change : wanted.changes) {
      if (change.lease != 0 && live_lease(change.lease) == nullptr) {
        done(lease_has_ended());
        return;
      }
      if (change.is_transient) {
        transient_writers_.insert(asker);
      }
    }
    answer_after_commit(tables_->run(wanted, asker), std::move(done));
  }

  void lease(session_id asker, const lease_request& wanted, handler<lease_status> done) {
    auto* const known = live_lease(wanted.id);
    if (wanted.wanted == lease_request::action::grant) {
      const auto id = static_cast<messages::lease_id>(os::random_number(1, INT64_MAX));
      const auto lifetime = std::max(wanted.lifetime, tick_interval);
      leases_.emplace(id, lifetime);
      tables_->add_lease(id, lifetime, asker);
      answer_after_commit(lease_status{id}, std::move(done));
    } else if (known == nullptr) {
      done(lease_status{});
    } else if (wanted.wanted == lease_request::action::renew) {
      known->renew();
      done(lease_status{wanted.id});
    } else {
      known->ticks_left = 0;
      end_lease(wanted.id);
      answer_after_commit(lease_status{}, std::move(done));
    }
  }

  void watch(session_id asker, const messages::watch_request& wanted, handler<store_view> done) {
    if (watched_.size() > max_idle_prefixes) {
      std::erase_if(watched_, [](const auto& entry) { return entry.second.watchers.empty(); });
    }
    auto& known =
        watched_.try_emplace(wanted.prefix, watched_prefix{tables_->revision()}).first->second;
    if (wanted.after >= known.changed && wanted.after <= tables_->revision()) {
      known.watchers.emplace(asker, std::move(done));
    } else {
      run(asker, {.prefixes = {wanted.prefix}}, std::move(done));
    }
  }

  void end_session(session_id asker) {
    for (auto& [prefix, known] : watched_) {
      known.watchers.erase(asker);
    }
    if (transient_writers_.erase(asker) != 0) {
      tables_->remove_transient_keys(asker);
      after_commit([](const result<void>&) {});
    }
  }

private:
  lease_record* live_lease(messages::lease_id id) {
    const auto found = leases_.find(id);
    return found == leases_.end() || found->second.has_ended() ? nullptr : &found->second;
  }

  /// Each tick tries again until the disk has it.
  void end_lease(messages::lease_id id) {
    tables_->remove_lease(id);
    after_commit([this, id](const result<void>& committed) {
      if (committed) {
        leases_.erase(id);
      }
    });
  }

  template <class T>
  void answer_after_commit(T value, handler<T> done) {
    after_commit(
        [value = std::move(value), done = std::move(done)](result<void> committed) mutable {
          done(std::move(committed).map([&] { return std::move(value); }));
        });
  }

  void after_commit(handler<void> then) {
    if (uncommitted_.empty()) {
      self_.tell(&engine::commit);
    }
    uncommitted_.push_back(std::move(then));
  }

  void commit() {
    const auto changed = tables_->commit();
    const auto outcome = changed.map([](const auto&) {});
    for (const auto& then : std::exchange(uncommitted_, {})) {
      then(outcome);
    }
    if (changed) {
      wake_watchers(*changed);
    }
  }

  void wake_watchers(const std::vector<std::string>& changed) {
    for (auto& entry : watched_) {
      if (std::ranges::none_of(changed,
                               [&](const auto& key) { return key.starts_with(entry.first); })) {
        continue;
      }
      entry.second.changed = tables_->revision();
      const auto view = tables_->run({.prefixes = {entry.first}}, 0);
      for (auto& [asker, done] : std::exchange(entry.second.watchers, {})) {
        answer_after_commit(view, std::move(done));
      }
    }
  }

  actor_ref<engine> self_;
  std::unique_ptr<store_tables> tables_;
  std::map<messages::lease_id, lease_record> leases_;
  std::map<std::string, watched_prefix> watched_;
  std::set<session_id> transient_writers_;
  std::vector<handler<void>> uncommitted_;
  timer_id ticker_ = 0;
};

embedded_store::embedded_store(std::shared_ptr<mailbox> inbox, std::unique_ptr<store_tables> tables)
    : engine_(std::make_unique<actor<engine>>(std::move(inbox), std::move(tables))) {
  engine_->ref().tell(&engine::tick);
}

embedded_store::~embedded_store() = default;

void embedded_store::serve(session_id asker, messages::transaction wanted,
                           handler<store_view> done) {
  engine_->ref().tell(&engine::run, asker, std::move(wanted), std::move(done));
}

void embedded_store::serve(session_id asker, lease_request wanted, handler<lease_status> done) {
  engine_->ref().tell(&engine::lease, asker, wanted, std::move(done));
}

void embedded_store::serve(session_id asker, messages::watch_request wanted,
                           handler<store_view> done) {
  engine_->ref().tell(&engine::watch, asker, std::move(wanted), std::move(done));
}

void embedded_store::end_session(session_id asker) {
  engine_->ref().tell(&engine::end_session, asker);
}

} // namespace gpubridge::net
