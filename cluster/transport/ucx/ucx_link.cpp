// The two ends agree on UCX by `ucx_signal`s over the socket:
//
//   offer     The node's first message.
//   address   The client's, once a large transfer has made it start a bulk channel; then the
//   node's.
//             Each end connects, and sends one payload as a greeting.
//   greeted   The greeting came. An end that has both said and heard this uses its bulk channel.
//   payload   The next write or read comes without its data, which is the bulk channel's next
//   payload. decline   The sender has no bulk channel, and will have none.

#include "cluster/transport/ucx/ucx_link.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include <poll.h>

#include <fmt/core.h>

#include "cluster/runtime/timers.hpp"
#include "cluster/transport/shared_memory/shared_memory_link.hpp"
#include "cluster/transport/sockets.hpp"
#include "cluster/transport/ucx/bulk_channel.hpp"
#include "cluster/transport/ucx/payload_joiner.hpp"
#include "os/log.hpp"

namespace gpubridge::net::ucx {

namespace {

using namespace std::chrono_literals;
using messages::ucx_signal;
using word = ucx_signal::word;

constexpr auto watch_interval = 500ms;

enum class side : std::uint8_t { node, client };

enum class phase : std::uint8_t {
  /// A client that has had no offer.
  plain,
  offered,
  connecting,
  connected,
  declined,
  closed,
};

bool starts_large_transfer(messages::message& message) {
  const auto* read = std::get_if<messages::read_step>(step_of(message));
  const auto* payload = payload_of(message);
  return (read != nullptr && read->from.size_bytes >= min_payload_bytes) ||
         (payload != nullptr && payload->size() >= min_payload_bytes);
}

class ucx_link final : public link,
                       public link_handler,
                       public std::enable_shared_from_this<ucx_link> {
public:
  ucx_link(side end, std::shared_ptr<link> socket, actor_ref<socket_broker> broker,
           std::chrono::milliseconds silence_limit, std::uint64_t max_message_bytes)
      : side_(end), socket_(std::move(socket)), broker_(std::move(broker)),
        silence_limit_(std::max(silence_limit, 2 * watch_interval)),
        max_payload_bytes_(std::min(max_message_bytes, messages::chunk_bytes)) {}

  void start(std::shared_ptr<link_handler> handler) override {
    handler_ = std::move(handler);
    if (side_ == side::node) {
      phase_ = phase::offered;
      socket_->send(ucx_signal{word::offer}, urgency::deferred);
    }
    socket_->start(shared_from_this());
  }

  void send(messages::message outgoing, urgency when) override {
    if (side_ == side::client && !wanted_ && starts_large_transfer(outgoing)) {
      wanted_ = true;
      std::invoke(on_io_thread(&ucx_link::take_up_offer));
    }
    auto* payload = payload_of(outgoing);
    if (payload == nullptr) {
      socket_->send(std::move(outgoing), when);
      return;
    }
    // Held to the end, so that no other payload comes between an announcement and its message.
    const std::scoped_lock lock(mutex_);
    if (sends_by_bulk_channel_ && payload->size() >= min_payload_bytes &&
        payload->size() <= messages::chunk_bytes) {
      bulk_channel_was_used_ = true;
      count_bulk_bytes(messages::bulk_path::ucx, payload->size());
      if (!bulk_channel_->send(std::exchange(*payload, {}))) {
        socket_->close(
            {errc::overloaded, peer_ + " does not take what it is sent", {}, outcome::unknown});
      }
      socket_->send(ucx_signal{word::payload}, urgency::deferred);
    }
    socket_->send(std::move(outgoing), when);
  }

  void flush() override { socket_->flush(); }
  std::size_t unsent_bytes() override { return socket_->unsent_bytes(); }
  void forbid_pauses() override { socket_->forbid_pauses(); }
  void close(error cause) override { socket_->close(std::move(cause)); }
  bool in_process() const override { return false; }

  void on_message(messages::message incoming) override {
    if (phase_ == phase::closed) {
      return;
    }
    if (auto* signal = std::get_if<ucx_signal>(&incoming)) {
      on_signal(std::move(*signal));
    } else if (inbox_.lets_pass(incoming)) {
      handler_->on_message(std::move(incoming));
    } else if (auto held = inbox_.add(std::move(incoming)); !held) {
      break_off(std::move(held.error()));
    }
  }

  void on_lull() override {
    has_heard_peer_ = true;
    while (auto whole = inbox_.next()) {
      if (whole->payload) {
        bulk_channel_->consume(*whole->payload);
        count_bulk_bytes(messages::bulk_path::ucx, whole->payload->size());
      }
      stalled_for_ = 0ms;
      handler_->on_message(std::move(whole->message));
    }
    watch();
    handler_->on_lull();
  }

  void on_closed(const error& cause) override {
    drop_bulk_channel(phase::closed);
    std::exchange(handler_, nullptr)->on_closed(cause);
  }

private:
  /// A function that has the I/O thread call `method`, unless the link has closed by then.
  template <class... Arguments>
  std::function<void(Arguments...)> on_io_thread(void (ucx_link::*method)(Arguments...)) {
    return [weak = weak_from_this(), broker = broker_, method](Arguments... arguments) {
      broker.tell([weak, method, ... kept = std::move(arguments)](socket_broker&) mutable {
        if (const auto self = weak.lock(); self && self->phase_ != phase::closed) {
          ((*self).*method)(std::move(kept)...);
        }
      });
    };
  }

  bool has_bulk_channel() const {
    return phase_ == phase::connecting || phase_ == phase::connected;
  }

  void on_signal(ucx_signal signal) {
    const bool may_connect =
        phase_ == (side_ == side::node ? phase::offered : phase::connecting) && !has_peer_address_;
    if (signal.what == word::payload && has_bulk_channel() && was_greeted_) {
      bulk_channel_was_used_ = true;
      inbox_.announce_payload();
    } else if (signal.what == word::offer && phase_ == phase::plain) {
      phase_ = phase::offered;
      take_up_offer();
    } else if (signal.what == word::address && may_connect && !signal.detail.empty()) {
      connect(std::move(signal.detail));
    } else if (signal.what == word::greeted && phase_ == phase::connecting) {
      peer_was_greeted_ = true;
      finish_connecting();
    } else if (signal.what == word::decline) {
      give_up({errc::node_lost, "at the other end, " + signal.detail});
    } else if (signal.what == word::payload || phase_ != phase::declined) {
      break_off({errc::protocol, "a signal about UCX came out of turn"});
    }
  }

  void take_up_offer() {
    if (wanted_ && phase_ == phase::offered) {
      start_bulk_channel();
    }
  }

  void start_bulk_channel() {
    phase_ = phase::connecting;
    auto started = bulk_channel::start({.host = local_endpoint(socket_->descriptor()).host,
                                        .max_payload_bytes = max_payload_bytes_,
                                        .on_open = on_io_thread(&ucx_link::on_bulk_channel_open),
                                        .on_payloads = on_io_thread(&ucx_link::on_payloads),
                                        .on_failure = on_io_thread(&ucx_link::give_up)});
    peer_ = peer_address(socket_->descriptor());
    if (!started) {
      give_up(std::move(started.error()));
      return;
    }
    bulk_channel_ = std::move(*started);
    watch();
  }

  void on_bulk_channel_open(std::string address) {
    if (has_bulk_channel()) {
      socket_->send(ucx_signal{word::address, std::move(address)}, urgency::immediate);
    }
  }

  void connect(std::string address) {
    has_peer_address_ = true;
    if (side_ == side::node) {
      start_bulk_channel();
    }
    if (has_bulk_channel()) {
      bulk_channel_->connect(std::move(address));
      bulk_channel_->send(
          shared_bytes(bytes(min_payload_bytes))); // Large enough to go as data will.
    }
  }

  void finish_connecting() {
    if (was_greeted_ && peer_was_greeted_) {
      phase_ = phase::connected;
      stalled_for_ = 0ms;
      std::unique_lock lock(mutex_);
      sends_by_bulk_channel_ = true;
      lock.unlock();
      os::log_info(fmt::format("bulk data to and from {} goes over UCX", peer_));
    }
  }

  void on_payloads(std::vector<shared_bytes> arrived) {
    // UCX reads the sender's own memory, which a sender that has hung up may have reused.
    if (!has_bulk_channel() || is_hung_up()) {
      return;
    }
    for (auto& payload : arrived) {
      if (std::exchange(was_greeted_, true)) {
        inbox_.add(std::move(payload));
      } else {
        bulk_channel_->consume(payload);
        socket_->send(ucx_signal{word::greeted}, urgency::immediate);
        finish_connecting();
      }
    }
    on_lull();
  }

  bool is_hung_up() const {
    pollfd state{socket_->descriptor(), POLLRDHUP, 0};
    return ::poll(&state, 1, 0) > 0;
  }

  /// Heartbeats show that the peer lives, but not that UCX gets through.
  bool awaits_bulk_channel() const {
    return phase_ == phase::connecting || inbox_.holds_messages();
  }

  void watch() {
    if (awaits_bulk_channel() && !std::exchange(watching_, true)) {
      start_timer(watch_interval, on_io_thread(&ucx_link::on_watch));
    }
  }

  /// Counts intervals, not the clock, so that a pause of this process is not blamed on the peer.
  /// A peer that sends no heartbeats is for the socket to judge, as it may only be paused.
  void on_watch() {
    watching_ = false;
    if (!awaits_bulk_channel()) {
      stalled_for_ = 0ms;
    } else if (stalled_for_ >= silence_limit_) {
      give_up(
          {errc::node_lost, fmt::format("UCX brought nothing for {} ms", stalled_for_.count())});
    } else {
      stalled_for_ += std::exchange(has_heard_peer_, false) ? watch_interval : 0ms;
      watch();
    }
  }

  void give_up(error cause) {
    // A socket that is closing is about to say why, and knows better.
    if ((!has_bulk_channel() && phase_ != phase::offered) || is_hung_up()) {
      return;
    }
    drop_bulk_channel(phase::declined);
    peer_ = peer_address(socket_->descriptor());
    if (bulk_channel_was_used_) {
      break_off(std::move(cause));
      return;
    }
    os::log_warning(
        fmt::format("bulk data to and from {} stays on the socket: {}", peer_, cause.message));
    socket_->send(ucx_signal{word::decline, std::move(cause.message)}, urgency::immediate);
  }

  void break_off(error cause) {
    drop_bulk_channel(phase::closed);
    const auto socket = socket_->descriptor();
    cause.message =
        fmt::format("the connection between {} and {} ended: {}", to_string(local_endpoint(socket)),
                    peer_address(socket), cause.message);
    cause.work = outcome::unknown;
    socket_->send(messages::goodbye{cause}, urgency::immediate);
    socket_->close(std::move(cause));
  }

  void drop_bulk_channel(phase next) {
    phase_ = next;
    inbox_ = {};
    std::unique_lock lock(mutex_);
    sends_by_bulk_channel_ = false;
    const auto dropped = std::move(bulk_channel_);
    lock.unlock();
  }

  const side side_;
  const std::shared_ptr<link> socket_;
  const actor_ref<socket_broker> broker_;
  const std::chrono::milliseconds silence_limit_;
  const std::uint64_t max_payload_bytes_;
  std::atomic<bool> wanted_ = false;
  std::atomic<bool> bulk_channel_was_used_ = false;

  // The I/O thread's own, once the link has started.
  std::shared_ptr<link_handler> handler_;
  phase phase_ = phase::plain;
  bool has_peer_address_ = false;
  bool was_greeted_ = false;
  bool peer_was_greeted_ = false;
  payload_joiner inbox_;
  bool watching_ = false;
  bool has_heard_peer_ = false;
  std::chrono::milliseconds stalled_for_{};

  std::mutex mutex_;
  /// While it is set, `bulk_channel_` and `peer_` do not change, and senders may use them.
  bool sends_by_bulk_channel_ = false;
  std::unique_ptr<bulk_channel> bulk_channel_;
  std::string peer_;
};

} // namespace

std::shared_ptr<link> offering(std::shared_ptr<link> socket, actor_ref<socket_broker> broker,
                               std::chrono::milliseconds silence_limit,
                               std::uint64_t max_message_bytes) {
  return std::make_shared<ucx_link>(side::node, std::move(socket), std::move(broker), silence_limit,
                                    max_message_bytes);
}

std::shared_ptr<link> accepting(std::shared_ptr<link> socket, actor_ref<socket_broker> broker,
                                std::chrono::milliseconds silence_limit) {
  return std::make_shared<ucx_link>(side::client, std::move(socket), std::move(broker),
                                    silence_limit, messages::chunk_bytes);
}

std::shared_ptr<link> dial(const actor_ref<socket_broker>& broker, std::string address,
                           std::chrono::milliseconds silence_limit,
                           shared_credentials credentials) {
  return accepting(with_shared_memory(net::dial(broker, std::move(address), silence_limit,
                                                std::move(credentials))),
                   broker, silence_limit);
}

} // namespace gpubridge::net::ucx
