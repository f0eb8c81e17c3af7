#include "node/folders/save_recorder.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include <pthread.h>

#include "cluster/store/keys.hpp"
#include "node/folders/marks.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "os/waiting.hpp"

namespace gpubridge::node {

namespace {

constexpr std::chrono::milliseconds least_interval{10};
constexpr std::chrono::seconds mark_interval{5};
constexpr std::chrono::milliseconds store_patience{700};
/// For a mark that saves wait for.
constexpr std::chrono::seconds long_store_patience{10};

bool is_a_save(const messages::store_change& change) {
  return change.key.starts_with(net::keys::state);
}

} // namespace

struct save_recorder::latest_save {
  void raise_to(messages::revision newer) {
    const std::scoped_lock lock(mutex);
    at = std::max(at, newer);
    changed.notify_one();
  }

  std::mutex mutex;
  std::condition_variable changed;
  messages::revision at = 0;
  /// For the next mark.
  std::vector<handler<void>> waiting;
  bool is_stopping = false;
  bool has_ended = false;
};

save_recorder::save_recorder(net::store& inner)
    : inner_(inner), latest_(std::make_shared<latest_save>()) {}

void save_recorder::start(std::filesystem::path folder, store_location where) {
  folder_ = std::move(folder);
  where_ = std::move(where);
  hold_ = os::disk::current().hold(folder_);
  thread_ = os::thread([this] { record(); });
}

save_recorder::~save_recorder() {
  stop_recording();
}

void save_recorder::run(messages::transaction wanted, handler<messages::store_view> done) {
  if (std::ranges::any_of(wanted.changes, is_a_save)) {
    done = [latest = latest_, done = std::move(done)](result<messages::store_view> view) {
      if (view && view->applied) {
        latest->raise_to(view->at);
      }
      done(std::move(view));
    };
  }
  inner_.run(std::move(wanted), std::move(done));
}

void save_recorder::renew_mark(handler<void> done) {
  std::unique_lock lock(latest_->mutex);
  if (latest_->has_ended) {
    lock.unlock();
    done(fail(errc::cancelled, "the node has stopped saving"));
    return;
  }
  latest_->waiting.push_back(std::move(done));
  latest_->changed.notify_one();
}

void save_recorder::record() const {
  pthread_setname_np(pthread_self(), "gb.marks");
  messages::revision recorded = 0;
  auto marked_at = os::now();
  const auto is_awaited = [this] { return !latest_->waiting.empty(); };
  const auto has_news = [&] { return latest_->at != recorded || is_awaited(); };
  std::unique_lock lock(latest_->mutex);
  while (true) {
    os::wait(latest_->changed, lock, [&] { return has_news() || latest_->is_stopping; });
    if (!has_news()) {
      break;
    }
    const auto earlier = std::exchange(recorded, latest_->at);
    auto waiting = std::exchange(latest_->waiting, {});
    lock.unlock();
    if (const auto now = os::now(); !waiting.empty() || now >= marked_at + mark_interval) {
      marked_at = now;
      const auto replaced = replace_mark(waiting.empty() ? store_patience : long_store_patience);
      if (waiting.empty() && !replaced && replaced.error().code == errc::superseded) {
        os::log_error(replaced.error().message);
      }
      for (const auto& done : std::exchange(waiting, {})) {
        done(replaced);
      }
    }
    if (recorded != 0) {
      note_save(folder_, earlier, recorded);
    }
    lock.lock();
    os::wait_until(latest_->changed, lock, os::now() + least_interval,
                   [&] { return is_awaited() || latest_->is_stopping; });
  }
  latest_->has_ended = true;
}

void save_recorder::stop_recording() {
  if (thread_.joinable()) {
    {
      const std::scoped_lock lock(latest_->mutex);
      latest_->is_stopping = true;
    }
    latest_->changed.notify_one();
    thread_.join();
  }
}

void save_recorder::finish() {
  stop_recording();
  if (std::unique_lock lock(latest_->mutex); latest_->at != 0 && !folder_.empty()) {
    lock.unlock();
    std::ignore = replace_mark(store_patience);
  }
}

result<void> save_recorder::replace_mark(std::chrono::milliseconds patience) const {
  return folder_marks(inner_, folder_, where_).renew(patience);
}

} // namespace gpubridge::node
