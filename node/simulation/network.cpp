#include "node/simulation/network.hpp"

#include <deque>

#include <fmt/core.h>

#include "cluster/runtime/exception_guard.hpp"
#include "cluster/transport/frame_guard.hpp"
#include "cluster/transport/outbox.hpp"
#include "cluster/transport/rights.hpp"

namespace gpubridge::testing {

namespace {

using namespace std::chrono_literals;

// As on sockets.
constexpr auto heartbeat_interval = 500ms;
constexpr int host_silence_factor = 12;

bytes frame_of(const messages::message& outgoing) {
  net::outbox pieces;
  pieces.append(outgoing);
  pieces.seal();
  bytes frame;
  frame.reserve(pieces.size_bytes());
  while (!pieces.empty()) {
    const auto next = pieces.next_pieces().front();
    const auto* const first = static_cast<const std::byte*>(next.iov_base);
    frame.insert(frame.end(), first, first + next.iov_len);
    pieces.consume(next.iov_len);
  }
  return frame;
}

} // namespace

/// An end holds what is on its way to it. Once closed, it no longer touches the network, which may
/// have gone.
class network::link_end final : public net::link, public std::enable_shared_from_this<link_end> {
public:
  link_end(network& wires, std::uint64_t id, std::shared_ptr<host> own, std::string peer_address)
      : wires_(wires), id_(id), own_(std::move(own)), peer_address_(std::move(peer_address)),
        guard_(own_->max_message_bytes) {
    std::ignore = guard_.admit(std::as_bytes(std::span(net::preface)));
  }

  bool belongs_to(const host& other) const { return own_.get() == &other; }

  /// For the end that has dialled.
  void connect_to(const std::shared_ptr<host>& node) {
    peer_host_ = node;
    is_refused_ = node->state != host::fate::alive;
    if (!is_refused_) {
      const auto far = wires_.make_end(node, own_->address);
      far->peer_ = weak_from_this();
      far->peer_host_ = own_;
      far->is_unaccepted_ = true;
      peer_ = far;
    }
  }

  void start(std::shared_ptr<net::link_handler> handler) override {
    handler_ = std::move(handler);
    if (cause_) {
      report_closing();
      return;
    }
    review();
    if (const auto peer = peer_.lock()) {
      peer->review();
    }
  }

  void send(messages::message outgoing, net::urgency when) override {
    own_->owner->check_thread();
    if (const auto peer = peer_.lock(); peer && !cause_ && !peer->cause_) {
      peer->arriving_bytes_ += peer->arriving_.emplace_back(frame_of(outgoing)).size();
      ++peer->unwritten_;
      if (when == net::urgency::immediate) {
        flush();
      }
      peer->schedule();
    }
  }

  void flush() override {
    if (const auto peer = peer_.lock()) {
      peer->unwritten_ = 0;
    }
  }

  std::size_t unsent_bytes() override {
    const auto peer = peer_.lock();
    return peer ? peer->arriving_bytes_ : 0;
  }

  void close(error cause) override {
    own_->owner->check_thread();
    if (cause_) {
      return;
    }
    const auto self = shared_from_this();
    cause_ = std::move(cause);
    arriving_.clear();
    arriving_bytes_ = 0;
    own_->owner->cancel_timer(silence_timer_);
    wires_.ends_.erase(id_);
    report_closing();
    if (const auto peer = peer_.lock(); peer && !peer->cause_) {
      peer->on_peer_closed();
    }
  }

  bool in_process() const override { return false; }

  void review() {
    if (cause_) {
      return;
    }
    auto& owner = *own_->owner;
    if (const auto limit = silence_limit(); !limit) {
      owner.cancel_timer(std::exchange(silence_timer_, 0));
    } else if (silence_timer_ == 0) {
      const auto give_up = [self = shared_from_this(), limit] {
        self->close(self->lost(fmt::format("no answer for {} ms", limit->count())));
      };
      const auto since_last_beat = owner.chance().below(heartbeat_interval / 1ms);
      silence_timer_ = owner.start_timer(*limit + (since_last_beat * 1ms), give_up, true);
    }
    schedule();
  }

