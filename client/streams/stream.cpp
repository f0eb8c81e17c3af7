// A stream's batches pass its legs in turn. A leg is one stage on the host, or the stages between
// an upload and a download. The stream's own thread takes each leg's batches in their order: it
// runs those of the host, and only starts those of the devices.

#include <condition_variable>
#include <map>

#include <gpubridge/task.hpp>

#include "client/async/admission.hpp"
#include "client/grains/route_table.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/open_cluster.hpp"
#include "client/streams/device_stages.hpp"
#include "cluster/runtime/timers.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "os/thread.hpp"
#include "os/waiting.hpp"

namespace gpubridge {

namespace client {

using std::chrono::steady_clock;

struct leg {
  std::variant<std::shared_ptr<device_stages>, detail::host_stage> work;
  std::map<std::uint64_t, bytes> arrived{};
  std::uint64_t next = 0;
};

namespace {

result<std::vector<leg>> legs_for(const cluster& owner, std::vector<detail::stage> stages) {
  std::vector<leg> legs;
  for (auto& stage : stages) {
    if (auto* host = std::get_if<detail::host_stage>(&stage)) {
      legs.push_back({std::move(*host)});
      continue;
    }
    const auto* last = legs.empty() ? nullptr : std::get_if<0>(&legs.back().work);
    const auto on_device =
        last != nullptr && !(*last)->is_complete()
            ? *last
            : std::get<0>(legs.emplace_back(leg{std::make_shared<device_stages>()}).work);
    auto* kernel = std::get_if<detail::kernel_stage>(&stage);
    if (auto added = kernel != nullptr
                         ? on_device->add(std::move(*kernel))
                         : on_device->add(owner, std::get<detail::reduce_stage>(stage));
        !added) {
      return fail(std::move(added.error()));
    }
  }
  if (legs.empty() || legs.back().work.index() == 0) {
    return fail(errc::invalid_argument, "a stream ends with a stage on the host");
  }
  return legs;
}

} // namespace

class stream_engine : public std::enable_shared_from_this<stream_engine> {
public:
  stream_engine(const cluster& owner, detail::element in, result<std::vector<leg>> legs,
                stream_options options)
      : item(in), options_(std::move(options)), timeout_(handle_access::state(owner)->timeout()),
        balancer_(job_balancer::open(owner, options_.batch.devices)) {
    if (auto reached = owner.ready().get(); !reached) {
      failure_ = std::move(reached.error());
    } else if (options_.batch.items == 0 || options_.batches_in_flight == 0) {
      failure_ =
          error{errc::invalid_argument, "a stream needs room for at least one batch of one item"};
    } else if (legs) {
      legs_ = std::move(*legs);
    } else {
      failure_ = std::move(legs.error());
    }
  }

  result<void> push(std::span<const std::byte> items) {
    const auto batch_bytes = saturating_product(options_.batch.items, item.size_bytes);
    std::unique_lock lock(mutex_);
    if (items.size() % item.size_bytes != 0) {
      return fail(errc::invalid_argument, "the bytes are no whole number of the stream's items");
    }
    // An actor's items are taken or refused as a whole.
    bool is_overfull = !has_room(sealed_by_age_);
    while (!failure_ && !items.empty()) {
      const auto verdict = await_admission(
          room_, lock, timeout_, [this] { return has_room(); }, std::exchange(is_overfull, false));
      if (verdict == admission::refused) {
        return fail(errc::overloaded,
                    "the stream is at its limit of batches_in_flight; wait for credit()");
      }
      sealed_by_age_ = 0;
      if (verdict == admission::timed_out) {
        lock.unlock();
        stop({errc::timed_out,
              "the stream had no room for " + std::to_string(timeout_.count()) + " ms",
              {},
              outcome::unknown});
        lock.lock();
      }
      if (filling_.empty()) {
        due_ = os::now() + net::bounded(options_.max_age);
        work_.notify_one();
      }
      const auto taken =
          items.first(std::min<std::size_t>(items.size(), batch_bytes - filling_.size()));
      filling_.insert(filling_.end(), taken.begin(), taken.end());
      items = items.subspan(taken.size());
      if (filling_.size() == batch_bytes) {
        seal();
      }
    }
    return failure_ ? fail(*failure_) : result<void>();
  }

