#include "node/folders/save_recorder.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <mutex>

#include <pthread.h>
#include <sys/stat.h>

#include "cluster/store/keys.hpp"
#include "node/folders/marks.hpp"

namespace gpubridge::node {

namespace {

constexpr std::chrono::milliseconds least_interval{10};
constexpr std::chrono::seconds mark_interval{5};
constexpr std::chrono::milliseconds store_patience{700};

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
  std::condition_variable_any changed;
  messages::revision at = 0;
};

save_recorder::save_recorder(net::store& inner, std::filesystem::path folder, store_location where)
    : inner_(inner), folder_(std::move(folder)), where_(std::move(where)),
      latest_(std::make_shared<latest_save>()),
      thread_([this](const std::stop_token& stop) { record(stop); }) {}

save_recorder::~save_recorder() = default;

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

void save_recorder::record(const std::stop_token& stop) const {
  pthread_setname_np(pthread_self(), "gb.marks");
  messages::revision recorded = 0;
  auto marked_at = std::chrono::steady_clock::now();
  std::unique_lock lock(latest_->mutex);
  while (latest_->changed.wait(lock, stop, [&] { return latest_->at != recorded; })) {
    const auto old = folder_ / folder_marks::name_for_save(std::exchange(recorded, latest_->at));
    const auto fresh = folder_ / folder_marks::name_for_save(recorded);
    lock.unlock();
    if (const auto now = std::chrono::steady_clock::now(); now >= marked_at + mark_interval) {
      marked_at = now;
      replace_mark();
    }
    // A folder that is out of reach fails the saves that need it, with the cause.
    if (std::rename(old.c_str(), fresh.c_str()) != 0) {
      ::mkdir(fresh.c_str(), ACCESSPERMS);
    }
    std::this_thread::sleep_for(least_interval);
    lock.lock();
  }
}

void save_recorder::finish() {
  thread_ = {};
  if (std::unique_lock lock(latest_->mutex); latest_->at != 0) {
    lock.unlock();
    replace_mark();
  }
}

void save_recorder::replace_mark() const {
  folder_marks marks(inner_, folder_, where_);
  std::ignore = marks.check(store_patience).and_then([&] { return marks.advance(store_patience); });
}

} // namespace gpubridge::node