  error lost(const std::string& reason) const {
    return {has_heard_ ? errc::node_lost : errc::unreachable,
            fmt::format("{} {}: {}", has_heard_ ? "lost" : "cannot reach", peer_address_, reason),
            {},
            outcome::unknown};
  }

private:
  /// Whether anything can come from the peer's machine.
  bool is_reachable() const {
    return !wires_.is_cut(own_->address, peer_address_) &&
           (peer_host_->state != host::fate::vanished ||
            wires_.nodes_.at(peer_address_) != peer_host_);
  }

  bool is_peer_gone() const {
    const auto peer = peer_.lock();
    return !peer || peer->cause_;
  }

  /// Empty while heartbeats come, or are not asked for.
  std::optional<std::chrono::milliseconds> silence_limit() const {
    if (peer_host_->is_client) {
      return is_reachable() ? std::nullopt
                            : std::optional(own_->silence_limit * host_silence_factor);
    }
    const auto peer = peer_.lock();
    const bool is_silent =
        !is_reachable() ||
        (!is_peer_gone() && (peer->is_unaccepted_ || peer_host_->owner->is_paused()));
    return is_silent ? std::optional(own_->silence_limit) : std::nullopt;
  }

  /// What the peer had not written to its socket may be lost. After a power cut, anything may.
  void on_peer_closed() {
    const bool has_vanished = peer_host_->state == host::fate::vanished;
    const auto at_risk = has_vanished ? arriving_.size() : std::min(unwritten_, arriving_.size());
    for (auto count = own_->owner->chance().below(at_risk + 1); count != 0; --count) {
      arriving_bytes_ -= arriving_.back().size();
      arriving_.pop_back();
    }
    review();
  }

  bool has_news() const {
    if (cause_ || !is_reachable()) {
      return false;
    }
    if (is_unaccepted_) {
      return own_->accept != nullptr;
    }
    const auto peer = peer_.lock();
    return handler_ &&
           (!arriving_.empty() || is_peer_gone() || (!has_heard_ && !peer->is_unaccepted_));
  }

  void schedule() {
    if (!is_scheduled_ && has_news()) {
      is_scheduled_ = true;
      auto& chance = own_->owner->chance();
      const auto waking = chance.wake_up(); // Apart, as compilers order operands differently.
      own_->owner->after(chance.spread(10us, 4) + waking,
                         [self = shared_from_this()] { self->take_turn(); });
    }
  }

  void take_turn() {
    is_scheduled_ = false;
    if (!has_news()) {
      return;
    }
    if (std::exchange(is_unaccepted_, false)) {
      has_heard_ = true;
      own_->accept(shared_from_this());
    } else if (!arriving_.empty()) {
      has_heard_ = true;
      if (!net::run_guarded("the handling of a connection", [this] { deliver_some(); })) {
        close(lost("the connection was closed"));
      }
    } else if (!is_peer_gone()) {
      has_heard_ = true;
    } else if (is_refused_) {
      close({errc::unreachable, "cannot reach " + peer_address_ + ": Connection refused"});
    } else {
      close(lost("the connection was closed"));
    }
    if (!cause_) {
      schedule();
    }
  }

  void deliver_some() {
    const auto handler = handler_;
    for (auto count = own_->owner->chance().share_of(arriving_.size());
         count != 0 && !arriving_.empty(); --count) {
      const auto frame = std::move(arriving_.front());
      arriving_.pop_front();
      arriving_bytes_ -= frame.size();
      wires_.note_arrival(own_->owner->now(), frame);
      auto incoming = guard_.admit(frame).and_then([](const std::vector<shared_bytes>& whole) {
        return messages::decode_message(whole.at(0));
      });
      if (!incoming) {
        refuse(incoming.error());
      } else if (const auto* const farewell = std::get_if<messages::goodbye>(&*incoming)) {
        close(farewell->cause);
      } else if (peer_host_->is_client && !net::clients_may_send(*incoming)) {
        refuse({errc::not_trusted, "a client is not allowed what only nodes send"});
      } else {
        handler->on_message(std::move(*incoming));
      }
    }
    handler->on_lull();
  }

