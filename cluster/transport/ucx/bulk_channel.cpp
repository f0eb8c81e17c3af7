#include "cluster/transport/ucx/bulk_channel.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include <pthread.h>
#include <sys/eventfd.h>

#include <fmt/core.h>

#include "cluster/transport/bulk_data.hpp"
#include "cluster/transport/ucx/devices.hpp"
#include "cluster/transport/ucx/worker.hpp"
#include "os/fork.hpp"
#include "os/system_error.hpp"
#include "os/unique_fd.hpp"

namespace gpubridge::net::ucx {

namespace {

/// As on a socket: only a peer that asks and never takes gets here.
constexpr std::uint64_t max_unsent_bytes = std::uint64_t{512} << 20U;

/// Handing payloads over wakes other threads, which is not worth it for each.
constexpr std::size_t payloads_a_batch = 4;

std::uint64_t weight_of(std::uint64_t payload_bytes) {
  return std::max(payload_bytes, min_payload_bytes);
}

/// What a bulk channel and its thread share.
class pump {
public:
  pump(bulk_channel_options options, os::unique_fd bell)
      : options_(std::move(options)), bell_(std::move(bell)) {}

  void connect(std::string peer_address) {
    std::unique_lock lock(mutex_);
    peer_address_ = std::move(peer_address);
    ring(lock);
  }

  bool send(shared_bytes payload) {
    std::unique_lock lock(mutex_);
    if (unsent_bytes_ > max_unsent_bytes) {
      return false;
    }
    unsent_bytes_ += payload.size();
    unsent_.push_back(std::move(payload));
    ring(lock);
    return true;
  }

  void consume(std::uint64_t payload_bytes) { unconsumed_bytes_ -= weight_of(payload_bytes); }

  void stop() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    ring(lock);
  }

  void run() {
    const auto outcome =
        interface_with(options_.host)
            .and_then([](const std::string& name) { return worker::open(devices_of(name)); })
            .and_then([this](const std::unique_ptr<worker>& opened) { return serve(*opened); });
    if (!outcome) {
      options_.on_failure(outcome.error());
    }
  }

private:
  void ring(std::unique_lock<std::mutex>& lock) {
    const bool was_asleep = std::exchange(asleep_, false);
    has_news_ = true;
    lock.unlock();
    if (was_asleep) {
      ::eventfd_write(bell_.get(), 1);
    }
  }

  result<void> serve(worker& transport) {
    if (auto opened = transport.address().map(options_.on_open); !opened) {
      return opened;
    }
    const std::function<result<void>(std::size_t)> admit = std::bind_front(&pump::admit, this);
    std::vector<shared_bytes> arrived;
    while (take_orders(transport)) {
      const bool worked = transport.progress(admit, arrived);
      if (transport.failure()) {
        return fail(*transport.failure());
      }
      if (arrived.size() >= (worked ? payloads_a_batch : 1)) {
        options_.on_payloads(std::exchange(arrived, {}));
      } else if (!worked) {
        sleep(transport);
      }
    }
    return {};
  }

  /// False once the bulk channel has gone.
  bool take_orders(worker& transport) {
    std::unique_lock lock(mutex_);
    has_news_ = false;
    if (const auto address = std::exchange(peer_address_, {}); !address.empty()) {
      lock.unlock();
      transport.connect(address);
      lock.lock();
    }
    while (!stopping_ && !unsent_.empty() && !transport.failure() && transport.can_send()) {
      auto payload = std::move(unsent_.front());
      unsent_.pop_front();
      unsent_bytes_ -= payload.size();
      lock.unlock();
      transport.send(std::move(payload));
      lock.lock();
    }
    return !stopping_;
  }

  void sleep(worker& transport) {
    std::unique_lock lock(mutex_);
    if (has_news_) {
      return;
    }
    asleep_ = true;
    lock.unlock();
    transport.wait(bell_.get());
    eventfd_t rings = 0;
    ::eventfd_read(bell_.get(), &rings);
    lock.lock();
    asleep_ = false;
  }

