#include "cluster/store/etcd_store.hpp"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <list>
#include <thread>

#include <pthread.h>

#include "cluster/store/etcd_batch.hpp"
#include "cluster/store/etcd_gateway.hpp"
#include "cluster/store/etcd_requests.hpp"
#include "cluster/store/etcd_upkeep.hpp"
#include "cluster/store/history.hpp"
#include "cluster/store/keys.hpp"

namespace gpubridge::net {

namespace {

using namespace std::chrono_literals;
using messages::lease_request;
using messages::lease_status;
using messages::store_view;
using messages::transaction;
using repeatable = etcd_gateway::repeatable;

/// So that etcd decodes one request while it writes another to its disk.
constexpr std::size_t max_requests_at_once = 4;
constexpr auto transaction_patience = 3s;
/// Short enough to try another member within a lease's lifetime.
constexpr auto lease_patience = 1s;
/// A silent watch may be a dead one, so it ends after this, and its owner asks again.
constexpr auto watch_patience = 5s;
constexpr auto pause_after_broken_watch = 200ms;

template <class Body>
std::jthread start_thread(Body body) {
  return std::jthread([body = std::move(body)] {
    pthread_setname_np(pthread_self(), "gb.etcd");
    // OpenSSL writes to its socket without MSG_NOSIGNAL.
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
    body();
  });
}

/// A few threads send the transactions, as many in a request as have gathered. Where their
/// order matters, it is kept. Leases have another thread, so that no renewal waits behind those,
/// and each watch has its own.
class etcd_store final : public store {
public:
  etcd_store(etcd_settings settings, std::shared_ptr<store_guard> guard)
      : members_{std::move(settings)}, guard_(std::move(guard)) {
    while (senders_.size() < max_requests_at_once) {
      auto& added = senders_.emplace_back(members_);
      added.thread = start_thread([this, &added] { send_transactions(added.gateway); });
    }
  }

  ~etcd_store() override {
    {
      const std::scoped_lock lock(mutex_);
      is_stopping_ = true;
    }
    changed_.notify_all();
    batch_ready_.notify_all();
    upkeep_.interrupt();
    lease_gateway_.interrupt();
    for (auto& each : senders_) {
      each.gateway.interrupt();
    }
    for (auto& each : watches_) {
      each.gateway.interrupt();
    }
  }

  void run(transaction wanted, handler<store_view> done) override {
    const std::scoped_lock lock(mutex_);
    if (batches_.empty() || !batches_.back().admits(wanted)) {
      batches_.emplace_back();
      batch_ready_.notify_one();
    }
    batches_.back().add(std::move(wanted), std::move(done));
  }

  void lease(lease_request wanted, handler<lease_status> done) override {
    const std::scoped_lock lock(mutex_);
    leases_.emplace_back(wanted, std::move(done));
    changed_.notify_all();
  }

  void watch(messages::watch_request wanted, handler<store_view> done) override {
    const std::scoped_lock lock(mutex_);
    if (is_stopping_) {
      return;
    }
    watches_.remove_if([](const running_watch& each) { return each.has_ended.load(); });
    auto& added = watches_.emplace_back(members_);
    added.thread = start_thread([this, &added, wanted = std::move(wanted), done = std::move(done)] {
      await_change(added.gateway, wanted);
      run({.prefixes = {wanted.prefix}}, done);
      added.has_ended = true;
    });
  }

private:
  struct sender {
    explicit sender(etcd_members& members) : gateway(members, transaction_patience) {}

    etcd_gateway gateway;
    std::jthread thread;
  };

  struct running_watch {
    explicit running_watch(etcd_members& members) : gateway(members, watch_patience) {}

    etcd_gateway gateway;
    std::atomic<bool> has_ended = false;
    std::jthread thread;
  };