  void refuse(error flaw) {
    flaw.work = outcome::unknown;
    send(messages::goodbye{flaw}, net::urgency::immediate);
    close(std::move(flaw));
  }

  void report_closing() {
    if (const auto handler = std::exchange(handler_, nullptr)) {
      // An event that ends with its process tells the handler too, whose requests would else leak.
      const auto tell = [handler, cause = *cause_](void*) {
        net::run_guarded("the closing of a connection", [&] { handler->on_closed(cause); });
      };
      own_->owner->soon([telling = std::shared_ptr<void>(nullptr, tell)] {});
    }
  }

  network& wires_;
  const std::uint64_t id_;
  const std::shared_ptr<host> own_;
  const std::string peer_address_;
  std::shared_ptr<host> peer_host_;
  std::weak_ptr<link_end> peer_;
  std::shared_ptr<net::link_handler> handler_;
  net::frame_guard guard_;

  std::deque<bytes> arriving_;
  std::size_t arriving_bytes_ = 0;
  /// How many of the last frames the peer has sent since it last wrote to its socket for certain.
  std::size_t unwritten_ = 0;

  /// Nobody listened, so nothing that was sent has left.
  bool is_refused_ = false;
  bool is_unaccepted_ = false;
  bool has_heard_ = false;
  bool is_scheduled_ = false;
  std::uint64_t silence_timer_ = 0;
  std::optional<error> cause_;
};

void network::bind(const std::shared_ptr<host>& node) {
  nodes_[node->address] = node;
  review();
}

std::function<std::shared_ptr<net::link>(const std::string&)>
network::dialer_for(std::shared_ptr<host> from) {
  return [this, from = std::move(from)](const std::string& address) -> std::shared_ptr<net::link> {
    from->owner->check_thread();
    if (from->state != host::fate::alive) {
      return net::make_failed_link({errc::unreachable, from->address + " has ended"});
    }
    const auto found = nodes_.find(address);
    if (found == nodes_.end()) {
      return net::make_failed_link({errc::unreachable, "no simulated node is at " + address});
    }
    const auto near = make_end(from, address);
    near->connect_to(found->second);
    return near;
  };
}

void network::remove(host& gone, host::fate how) {
  gone.state = how;
  gone.accept = nullptr;
  for (const auto& [id, end] : std::map(ends_)) {
    if (end->belongs_to(gone)) {
      end->close(end->lost("this process was killed"));
    }
  }
  review();
}

void network::cut(const std::string& one, const std::string& other) {
  cuts_.insert(std::minmax(one, other));
}

void network::heal() {
  cuts_.clear();
}

void network::review() {
  for (const auto& [id, end] : ends_) {
    end->review();
  }
}

bool network::is_cut(const std::string& one, const std::string& other) const {
  return !cuts_.empty() && cuts_.contains(std::minmax(one, other));
}

std::shared_ptr<network::link_end> network::make_end(std::shared_ptr<host> own,
                                                     std::string peer_address) {
  const auto id = ++last_end_;
  return ends_[id] = std::make_shared<link_end>(*this, id, std::move(own), std::move(peer_address));
}

void network::note_arrival(process::time_point when, std::span<const std::byte> frame) {
  constexpr std::uint64_t odd_factor = 0x9e37'79b9'7f4a'7c15;
  const auto content =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(frame.data()), frame.size()});
  fingerprint_ = (fingerprint_ * odd_factor) + content + when.time_since_epoch().count();
}

} // namespace gpubridge::testing
