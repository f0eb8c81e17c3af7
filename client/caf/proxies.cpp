#include <deque>
#include <map>
#include <mutex>
#include <unordered_map>

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>

#include <fmt/core.h>

#include <gpubridge/caf/messages.hpp>
#include <gpubridge/caf/then.hpp>

#include "client/caf/replies.hpp"
#include "cluster/runtime/seam/caf_version.hpp"
#include "os/ids.hpp"

namespace gpubridge::msg {

namespace {

/// CAF sends a message whole, and copies it thrice. Larger buffers go in parts.
constexpr std::uint64_t max_download_bytes = std::uint64_t{256} << 20U;

/// All that one actor has on the device. Each request gives a future of its reply.
class owner {
public:
  owner(cluster devices, device_filter filter)
      : cluster_(std::move(devices)), filter_(std::move(filter)),
        queue_(cluster_.device(filter_).queue()) {}
  owner(const owner&) = delete;
  owner& operator=(const owner&) = delete;
  ~owner() { queue_.cancel(); }

  future<kernel_handle> serve(compile& request) {
    const auto kernel = cluster_
                            .compile(std::move(request.code),
                                     {{request.entry}, queue_.device().info().target.architecture})
                            .entry(request.entry);
    kernels_.emplace(++last_id_, kernel);
    return kernel.warm(queue_.device()).transform([id = last_id_](compiled_kernel built) {
      return kernel_handle{id, std::move(built.info)};
    });
  }

  future<buffer_handle> serve(const allocate& request) {
    const auto made = queue_.allocate(request.type, request.count);
    return keep(made, made.ready());
  }

  future<buffer_handle> serve(upload& request) {
    const auto made = queue_.allocate(request.values.type,
                                      request.values.bits.size() / size_of(request.values.type));
    queue_.write(made, shared_bytes(std::move(request.values.bits)));
    return keep(made, queue_.flush());
  }

  result<future<done>> serve(write& request) {
    return find(request.to.id).map([&](const any_buffer& to) {
      const auto part = to.slice_bytes(request.offset_bytes, request.values.bits.size());
      queue_.write(part, shared_bytes(std::move(request.values.bits)));
      return flushed();
    });
  }

  result<future<done>> serve(const launch& request) {
    const auto kernel = kernels_.find(request.kernel.id);
    if (kernel == kernels_.end()) {
      return not_the_senders("kernel");
    }
    std::vector<gpubridge::argument> arguments;
    for (const auto& given : request.arguments) {
      if (given.buffer == 0) {
        arguments.emplace_back(given.value.type, given.value.bits);
      } else if (const auto found = buffers_.find(given.buffer); found != buffers_.end()) {
        arguments.emplace_back(found->second);
      } else {
        return not_the_senders("buffer");
      }
    }
    queue_.launch_with(kernel->second, request.shape, arguments);
    return flushed();
  }

  result<future<data>> serve(const download& request) {
    return find(request.from.id).and_then([&](const any_buffer& from) -> result<future<data>> {
      const auto count = std::min(
          request.max_bytes, from.size_bytes() - std::min(request.offset_bytes, from.size_bytes()));
      if (count > max_download_bytes) {
        return fail(errc::limit_exceeded,
                    fmt::format("{} bytes are over the {} of one download; ask for parts", count,
                                max_download_bytes));
      }
      return queue_.download(buffer<std::byte>(from.slice_bytes(request.offset_bytes, count)))
          .transform([type = from.type()](bytes bits) { return data{type, std::move(bits)}; });
    });
  }

  result<future<claim>> serve(const share& request) {
    return find(request.buffer.id).map([&](const any_buffer& memory) {
      return future<claim>(claim{queue_.share(memory, request.keep_for)});
    });
  }

  future<buffer_handle> serve(const adopt& request) {
    const auto adopted = cluster_.adopt(request.given.buffer);
    return keep(adopted, adopted.ready());
  }

  future<done> serve(const release& request) {
    forget(request.id);
    return future<done>(done{});
  }

  future<done> serve(const new_queue& /*request*/) {
    std::exchange(queue_, cluster_.device(filter_).queue()).cancel();
    return future<done>(done{});
  }

  /// That of the last handle that was made.
  std::uint64_t last_id() const { return last_id_; }

  void forget(std::uint64_t id) {
    buffers_.erase(id);
    kernels_.erase(id);
  }

private:
  static tl::unexpected<error> not_the_senders(const std::string& kind) {
    return fail(errc::stale_handle, "the " + kind +
                                        " has been released, or is not the sender's; a buffer "
                                        "passes between actors by share and adopt");
  }