  future<void> credit() {
    std::unique_lock lock(mutex_);
    return await_ended(has_room() ? 0 : sealed_ - options_.batches_in_flight + 1, lock);
  }

  future<void> flush() {
    std::unique_lock lock(mutex_);
    seal();
    return await_ended(sealed_, lock);
  }

  /// Whether it has items that the sink has not had, and may still get.
  bool holds_items() {
    const std::scoped_lock lock(mutex_);
    return !failure_ && (!filling_.empty() || ended_ < sealed_);
  }

  void stop(const error& cause) {
    std::unique_lock lock(mutex_);
    failure_ = failure_.value_or(cause);
    work_.notify_one();
    tell_waiters(lock);
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (!failure_) {
      if (os::now() >= next_seal()) {
        seal();
        sealed_by_age_ = 1;
      }
      if (const auto ready = ready_leg(); ready != legs_.rend()) {
        auto batch = ready->arrived.extract(ready->next++);
        lock.unlock();
        pass(legs_.rend() - ready - 1, batch.key(), std::move(batch.mapped()));
        lock.lock();
      } else {
        const auto due = next_seal();
        os::wait_until(work_, lock, due, [&] {
          return failure_ || next_seal() < due || ready_leg() != legs_.rend();
        });
      }
    }
    // Here, since the application's functions may hold the cluster, or this stream.
    const auto over = std::exchange(legs_, {});
    lock.unlock();
  }

  const detail::element item;

private:
  /// The last first, so that batches leave before more enter.
  std::vector<leg>::reverse_iterator ready_leg() {
    return std::find_if(legs_.rbegin(), legs_.rend(),
                        [](const leg& each) { return each.arrived.contains(each.next); });
  }

  steady_clock::time_point next_seal() const { return filling_.empty() ? os::no_deadline : due_; }

  bool has_room(std::uint64_t uncounted = 0) const {
    return failure_ || sealed_ - ended_ < options_.batches_in_flight + uncounted;
  }

  void seal() {
    if (!filling_.empty() && !failure_) {
      legs_.front().arrived.emplace(sealed_++, std::exchange(filling_, {}));
      work_.notify_one();
    }
  }

  void pass(std::size_t index, std::uint64_t number, bytes items) {
    const auto arrive =
        std::bind_front(&stream_engine::on_passed, shared_from_this(), index, number);
    if (items.empty()) {
      arrive(bytes());
    } else if (const auto* stages = std::get_if<0>(&legs_[index].work)) {
      balancer_
          ->submit((*stages)->job_for(shared_bytes(std::move(items)), options_.batch.is_repeatable))
          .on_ready(arrive);
    } else {
      try {
        arrive(std::get<detail::host_stage>(legs_[index].work)(items));
      } catch (...) {
        stop(detail::caught_error());
      }
    }
  }

  void on_passed(std::size_t index, std::uint64_t number, result<bytes> items) {
    if (!items) {
      stop(items.error());
      return;
    }
    std::unique_lock lock(mutex_);
    if (index + 1 < legs_.size()) {
      legs_[index + 1].arrived.emplace(number, std::move(*items));
      work_.notify_one();
    } else if (!failure_) {
      ++ended_;
      tell_waiters(lock);
    }
  }

  future<void> await_ended(std::uint64_t count, std::unique_lock<std::mutex>& lock) {
    const promise<void> reached;
    waiters_.emplace(count, reached);
    tell_waiters(lock);
    return reached.get_future(timeout_);
  }