  result<void> admit(std::size_t payload_bytes) {
    if (payload_bytes > options_.max_payload_bytes) {
      return fail(errc::limit_exceeded,
                  fmt::format("a payload of {} bytes is over the limit of {}, a chunk or "
                              "message_bytes",
                              payload_bytes, options_.max_payload_bytes));
    }
    unconsumed_bytes_ += weight_of(payload_bytes);
    if (unconsumed_bytes_ > max_waiting_bytes) {
      return fail(errc::overloaded, fmt::format("over {} bytes of payloads wait for their messages",
                                                max_waiting_bytes));
    }
    return {};
  }

  const bulk_channel_options options_;
  const os::unique_fd bell_;
  std::atomic<std::uint64_t> unconsumed_bytes_ = 0;

  std::mutex mutex_;
  std::string peer_address_;
  std::deque<shared_bytes> unsent_;
  std::uint64_t unsent_bytes_ = 0;
  bool has_news_ = false;
  bool asleep_ = false;
  bool stopping_ = false;
};

/// The bulk channels' threads. The process waits for them at its exit, before UCX's own destructors
/// run.
class crew {
public:
  static crew& instance() {
    [[maybe_unused]] static const int registered =
        std::atexit([] { os::per_process<crew>().dismiss(); });
    return os::per_process<crew>();
  }

  result<void> run(const std::shared_ptr<pump>& work) {
    const std::scoped_lock lock(mutex_);
    if (dismissed_) {
      return fail(errc::cancelled, "the process is ending");
    }
    if (running_.size() >= max_bulk_channels) {
      return fail(errc::limit_exceeded,
                  fmt::format("a process has at most {} UCX connections", max_bulk_channels));
    }
    roster joining(1);
    joining.front().work = work;
    joining.front().thread = std::jthread([this, own = joining.begin()] {
      ::pthread_setname_np(::pthread_self(), "gpubridge.ucx");
      own->work->run();
      leave(own);
    });
    running_.splice(running_.end(), joining);
    return {};
  }

private:
  struct member {
    std::shared_ptr<pump> work;
    std::jthread thread;
  };
  using roster = std::list<member>;

  /// A thread still has thread-local state to free after this, so it is joined: by the next to
  /// leave, or at the exit.
  void leave(roster::iterator own) {
    member ended; // Outlives the lock: its work may hold a user's data.
    const std::scoped_lock lock(mutex_);
    ended = {std::move(own->work), std::exchange(last_to_leave_, std::move(own->thread))};
    running_.erase(own);
    changed_.notify_all();
  }

  void dismiss() {
    std::jthread last; // Joined once the lock is gone.
    std::unique_lock lock(mutex_);
    dismissed_ = true;
    for (const auto& each : running_) {
      each.work->stop();
    }
    changed_.wait(lock, [this] { return running_.empty(); });
    last = std::move(last_to_leave_);
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  roster running_;
  std::jthread last_to_leave_;
  bool dismissed_ = false;
};

class threaded_bulk_channel final : public bulk_channel {
public:
  explicit threaded_bulk_channel(std::shared_ptr<pump> shared) : pump_(std::move(shared)) {}
  ~threaded_bulk_channel() override { pump_->stop(); }

  void connect(std::string peer_address) override { pump_->connect(std::move(peer_address)); }
  bool send(shared_bytes payload) override { return pump_->send(std::move(payload)); }
  void consume(const shared_bytes& payload) override { pump_->consume(payload.size()); }

private:
  const std::shared_ptr<pump> pump_;
};

} // namespace

result<std::unique_ptr<bulk_channel>> bulk_channel::start(bulk_channel_options options) {
  static const auto first_user = detail::fork_count;
  if (first_user != detail::fork_count) {
    return fail(errc::unsupported, "UCX was in use when this process was forked");
  }
  os::unique_fd bell(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!bell) {
    return os::system_failure("cannot make an event descriptor");
  }
  const auto shared = std::make_shared<pump>(std::move(options), std::move(bell));
  return crew::instance().run(shared).map([&]() -> std::unique_ptr<bulk_channel> {
    return std::make_unique<threaded_bulk_channel>(shared);
  });
}

result<void> load() {
  return load_library().map([](const library&) {});
}

} // namespace gpubridge::net::ucx
