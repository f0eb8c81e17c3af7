#include "cluster/store/remote_store.hpp"

#include <algorithm>
#include <array>

#include "cluster/store/history.hpp"
#include "cluster/store/keys.hpp"
#include "os/clock.hpp"

namespace gpubridge::net {

namespace {

/// In between, requests fail at once with the last connection's cause.
constexpr std::chrono::milliseconds redial_interval{250};

error as_store_failure(error cause) {
  constexpr std::array own_codes{errc::superseded, errc::io, errc::corrupt, errc::unavailable};
  if (std::ranges::count(own_codes, cause.code) == 0) {
    cause.code = errc::unavailable;
    cause.message = "the cluster store is out of reach: " + cause.message;
    cause.work = outcome::unknown;
  }
  return cause;
}

} // namespace

/// Holds requests back until the store at the other end is known to be the right one, and closes
/// if it is not.
class remote_store::checked_channel : public std::enable_shared_from_this<checked_channel> {
public:
  checked_channel(std::shared_ptr<link> wire, bool needs_check)
      : inner(channel::open(std::move(wire))), is_holding_(needs_check) {}

  void check(const std::shared_ptr<store_guard>& guard) {
    inner->request(messages::transaction{.reads = {keys::history, keys::state_mark}},
                   [self = shared_from_this(), guard, written = guard->last_written()](auto body) {
                     self->release(reply_as<messages::store_view>(std::move(body))
                                       .and_then([&](const messages::store_view& view) {
                                         return guard->check(view.find(keys::history), view.at,
                                                             written, view.find(keys::state_mark));
                                       }));
                   });
  }

  void request(messages::request_body wanted, channel::reply_handler done) {
    std::unique_lock lock(mutex_);
    if (is_holding_) {
      held_.emplace_back(std::move(wanted), std::move(done));
      return;
    }
    lock.unlock();
    pass_on(std::move(wanted), std::move(done));
  }

  const std::shared_ptr<channel> inner;

private:
  void release(result<void> verdict) {
    verdict_ = std::move(verdict);
    std::unique_lock lock(mutex_);
    while (!held_.empty()) {
      auto next = std::exchange(held_, {});
      lock.unlock();
      for (auto& [wanted, done] : next) {
        pass_on(std::move(wanted), std::move(done));
      }
      lock.lock();
    }
    is_holding_ = false;
    lock.unlock();
    if (!verdict_) {
      inner->wire().close(verdict_.error());
    }
  }

  void pass_on(messages::request_body wanted, channel::reply_handler done) const {
    if (verdict_) {
      inner->request(std::move(wanted), std::move(done));
    } else {
      done(verdict_.error());
    }
  }

  std::mutex mutex_;
  bool is_holding_;
  std::vector<std::pair<messages::request_body, channel::reply_handler>> held_;
  /// Set once, while requests are held.
  result<void> verdict_;
};

result<std::string> remote_store::find_holder(const dialer& dial, std::string member) {
  auto body = ask_once(dial(member), messages::find_store{});
  if (std::holds_alternative<messages::done>(body)) {
    return member;
  }
  return reply_as<messages::redirect>(std::move(body)).map([](messages::redirect holder) {
    return std::move(holder.address);
  });
}

remote_store::~remote_store() {
  if (channel_) {
    channel_->inner->wire().close({errc::node_lost, "this node has left", {}, outcome::unknown});
  }
}

void remote_store::run(messages::transaction wanted, handler<messages::store_view> done) {
  if (guard_ && guard_->is_engaged() && !wanted.changes.empty()) {
    done = [guard = guard_, done = std::move(done)](result<messages::store_view> view) {
      if (view && view->applied) {
        guard->note_written(view->at);
      }
      done(std::move(view));
    };
  }
  ask(std::move(wanted), std::move(done));
}

void remote_store::lease(messages::lease_request wanted, handler<messages::lease_status> done) {
  ask(wanted, std::move(done));
}

void remote_store::watch(messages::watch_request wanted, handler<messages::store_view> done) {
  ask(std::move(wanted), std::move(done));
}

template <class T>
void remote_store::ask(messages::request_body wanted, handler<T> done) {
  connection()->request(std::move(wanted), [done = std::move(done)](messages::reply_body body) {
    done(reply_as<T>(std::move(body)).map_error(as_store_failure));
  });
}

std::shared_ptr<remote_store::checked_channel> remote_store::connection() {
  std::unique_lock lock(mutex_);
  const auto now = os::now();
  if (channel_ && (!channel_->inner->is_closed() || now < dialled_at_ + redial_interval)) {
    return channel_;
  }
  dialled_at_ = now;
  const bool needs_check = guard_ && guard_->is_engaged();
  auto opened = channel_ = std::make_shared<checked_channel>(dial_(holder_), needs_check);
  lock.unlock();
  if (needs_check) {
    opened->check(guard_);
  }
  return opened;
}

} // namespace gpubridge::net
