#include "cluster/transport/socket_link.hpp"

#include <atomic>
#include <mutex>
#include <optional>
#include <thread>

#include <fcntl.h>
#include <sys/socket.h>

#include <fmt/core.h>

#include "cluster/runtime/timers.hpp"
#include "cluster/transport/connection_limiter.hpp"
#include "cluster/transport/frame_reader.hpp"
#include "cluster/transport/frame_writer.hpp"
#include "cluster/transport/keepalive.hpp"
#include "cluster/transport/rights.hpp"
#include "cluster/transport/sockets.hpp"
#include "cluster/transport/tls/cipher.hpp"
#include "os/fork.hpp"
#include "os/log.hpp"
#include "os/system_error.hpp"

namespace gpubridge::net {

namespace {

using namespace std::chrono_literals;

constexpr auto heartbeat_interval = 500ms;
/// A client's host may be silent this many times as long as a node: by default, a minute.
constexpr int host_silence_factor = 12;

/// A node's answers hold compiled code, which no setting of the asking side bounds.
constexpr std::uint64_t max_reply_bytes = std::uint64_t{1} << 30U;

/// What the links of one listener share, on the I/O thread.
struct entrance {
  connection_limiter door{connection_limiter::affordable()};
  std::function<void(std::shared_ptr<link>)> accept;
};

/// Bytes go straight to the socket while it takes them, which spares CAF's copy and an extra turn
/// of its event loop. When it is full, the next few go to the broker, whose report of having
/// written them is the sign to go on.
class socket_link final : public link,
                          public socket_handler,
                          public std::enable_shared_from_this<socket_link> {
public:
  socket_link(actor_ref<socket_broker> broker, std::string peer,
              std::chrono::milliseconds silence_limit, std::uint64_t max_message_bytes,
              shared_credentials credentials)
      : broker_(std::move(broker)), peer_(std::move(peer)),
        silence_limit_(std::max<std::chrono::milliseconds>(silence_limit, 2 * heartbeat_interval)),
        credentials_(std::move(credentials)),
        reader_(max_message_bytes, [this](const shared_bytes& frame) {
          frame.size() > 0 ? deliver(frame) : on_greeting();
          return handler_ != nullptr;
        }) {}

  /// For an accepted link, on the I/O thread. It costs no more than one timer, and nobody hears of
  /// it, until the peer has greeted.
  void await_greeting(std::shared_ptr<entrance> way_in) {
    entrance_ = std::move(way_in);
    const auto drop = [weak = weak_from_this()] {
      if (const auto self = weak.lock()) {
        self->close({errc::unreachable, self->peer_ + " did not greet in time"});
      }
    };
    permit_ = entrance_->door.enter(host(), drop);
    const std::scoped_lock lock(mutex_);
    timer_ = start_deadline(silence_limit_, drop);
  }

  /// On the I/O thread. The link keeps a duplicate, so that its own descriptor cannot come to
  /// mean another socket when the broker closes this one.
  bool attach(int socket) {
    const std::scoped_lock lock(mutex_);
    if (!cause_) {
      broker_socket_ = socket;
      socket_.reset(::fcntl(socket, F_DUPFD_CLOEXEC, 0));
      broker_socket_guard_.emplace(socket);
      socket_guard_.emplace(socket_.get());
    }
    return static_cast<bool>(socket_);
  }

  void start(std::shared_ptr<link_handler> handler) override {
    handler_ = std::move(handler);
    if (!socket_) {
      if (credentials_) {
        const std::scoped_lock lock(mutex_);
        cipher_ = std::make_unique<tls::cipher>(credentials_, host());
      }
      std::thread([self = weak_from_this(), broker = broker_, peer = peer_,
                   limit = silence_limit_] {
        auto socket = std::make_shared<result<os::unique_fd>>(connect_to(peer, limit));
        broker.tell([self, socket](socket_broker& io) {
          if (const auto alive = self.lock()) {
            alive->on_connected(io, std::move(*socket));
          }
        });
      }).detach();
    }
    on_io_thread(&socket_link::beat);
  }

  void send(messages::message outgoing, urgency when) override {
    std::unique_lock lock(mutex_);
    if (cause_) {
      return;
    }
    if (!writer_.append(outgoing)) {
      shut({errc::overloaded, peer_ + " does not read what it is sent", {}, outcome::unknown});
    } else if (when == urgency::immediate) {
      write_out(lock);
    } else if (when == urgency::batched) {
      schedule_write();
    }
  }

  void flush() override {
    std::unique_lock lock(mutex_);
    write_out(lock);
  }

  std::size_t unsent_bytes() override {
    const std::scoped_lock lock(mutex_);
    return writer_.waiting_bytes();
  }

  void forbid_pauses() override { allows_pauses_ = false; }

  void close(error cause) override {
    const std::scoped_lock lock(mutex_);
    shut(std::move(cause));
  }

  bool in_process() const override { return false; }
  int descriptor() const override { return socket_.get(); }

  void on_data(std::span<const std::byte> data) override {
    if (has_finished_ || (!std::exchange(has_spoken_, true) && !agrees_on_tls(data.front()))) {
      return;
    }
    const bool was_shaking_hands = cipher_ && !cipher_->is_established();
    if (const auto read = reader_.read(data, socket_.get(), cipher_.get()); !read) {
      refuse(read.error());
      return;
    }
    if (was_shaking_hands) {
      flush();
    }
    if (reader_.greeted()) {
      silent_for_ = 0ms;
    }
    if (handler_) {
      handler_->on_lull();
    }
  }

  void on_drained() override {
    std::unique_lock lock(mutex_);
    writing_ = false;
    write_out(lock);
  }

  void on_socket_closed() override {
    // A write that failed may have come before the reading of the peer's reason.
    std::array<std::byte, probe_bytes> last{};
    if (const auto count = ::recv(socket_.get(), last.data(), last.size(), MSG_DONTWAIT);
        count > 0 && !reader_.greeted() && !entrance_) {
      on_data(std::span(last).first(count));
    }
    close(lost("the connection was closed"));
    finish();
  }

private:
  std::string host() const { return parse_endpoint(peer_).value_or(endpoint{peer_}).host; }

  bool agrees_on_tls(std::byte first) {
    if (!credentials_) {
      return true;
    }
    if (tls::starts_record(first)) {
      if (entrance_) {
        cipher_ = std::make_unique<tls::cipher>(credentials_, "");
      }
      return true;
    }
    if (entrance_) {
      credentials_ = nullptr; // So that it can be told. Nothing else has been sent.
      refuse({errc::not_trusted, "it shows no certificate"},
             "the node takes only connections with a certificate; give --tls-dir");
    } else {
      refuse({errc::not_trusted, "it does not speak TLS; start it with --tls-dir too"});
    }
    return false;
  }

  void on_greeting() {
    if (!entrance_) {
      return;
    }
    cancel_timer(timer_);
    if (const auto admitted = entrance_->door.admit(permit_); !admitted) {
      refuse(admitted.error());
      return;
    }
    is_admitted_ = true;
    entrance_->accept(shared_from_this());
  }

  void deliver(const shared_bytes& frame) {
    auto incoming = messages::decode_message(frame);
    if (!incoming) {
      refuse(incoming.error());
    } else if (const auto* farewell = std::get_if<messages::goodbye>(&*incoming)) {
      close(farewell->cause);
      finish();
    } else if ((peer_is_client_ || (cipher_ && !cipher_->peer_is_node())) &&
               !clients_may_send(*incoming)) {
      refuse({errc::not_trusted, "a client is not allowed what only nodes send"});
    } else if (cipher_ && !cipher_->peer_is_node() && needs_node_certificate(*incoming)) {
      const error refusal{errc::not_trusted,
                          "reading or changing the grains' saved state needs a node's certificate, "
                          "and this connection has a client's"};
      send(messages::reply{std::get<messages::request>(*incoming).id, refusal}, urgency::immediate);
    } else if (entrance_ && std::holds_alternative<messages::client_greeting>(*incoming)) {
      peer_is_client_ = true;
      send(messages::client_greeting{}, urgency::immediate);
    } else if (handler_) {
      handler_->on_message(std::move(*incoming));
    }
  }

  void on_io_thread(void (socket_link::*step)()) {
    broker_.tell([self = shared_from_this(), step](socket_broker&) { ((*self).*step)(); });
  }

  void on_connected(socket_broker& io, result<os::unique_fd> socket) {
    if (!socket) {
      close(socket.error());
    } else if (attach(socket->get())) {
      enable_keepalive(socket->get());
      io.adopt(std::move(*socket), shared_from_this());
      flush();
    } else {
      close(os::system_failure("cannot reach " + peer_, errno, errc::unreachable).value());
    }
  }

  /// Silence is counted in beats, not by the clock, so that a pause of this process is not
  /// blamed on the peer.
  void beat() {
    if (peer_is_client_ && allows_pauses_) {
      watch_host();
    } else if (silent_for_ >= silence_limit_) {
      close(lost(fmt::format("no answer for {} ms", silent_for_.count())));
    }
    silent_for_ += heartbeat_interval;
    std::unique_lock lock(mutex_);
    if (cause_) {
      return;
    }
    writer_.append_heartbeat();
    timer_ = start_timer(heartbeat_interval,
                         [self = shared_from_this()] { self->on_io_thread(&socket_link::beat); });
    write_out(lock);
  }

  void watch_host() {
    const auto segments = segments_received(socket_.get());
    const bool has_answered = std::exchange(segments_, segments) != segments || silent_for_ == 0ms;
    host_silent_for_ = has_answered ? 0ms : host_silent_for_ + heartbeat_interval;
    if (host_silent_for_ / host_silence_factor >= silence_limit_) {
      close(lost(fmt::format("its host has not answered for {} ms", host_silent_for_.count())));
    }
  }

  error lost(const std::string& reason) const {
    if (reader_.greeted()) {
      return {errc::node_lost, fmt::format("lost {}: {}", peer_, reason), {}, outcome::unknown};
    }
    return {
        errc::unreachable, fmt::format("cannot reach {}: {}", peer_, reason), {}, outcome::unknown};
  }

  /// The peer is `told` the flaw's own message, unless there is a better one.
  void refuse(error flaw, const std::string& told = {}) {
    flaw.work = outcome::unknown;
    send(messages::goodbye{{flaw.code, told.empty() ? flaw.message : told, {}, flaw.work}},
         urgency::immediate);
    flaw.message =
        fmt::format("{} {}: {}", entrance_ ? "refused" : "cannot use", peer_, flaw.message);
    if (const auto line =
            entrance_ ? entrance_->door.report(flaw.message, std::chrono::steady_clock::now()) : "";
        !line.empty()) {
      os::log_warning(line);
    }
    close(std::move(flaw));
    finish();
  }

  void on_write_turn() {
    std::unique_lock lock(mutex_);
    write_scheduled_ = false;
    write_out(lock);
  }

  void schedule_write() {
    if (!writing_ && !std::exchange(write_scheduled_, true)) {
      on_io_thread(&socket_link::on_write_turn);
    }
  }

  void write_out(std::unique_lock<std::mutex>& lock) {
    if (writing_ || !socket_ || cause_ || !has_unsent()) {
      return;
    }
    writing_ = true;
    auto probe = writer_.write_some(lock, socket_.get(), cipher_.get());
    writing_ = probe.has_value();
    if (probe) {
      // Under the lock, so that `on_drained` cannot come before `writing_` is set.
      broker_.tell([self = shared_from_this(), probe = std::move(*probe)](socket_broker& io) {
        if (!self->has_finished_) {
          io.write(self->broker_socket_, probe);
        }
      });
    }
    if (cause_) {
      writer_.discard();
    } else if (!writing_ && has_unsent()) {
      schedule_write();
    }
  }

  /// An accepted link with TLS has no cipher until the peer has spoken.
  bool has_unsent() const {
    return (cipher_ || !credentials_) && writer_.has_unsent(cipher_.get());
  }

  /// With the lock held. The first cause is the one that counts.
  void shut(error cause) {
    if (cause_) {
      return;
    }
    cause_ = std::move(cause);
    writer_.discard();
    cancel_timer(timer_);
    if (socket_) {
      ::shutdown(socket_.get(), SHUT_RDWR);
    }
    on_io_thread(&socket_link::finish);
  }

  void finish() {
    if (!std::exchange(has_finished_, true) && entrance_) {
      entrance_->door.leave(permit_, is_admitted_);
    }
    if (const auto handler = std::exchange(handler_, nullptr)) {
      handler->on_closed(*cause_);
    }
  }

  const actor_ref<socket_broker> broker_;
  const std::string peer_;
  const std::chrono::milliseconds silence_limit_;

  // These stay as they are once the link has started.
  shared_credentials credentials_;
  std::unique_ptr<tls::cipher> cipher_;

  // The I/O thread's own, once the link has started.
  std::shared_ptr<link_handler> handler_;
  frame_reader reader_;
  /// Null for a link that this side has dialled.
  std::shared_ptr<entrance> entrance_;
  connection_limiter::permit permit_;
  bool has_spoken_ = false;
  bool is_admitted_ = false;
  bool has_finished_ = false;
  std::chrono::milliseconds silent_for_{};
  bool peer_is_client_ = false;
  std::uint32_t segments_ = 0;
  std::chrono::milliseconds host_silent_for_{};
  int broker_socket_ = -1;
  std::optional<os::close_on_fork> broker_socket_guard_;
  std::optional<os::close_on_fork> socket_guard_;

  std::atomic<bool> allows_pauses_ = true;

  std::mutex mutex_;
  os::unique_fd socket_;
  frame_writer writer_;
  /// From the start of a write until the socket has room again.
  bool writing_ = false;
  bool write_scheduled_ = false;
  /// Of the next beat, or of the end of the wait for a greeting.
  timer_id timer_ = 0;
  std::optional<error> cause_;
};

} // namespace

std::shared_ptr<link> dial(const actor_ref<socket_broker>& broker, std::string address,
                           std::chrono::milliseconds silence_limit,
                           shared_credentials credentials) {
  return std::make_shared<socket_link>(broker, std::move(address), silence_limit, max_reply_bytes,
                                       std::move(credentials));
}

void serve(const actor_ref<socket_broker>& broker, os::unique_fd listener,
           std::chrono::milliseconds silence_limit, std::uint64_t max_message_bytes,
           std::function<void(std::shared_ptr<link>)> accept, shared_credentials credentials) {
  const auto way_in = std::make_shared<entrance>();
  way_in->accept = std::move(accept);
  auto admit = [=, credentials =
                       std::move(credentials)](int socket) -> std::shared_ptr<socket_handler> {
    auto accepted = std::make_shared<socket_link>(broker, peer_address(socket), silence_limit,
                                                  max_message_bytes, credentials);
    if (!accepted->attach(socket)) {
      return nullptr;
    }
    accepted->await_greeting(way_in);
    return accepted;
  };
  broker.tell(
      [socket = std::make_shared<os::unique_fd>(std::move(listener)),
       admit = std::move(admit)](socket_broker& io) { io.accept_on(std::move(*socket), admit); });
}

} // namespace gpubridge::net
