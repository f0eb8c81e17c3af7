#include "cluster/store/etcd_store.hpp"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <list>
#include <set>
#include <thread>

#include <pthread.h>

#include "cluster/store/etcd_gateway.hpp"
#include "cluster/store/etcd_requests.hpp"

namespace gpubridge::net {

namespace {

using namespace std::chrono_literals;
using messages::lease_request;
using messages::lease_status;
using messages::store_view;
using messages::transaction;
using repeatable = etcd_gateway::repeatable;

/// By default etcd takes 128 steps on any path through a transaction, and 1.5 MiB.
constexpr std::size_t max_batch_transactions = 64;
constexpr std::size_t max_batch_bytes = 1 << 20;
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

/// Transactions that can share one request. etcd tests all conditions before it makes any change.
class batch {
public:
  bool admits(const transaction& next) const {
    const auto is_changed = [this](const std::string& key) { return changed_.contains(key); };
    return wanted.empty() ||
           (wanted.size() < max_batch_transactions &&
            size_bytes_ + size_of(next) <= max_batch_bytes && next.prefixes.empty() &&
            wanted.front().prefixes.empty() &&
            std::ranges::none_of(next.conditions, is_changed, &messages::store_condition::key) &&
            std::ranges::none_of(next.reads, is_changed) &&
            std::ranges::none_of(next.changes, is_changed, &messages::store_change::key));
  }

  void add(transaction next, store::handler<store_view> done) {
    size_bytes_ += size_of(next);
    for (const auto& change : next.changes) {
      changed_.insert(change.key);
    }
    wanted.push_back(std::move(next));
    handlers.push_back(std::move(done));
  }

  std::vector<transaction> wanted;
  std::vector<store::handler<store_view>> handlers;

private:
  static std::size_t size_of(const transaction& each) {
    std::size_t total = 0;
    for (const auto& change : each.changes) {
      total += change.key.size() + (change.value ? change.value->size() : 0);
    }
    return total;
  }

  std::set<std::string> changed_;
  std::size_t size_bytes_ = 0;
};

/// One thread sends the transactions, as many at once as have gathered. Leases have another, so
/// that no renewal waits behind those, and each watch has its own.
class etcd_store final : public store {
public:
  explicit etcd_store(etcd_settings settings) : members_{std::move(settings)} {}

  ~etcd_store() override {
    {
      const std::scoped_lock lock(mutex_);
      is_stopping_ = true;
    }
    changed_.notify_all();
    transaction_gateway_.interrupt();
    lease_gateway_.interrupt();
    for (auto& each : watches_) {
      each.gateway.interrupt();
    }
  }

  void run(transaction wanted, handler<store_view> done) override {
    const std::scoped_lock lock(mutex_);
    if (batches_.empty() || !batches_.back().admits(wanted)) {
      batches_.emplace_back();
    }
    batches_.back().add(std::move(wanted), std::move(done));
    changed_.notify_all();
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

  /// Nothing once the store stops.
  template <class Job>
  std::optional<Job> take(std::deque<Job>& jobs) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_stopping_ || !jobs.empty(); });
    if (is_stopping_) {
      return std::nullopt;
    }
    std::optional next(std::move(jobs.front()));
    jobs.pop_front();
    return next;
  }

  void send_transactions() {
    while (const auto next = take(batches_)) {
      send(next->wanted, next->handlers);
    }
  }

  void send(std::span<const transaction> wanted, std::span<const handler<store_view>> handlers) {
    const auto& prefix = members_.settings.prefix;
    const bool only_reads =
        std::ranges::all_of(wanted, [](const auto& each) { return each.changes.empty(); });
    auto views = transaction_gateway_
                     .post("/v3/kv/txn", etcd::write_transactions(wanted, prefix),
                           only_reads ? repeatable::yes : repeatable::no)
                     .and_then([&](const std::string& answer) {
                       return etcd::read_views(answer, wanted.size(), prefix);
                     });
    // One ended lease refuses the whole request.
    const bool must_part = !views && views.error().code == errc::superseded && wanted.size() > 1;
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      if (must_part) {
        send(wanted.subspan(index, 1), handlers.subspan(index, 1));
      } else {
        handlers[index](views.map([&](auto& all) { return std::move(all[index]); }));
      }
    }
    if (!views && views.error().code == errc::unavailable) {
      fail_waiting(std::move(views.error()));
    }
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
    while (const auto next = take(leases_)) {
      const auto& [wanted, done] = *next;
      const auto status = send(wanted);
      done(!status && status.error().code == errc::superseded ? lease_status{} : status);
    }
  }

  result<lease_status> send(const lease_request& wanted) {
    const bool is_renewal = wanted.wanted == lease_request::action::renew;
    const auto* path = wanted.wanted == lease_request::action::grant ? "/v3/lease/grant"
                       : is_renewal                                  ? "/v3/lease/keepalive"
                                                                     : "/v3/lease/revoke";
    const auto answer =
        lease_gateway_.post(path, etcd::write_lease_request(wanted), repeatable::yes);
    auto status = answer.and_then(etcd::read_lease_status);
    if (!is_renewal || !status || status->id == 0) {
      return status;
    }
    return etcd::read_term(*answer)
        .and_then([this](std::int64_t term) { return confirm_leader(term); })
        .and_then([&] { return status; });
  }

  /// The leader renews a lease in its own memory, even if it has been replaced and does not know
  /// yet. A read needs a majority, so one in the same term shows that it had not been. Any later
  /// leader gives each lease its whole lifetime again.
  result<void> confirm_leader(std::int64_t term) {
    const std::array any_read{transaction{.reads = {"term"}}};
    return lease_gateway_
        .post("/v3/kv/txn", etcd::write_transactions(any_read, members_.settings.prefix),
              repeatable::yes)
        .and_then(etcd::read_term)
        .and_then([term](std::int64_t now) -> result<void> {
          if (now != term) {
            return fail(errc::unavailable, "cannot use etcd: its leader changed during a renewal");
          }
          return {};
        });
  }

  etcd_members members_;
  etcd_gateway transaction_gateway_{members_, transaction_patience};
  etcd_gateway lease_gateway_{members_, lease_patience};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<batch> batches_;
  std::deque<std::pair<lease_request, handler<lease_status>>> leases_;
  bool is_stopping_ = false;

  // Last, so that they are joined first.
  std::list<running_watch> watches_;
  std::jthread transaction_thread_ = start_thread([this] { send_transactions(); });
  std::jthread lease_thread_ = start_thread([this] { send_lease_requests(); });
};

} // namespace

result<std::unique_ptr<store>> open_etcd_store(etcd_settings settings) {
  return etcd_gateway::check(settings).map([&]() -> std::unique_ptr<store> {
    return std::make_unique<etcd_store>(std::move(settings));
  });
}

} // namespace gpubridge::net