  /// Whatever ends the wait, a change, a compaction or a break, a fresh listing is the answer.
  void await_change(etcd_gateway& gateway, const messages::watch_request& wanted) {
    if (wanted.after == 0) {
      return;
    }
    const auto began = std::chrono::steady_clock::now();
    std::string heard;
    // The first line says that the watch stands.
    const auto has_news = [&] { return heard.find('\n') < heard.size() - 1 && !heard.empty(); };
    gateway.stream("/v3/watch", etcd::write_watch(wanted, members_.settings.prefix),
                   [&](std::string_view piece) {
                     heard += piece;
                     return !has_news();
                   });
    if (!has_news()) {
      std::unique_lock lock(mutex_);
      changed_.wait_until(lock, began + pause_after_broken_watch, [this] { return is_stopping_; });
    }
  }

  /// While a request is under way, small transactions gather for the next.
  bool may_send_next() const {
    return !batches_.empty() &&
           (in_flight_.empty() || batches_.size() > 1 || batches_.front().is_large()) &&
           std::ranges::none_of(in_flight_,
                                std::bind_front(&etcd_batch::conflicts_with, &batches_.front()));
  }

  void send_transactions(etcd_gateway& gateway) {
    std::unique_lock lock(mutex_);
    while (true) {
      batch_ready_.wait(lock, [this] { return is_stopping_ || may_send_next(); });
      if (is_stopping_) {
        return;
      }
      const auto next = batches_.begin();
      in_flight_.splice(in_flight_.end(), batches_, next);
      if (!batches_.empty()) {
        batch_ready_.notify_one();
      }
      lock.unlock();
      send(gateway, next->wanted, std::exchange(next->handlers, {}));
      upkeep_.note_written(next->history_bytes());
      lock.lock();
      in_flight_.erase(next);
    }
  }

  void send(etcd_gateway& gateway, std::span<const transaction> wanted,
            std::span<const handler<store_view>> handlers) {
    int attempts = 0;
    const auto guard = guard_key();
    const auto request = etcd::write_transactions(wanted, members_.settings.prefix, guard);
    const bool only_reads =
        std::ranges::all_of(wanted, [](const auto& each) { return each.changes.empty(); });
    auto views = upkeep_
                     .with_room([&] {
                       ++attempts;
                       return gateway.post("/v3/kv/txn", request,
                                           only_reads ? repeatable::yes : repeatable::no);
                     })
                     .and_then([&](const std::string& answer) {
                       return views_in(answer, wanted.size(), guard);
                     });
    // One ended lease refuses the whole request.
    const bool must_part = !views && views.error().code == errc::superseded && wanted.size() > 1;
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      if (must_part) {
        send(gateway, wanted.subspan(index, 1), handlers.subspan(index, 1));
      } else {
        handlers[index](views.and_then(
            [&](auto& all) { return outcome_of(wanted[index], std::move(all[index]), attempts); }));
      }
    }
    if (!views && views.error().code == errc::unavailable) {
      fail_waiting(std::move(views.error()));
    }
  }

  result<store_view> outcome_of(const transaction& wanted, store_view view, int attempts) {
    if (wanted.changes.empty()) {
      return view;
    }
    if (!view.applied && attempts > 1) { // It may have failed on its own first attempt's changes.
      return fail(errc::unavailable, "cannot use etcd: it was full for a moment", outcome::unknown);
    }
    if (view.applied && guard_ && guard_->is_engaged()) {
      guard_->note_written(view.at);
    }
    return view;
  }

  std::optional<etcd::guard_key> guard_key() const {
    if (!guard_ || !guard_->is_engaged()) {
      return std::nullopt;
    }
    return etcd::guard_key{keys::history, guard_->stored(), guard_->last_written()};
  }

  result<std::vector<store_view>> views_in(const std::string& answer, std::size_t count,
                                           const std::optional<etcd::guard_key>& guard) {
    auto found = etcd::read_outcomes(answer, count, members_.settings.prefix, guard);
    if (!found) {
      return fail(std::move(found.error()));
    }
    if (guard && !found->guard_held) {
      const auto& entry = found->guard_entry;
      if (auto same =
              guard_->check(entry ? &*entry : nullptr, entry ? entry->changed : 0, guard->changed);
          !same) {
        return fail(std::move(same.error()));
      }
    }
    if (found->views.size() != count) {
      return fail(errc::corrupt, "something else has changed the cluster's key " + keys::history);
    }
    return std::move(found->views);
  }