  void tell_waiters(std::unique_lock<std::mutex>& lock) {
    std::vector<promise<void>> due;
    while (!waiters_.empty() && (failure_ || waiters_.begin()->first <= ended_)) {
      due.push_back(std::move(waiters_.extract(waiters_.begin()).mapped()));
    }
    const auto outcome = failure_ ? fail(*failure_) : result<void>();
    lock.unlock();
    room_.notify_all();
    for (const auto& each : due) {
      each(outcome);
    }
  }

  const stream_options options_;
  const std::chrono::milliseconds timeout_;
  const std::shared_ptr<job_balancer> balancer_;

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable room_;
  std::vector<leg> legs_;
  bytes filling_;
  steady_clock::time_point due_;
  std::uint64_t sealed_ = 0;
  std::uint64_t ended_ = 0;
  /// Since the last push. Such a batch must not take the room that `credit` has promised.
  std::uint64_t sealed_by_age_ = 0;
  /// By the count of ended batches that each waits for.
  std::multimap<std::uint64_t, promise<void>> waiters_;
  std::optional<error> failure_;
};

/// Runs an engine for as long as a handle, or a future of one, lives, and then until the sink has
/// had all items.
class stream_state {
public:
  stream_state(cluster nodes, std::shared_ptr<stream_engine> made)
      : engine(std::move(made)), owner_(std::move(nodes)),
        thread_([served = engine] { served->serve(); }) {}
  stream_state(const stream_state&) = delete;
  stream_state& operator=(const stream_state&) = delete;

  ~stream_state() {
    // While an exception passes, the application is giving up, and should not wait.
    if (std::uncaught_exceptions() != 0 && engine->holds_items()) {
      os::log_warning("a stream's last items were dropped, as an exception took its last handle");
      engine->stop(abandoned());
    }
    if (net::may_block() && !thread_.is_current()) {
      finish(owner_, *engine, thread_);
    } else if (engine->holds_items()) {
      finish_in_background();
    } else {
      engine->stop(abandoned());
      thread_.detach();
    }
  }

  const std::shared_ptr<stream_engine> engine;

private:
  static error abandoned() {
    return {errc::cancelled, "the stream's last handle has gone", {}, outcome::unknown};
  }

  static void finish(const cluster& owner, stream_engine& ending, os::thread& thread) {
    if (const auto flushed = ending.holds_items() ? ending.flush().get() : result<void>();
        !flushed) {
      os::log_warning("a stream's last items were dropped: " + to_string(flushed.error()));
      handle_access::state(owner)->routes().work().note_loss("a stream: " +
                                                             flushed.error().message);
    }
    ending.stop(abandoned());
    thread.join();
  }

  void finish_in_background() {
    struct remains {
      cluster owner;
      std::shared_ptr<stream_engine> engine;
      os::thread thread;
    };
    ++handle_access::state(owner_)->background_work;
    run_in_background(
        [left = std::make_shared<remains>(remains{owner_, engine, std::move(thread_)})]() mutable {
          const auto last = std::move(left);
          finish(last->owner, *last->engine, last->thread);
          last->engine.reset();
          --handle_access::state(last->owner)->background_work;
        });
  }

  const cluster owner_;
  os::thread thread_;
};

} // namespace client

any_stream::any_stream(const cluster& nodes, detail::element in, std::vector<detail::stage> stages,
                       const stream_options& options)
    : handle(std::make_shared<client::stream_state>(
                 nodes, std::make_shared<client::stream_engine>(
                            nodes, in, client::legs_for(nodes, std::move(stages)), options)),
             client::handle_access::anchor(nodes)) {}

dtype any_stream::type() const {
  return state()->engine->item.type;
}

result<void> any_stream::push_bytes(std::span<const std::byte> items) const {
  return state()->engine->push(items);
}

future<void> any_stream::credit() const {
  return client::handle_access::anchored(state()->engine->credit(),
                                         std::make_shared<any_stream>(*this));
}

future<void> any_stream::flush() const {
  return client::handle_access::anchored(state()->engine->flush(),
                                         std::make_shared<any_stream>(*this));
}

} // namespace gpubridge