  result<any_buffer> find(std::uint64_t id) const {
    const auto found = buffers_.find(id);
    return found != buffers_.end() ? result<any_buffer>(found->second) : not_the_senders("buffer");
  }

  future<buffer_handle> keep(const any_buffer& memory, future<void> ready) {
    buffers_.emplace(++last_id_, memory);
    return std::move(ready).transform(
        [made = buffer_handle{last_id_, memory.type(), memory.size_bytes()}] { return made; });
  }

  future<done> flushed() const {
    return queue_.flush().transform([] { return done{}; });
  }

  /// Far from any other owner's, on this device or another, and from 0.
  static std::uint64_t draw_first_id() { return os::random_number(1, UINT64_MAX / 2); }

  const cluster cluster_;
  const device_filter filter_;
  queue queue_;
  std::uint64_t last_id_ = draw_first_id();
  std::unordered_map<std::uint64_t, any_buffer> buffers_;
  std::unordered_map<std::uint64_t, any_kernel> kernels_;
};

class device_actor final : public caf::event_based_actor {
public:
  device_actor(caf::actor_config& config, cluster devices, device_filter filter)
      : event_based_actor(config), cluster_(std::move(devices)), filter_(std::move(filter)) {}

  caf::behavior make_behavior() override {
    net::seam::survive_stray_messages(*this);
    return handlers<compile, allocate, upload, write, msg::launch, download, share, adopt, release,
                    new_queue>();
  }

  /// Handles to this actor may outlive it, and must not keep the cluster running.
  void on_exit() override {
    owners_.clear();
    cluster_.reset();
  }

private:
  template <class... Requests>
  caf::behavior handlers() {
    return {[this](Requests& request) { answer(request); }...,
            [](net::seam::task& work) { work.run(); }};
  }

  template <class Request>
  void answer(Request& request) {
    const caf::strong_actor_ptr asker = current_sender();
    auto reply = make_response_promise();
    if (!asker) {
      return; // Nobody could own what it made, or hear why not.
    }
    if (refuses_version(reply, request.version)) {
      return;
    }
    auto& state = owner_for(asker);
    const auto id_before = state.last_id();
    auto pending = as_future(state.serve(request));
    const auto made = state.last_id() != id_before ? state.last_id() : 0;
    pending.then(this, [this, reply, made, who = asker->address()](auto outcome) mutable {
      if (outcome) {
        reply.deliver(std::move(*outcome));
        return;
      }
      if (const auto found = owners_.find(who); found != owners_.end()) {
        found->second.forget(made);
      }
      refuse(reply, std::move(outcome.error()));
    });
  }

  template <class T>
  static future<T> as_future(future<T> pending) {
    return pending;
  }

  template <class T>
  static future<T> as_future(result<future<T>> pending) {
    return pending ? std::move(*pending) : future<T>(fail(std::move(pending.error())));
  }

  owner& owner_for(const caf::strong_actor_ptr& asker) {
    const auto [place, is_new] = owners_.try_emplace(asker->address(), *cluster_, filter_);
    if (is_new) {
      asker->get()->attach_functor([this, device = address(), who = asker->address()] {
        if (const auto alive = caf::actor_cast<caf::actor>(device)) {
          net::seam::send(alive, {[this, who] { owners_.erase(who); }});
        }
      });
    }
    return place->second;
  }

  std::optional<cluster> cluster_;
  const device_filter filter_;
  std::map<caf::actor_addr, owner> owners_;
};

class compiler_actor final : public caf::event_based_actor {
public:
  compiler_actor(caf::actor_config& config, cluster nodes)
      : event_based_actor(config), cluster_(std::move(nodes)) {}

  caf::behavior make_behavior() override {
    net::seam::survive_stray_messages(*this);
    return {[this](build& request) { pass_on(request); }};
  }

  void on_exit() override { cluster_.reset(); }

private:
  void pass_on(build& request) {
    auto reply = make_response_promise();
    if (refuses_version(reply, request.version)) {
      return;
    }
    const auto compiling = cluster_->compile(std::move(request.code), std::move(request.what));
    compiling.ready().then(this, [reply, compiling](result<compilation> outcome) mutable {
      if (outcome) {
        reply.deliver(built{*outcome->code, outcome->cache});
      } else {
        refuse(reply, std::move(outcome.error()));
      }
    });
  }

