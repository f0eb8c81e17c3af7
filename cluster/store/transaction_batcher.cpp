#include "cluster/store/transaction_batcher.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "os/waiting.hpp"

namespace gpubridge::net {

namespace {

using messages::store_view;
using messages::transaction;

/// etcd takes 128 conditions in a transaction, and as many operations.
constexpr std::size_t max_operations = 120;
constexpr std::size_t max_batch_bytes = 256 << 10;
/// Enough to share a wait for the disk, and too few to keep a lease's renewal waiting.
constexpr std::size_t max_under_way = 8;

struct member {
  /// Its hash. Two that collide only go in different batches.
  std::size_t subject = 0;
  transaction wanted;
  std::size_t size_bytes = 0;
  store::handler<store_view> done;
  bool goes_alone = false;
};
using batch = std::vector<member>;

std::size_t size_of(const transaction& wanted) {
  std::size_t total = 0;
  for (const auto& condition : wanted.conditions) {
    total += condition.key.size();
  }
  for (const auto& change : wanted.changes) {
    total += change.key.size() + (change.value ? change.value->size() : 0);
  }
  return total;
}

transaction merge(const batch& members) {
  transaction merged;
  merged.conditions.reserve(2 * members.size());
  merged.changes.reserve(2 * members.size());
  std::unordered_set<std::string_view> changed;
  for (const auto& each : members) {
    const auto& [conditions, changes, reads, prefixes, ranges] = each.wanted;
    merged.conditions.insert(merged.conditions.end(), conditions.begin(), conditions.end());
    merged.reads.insert(merged.reads.end(), reads.begin(), reads.end());
    merged.prefixes = prefixes;
    merged.ranges = ranges;
    std::ranges::copy_if(changes, std::back_inserter(merged.changes),
                         [&](const auto& change) { return changed.insert(change.key).second; });
  }
  return merged;
}

/// What each member would have seen alone.
std::vector<store_view> split(const store_view& whole, const batch& members) {
  std::unordered_map<std::string_view, const messages::store_entry*> by_key;
  for (const auto& entry : whole.entries) {
    by_key.emplace(entry.key, &entry);
  }
  std::vector views(members.size(), store_view{whole.applied, whole.at});
  for (auto view = views.begin(); const auto& each : members) {
    for (const auto& key : each.wanted.reads) {
      if (const auto found = by_key.find(key); found != by_key.end()) {
        view->entries.push_back(*found->second);
      }
    }
    ++view;
  }
  return views;
}

bool shows_refusal(const store_view& seen, const transaction& wanted) {
  return std::ranges::any_of(wanted.conditions, [&](const messages::store_condition& condition) {
    const auto* const entry = seen.find(condition.key);
    return std::ranges::count(wanted.reads, condition.key) != 0 &&
           (entry != nullptr ? entry->changed : 0) != condition.changed;
  });
}

} // namespace

class transaction_batcher::line : public std::enable_shared_from_this<line> {
public:
  explicit line(store& shared) : store_(shared) {}

  void add(member next) {
    std::unique_lock lock(mutex_);
    waiting_.push_back(std::move(next));
    send_waiting(lock);
  }

  void close() {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    os::wait(idle_, lock, [this] { return !is_sending_ && answering_ == 0; });
    const auto dropped = std::exchange(waiting_, {});
    lock.unlock();
  }

private:
  /// One thread at a time, since the store may answer before `run` returns.
  void send_waiting(std::unique_lock<std::mutex>& lock) {
    if (std::exchange(is_sending_, true)) {
      return;
    }
    while (!is_closed_ && !waiting_.empty() && under_way_ < max_under_way) {
      const auto members = std::make_shared<batch>(take_batch());
      ++under_way_;
      lock.unlock();
      store_.run(merge(*members), [self = shared_from_this(), members](result<store_view> seen) {
        self->unless_closed([&] { self->on_answer(std::move(*members), std::move(seen)); });
      });
      lock.lock();
    }
    is_sending_ = false;
    idle_.notify_all();
  }

  /// The handlers may use the batcher's owner.
  void unless_closed(const std::function<void()>& action) {
    std::unique_lock lock(mutex_);
    if (is_closed_) {
      return;
    }
    ++answering_;
    lock.unlock();
    action();
    lock.lock();
    --answering_;
    idle_.notify_all();
  }

  batch take_batch() {
    batch members;
    members.reserve(std::min(waiting_.size(), max_operations));
    std::unordered_set<std::size_t> subjects;
    std::size_t conditions = 0;
    std::size_t operations = 0;
    std::size_t size_bytes = 0;
    for (; !waiting_.empty(); waiting_.pop_front()) {
      auto& next = waiting_.front();
      conditions += next.wanted.conditions.size();
      operations += next.wanted.changes.size() + next.wanted.reads.size();
      size_bytes += next.size_bytes;
      const bool fits = subjects.insert(next.subject).second && size_bytes <= max_batch_bytes &&
                        std::max(conditions, operations) <= max_operations;
      if (!members.empty() && (!fits || next.goes_alone || members.front().goes_alone)) {
        break;
      }
      members.push_back(std::move(next));
    }
    return members;
  }

  void on_answer(batch members, result<store_view> seen) {
    const bool is_down = !seen && seen.error().code == errc::unavailable;
    batch again;
    if (members.size() == 1) {
      members.front().done(seen);
    } else if (seen) {
      again = answer(std::move(members), *seen);
    } else if (is_down || seen.error().work == outcome::unknown) {
      std::ranges::for_each(members, [&](const member& each) { each.done(seen); });
    } else { // Such as for a lease that only some of them name.
      again = std::move(members);
      std::ranges::for_each(again, [](member& each) { each.goes_alone = true; });
    }
    std::unique_lock lock(mutex_);
    --under_way_;
    waiting_.insert(waiting_.begin(), std::make_move_iterator(again.begin()),
                    std::make_move_iterator(again.end()));
    if (!is_down) {
      send_waiting(lock);
      return;
    }
    // Or each batch would wait for the same timeout in turn.
    const auto unsent = std::exchange(waiting_, {});
    lock.unlock();
    seen.error().work = outcome::not_run;
    std::ranges::for_each(unsent, [&](const member& each) { each.done(seen); });
  }

  /// Gives those that must go again.
  static batch answer(batch members, const store_view& whole) {
    auto views = split(whole, members);
    batch again;
    for (auto view = views.begin(); auto& each : members) {
      if (whole.applied || shows_refusal(*view, each.wanted)) {
        each.done(std::move(*view));
      } else {
        again.push_back(std::move(each));
      }
      ++view;
    }
    if (again.size() == members.size()) {
      std::ranges::for_each(again, [](member& each) { each.goes_alone = true; });
    }
    return again;
  }

  store& store_;
  std::mutex mutex_;
  std::condition_variable idle_;
  std::deque<member> waiting_;
  std::size_t under_way_ = 0;
  std::size_t answering_ = 0;
  bool is_sending_ = false;
  bool is_closed_ = false;
};

transaction_batcher::transaction_batcher(store& shared) : line_(std::make_shared<line>(shared)) {}

transaction_batcher::~transaction_batcher() {
  line_->close();
}

void transaction_batcher::run(std::string_view subject, transaction wanted,
                              std::size_t answer_bytes, store::handler<store_view> done) const {
  const auto size_bytes = size_of(wanted) + answer_bytes;
  const bool goes_alone = !wanted.prefixes.empty() || !wanted.ranges.empty();
  line_->add({std::hash<std::string_view>{}(subject), std::move(wanted), size_bytes,
              std::move(done), goes_alone});
}

} // namespace gpubridge::net