  /// Each batch would otherwise sit out its own patience, one after the other.
  void fail_waiting(error cause) {
    cause.work = outcome::not_run;
    std::unique_lock lock(mutex_);
    const auto waiting = std::exchange(batches_, {});
    lock.unlock();
    for (const auto& each : waiting) {
      for (const auto& done : each.handlers) {
        done(fail(cause));
      }
    }
  }

  void send_lease_requests() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return is_stopping_ || !leases_.empty(); });
      if (is_stopping_) {
        return;
      }
      auto [wanted, done] = std::move(leases_.front());
      leases_.pop_front();
      lock.unlock();
      const auto status = send(wanted);
      std::exchange(done, nullptr)(
          !status && status.error().code == errc::superseded ? lease_status{} : status);
      lock.lock();
    }
  }

  result<lease_status> send(const lease_request& wanted) {
    const auto post = [&](const char* path) {
      return lease_gateway_.post(path, etcd::write_lease_request(wanted), repeatable::yes);
    };
    if (wanted.wanted == lease_request::action::revoke) {
      return post("/v3/lease/revoke").and_then(etcd::read_lease_status);
    }
    if (wanted.wanted == lease_request::action::grant) {
      return read_term()
          .and_then(
              [&](auto) { return upkeep_.with_room([&] { return post("/v3/lease/grant"); }); })
          .and_then(etcd::read_lease_status);
    }
    const auto answer = post("/v3/lease/keepalive");
    return answer.and_then(etcd::read_term)
        .and_then([this](std::int64_t term) { return confirm_leader(term); })
        .and_then([&] { return etcd::read_lease_status(*answer); });
  }

  /// By a read, which needs a majority and passes the guard.
  result<std::int64_t> read_term() {
    const std::array any_read{transaction{.reads = {"term"}}};
    const auto guard = guard_key();
    return lease_gateway_
        .post("/v3/kv/txn", etcd::write_transactions(any_read, members_.settings.prefix, guard),
              repeatable::yes)
        .and_then([&](const std::string& answer) {
          return views_in(answer, 1, guard).and_then([&](const auto&) {
            return etcd::read_term(answer);
          });
        });
  }

  /// The leader renews a lease in its own memory, even if it has been replaced and does not know
  /// yet. A read needs a majority, so one in the same term shows that it had not been. Any later
  /// leader gives each lease its whole lifetime again.
  result<void> confirm_leader(std::int64_t term) {
    return read_term().and_then([term](std::int64_t now) -> result<void> {
      if (now != term) {
        return fail(errc::unavailable, "cannot use etcd: its leader changed during a renewal");
      }
      return {};
    });
  }

  etcd_members members_;
  const std::shared_ptr<store_guard> guard_;
  etcd_upkeep upkeep_{members_};
  etcd_gateway lease_gateway_{members_, lease_patience};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable batch_ready_;
  std::list<etcd_batch> batches_;
  std::list<etcd_batch> in_flight_;
  std::deque<std::pair<lease_request, handler<lease_status>>> leases_;
  bool is_stopping_ = false;

  // Last, so that they are joined first.
  std::list<running_watch> watches_;
  std::list<sender> senders_;
  std::jthread upkeep_thread_ = start_thread([this] { upkeep_.keep_compacting(); });
  std::jthread lease_thread_ = start_thread([this] { send_lease_requests(); });
};

} // namespace

result<std::unique_ptr<store>> open_etcd_store(etcd_settings settings,
                                               std::shared_ptr<store_guard> guard) {
  return etcd_gateway::check(settings).map([&]() -> std::unique_ptr<store> {
    return std::make_unique<etcd_store>(std::move(settings), std::move(guard));
  });
}

result<std::uint64_t> etcd_cluster_id(etcd_settings settings) {
  etcd_members members{std::move(settings)};
  result<std::string> answer;
  start_thread([&] {
    answer = etcd_gateway(members, transaction_patience)
                 .post("/v3/maintenance/status", "{}", repeatable::yes);
  }).join();
  return answer.and_then(etcd::read_status).map([](auto status) { return status.cluster_id; });
}

} // namespace gpubridge::net