  std::optional<cluster> cluster_;
};

class grain_actor final : public caf::event_based_actor {
public:
  grain_actor(caf::actor_config& config, any_grain grain)
      : event_based_actor(config), grain_(std::move(grain)) {}

  caf::behavior make_behavior() override {
    net::seam::survive_stray_messages(*this);
    return {[this](call& request) { pass_on(request); }};
  }

  void on_exit() override { grain_.reset(); }

private:
  void pass_on(call& request) {
    auto reply = make_response_promise();
    if (refuses_version(reply, request.version)) {
      return;
    }
    grain_->call_by_name(std::move(request.method), std::move(request.arguments))
        .then(this, [reply](result<bytes> outcome) mutable {
          if (outcome) {
            reply.deliver(answer{std::move(*outcome)});
          } else {
            refuse(reply, std::move(outcome.error()));
          }
        });
  }

  std::optional<any_grain> grain_;
};

class feed_actor final : public caf::event_based_actor {
public:
  feed_actor(caf::actor_config& config, any_stream target)
      : event_based_actor(config), target_(std::move(target)) {}

  caf::behavior make_behavior() override {
    net::seam::survive_stray_messages(*this);
    return {[this](items& request) { admit(request); }};
  }

  void on_exit() override {
    waiting_.clear();
    target_.reset();
  }

private:
  static constexpr std::size_t max_waiting = 1024;

  void admit(items& request) {
    auto reply = make_response_promise();
    if (refuses_version(reply, request.version)) {
      return;
    }
    if (!request.values.bits.empty() && request.values.type != target_->type()) {
      refuse(reply, {errc::argument_mismatch,
                     fmt::format("the stream takes {}, not {}", to_string(target_->type()),
                                 to_string(request.values.type))});
    } else if (waiting_.size() == max_waiting) {
      refuse(reply,
             {errc::overloaded,
              fmt::format("{} requests wait for the stream; wait for their answers", max_waiting)});
    } else {
      waiting_.emplace_back(std::move(request.values.bits), std::move(reply));
      if (waiting_.size() == 1) {
        await_stream();
      }
    }
  }

  void await_stream() {
    (waiting_.front().first.empty() ? target_->flush() : target_->credit())
        .then(this, [this](result<void> ready) {
          auto& [values, reply] = waiting_.front();
          const auto pushed = ready.and_then(
              [&, &given = values] { return given.empty() ? ready : target_->push_bytes(given); });
          // Unless another producer has taken the room.
          if (pushed) {
            reply.deliver(msg::done{});
            waiting_.pop_front();
          } else if (!ready || pushed.error().code != errc::overloaded) {
            refuse(reply, pushed.error());
            waiting_.pop_front();
          }
          if (!waiting_.empty()) {
            await_stream();
          }
        });
  }

  std::optional<any_stream> target_;
  std::deque<std::pair<bytes, caf::response_promise>> waiting_;
};

} // namespace

caf::actor spawn_feed(caf::actor_system& system, const any_stream& target) {
  return system.spawn<feed_actor>(target);
}

std::function<result<void>(data)> detail::sender_to(caf::actor receiver) {
  // A stream may outlast the receiver's actor system, which waits only for its own actors.
  struct lifetime {
    std::mutex mutex;
    bool has_ended = false;
  };
  const auto watched = std::make_shared<lifetime>();
  receiver->attach_functor([watched] {
    const std::scoped_lock lock(watched->mutex);
    watched->has_ended = true;
  });
  return [watched, receiver = std::move(receiver)](data values) -> result<void> {
    std::unique_lock lock(watched->mutex);
    if (watched->has_ended) {
      return fail(errc::cancelled, "the stream's subscriber has ended");
    }
    const caf::scoped_actor sender(receiver.home_system());
    lock.unlock();
    result<void> outcome;
    net::seam::request(sender, receiver, std::chrono::minutes(10), items{std::move(values)})
        .receive([](done) {}, [&](caf::error& failed) { outcome = fail(to_error(failed)); });
    return outcome;
  };
}

caf::actor spawn_compiler(caf::actor_system& system, const cluster& nodes) {
  return system.spawn<compiler_actor>(nodes);
}

caf::actor spawn_grain(caf::actor_system& system, const any_grain& grain) {
  return system.spawn<grain_actor>(grain);
}

caf::actor spawn_device(caf::actor_system& system, const cluster& nodes,
                        const device_filter& filter) {
  return system.spawn<device_actor>(nodes, filter);
}

} // namespace gpubridge::msg
