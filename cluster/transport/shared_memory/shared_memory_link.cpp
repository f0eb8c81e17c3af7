// Each direction has a region of its own, and its two ends agree on it by `region_signal`s:
//
//   region_offer    The sender's, with its first large payload.
//   region_verdict  The receiver has mapped the region and found the offer's secret in it, or says
//                   why not.
//   region_slot     The next message comes without its payload, which is in that slot.
//
// A payload goes by the socket until the verdict has come, and whenever no slot is free.

#include "cluster/transport/shared_memory/shared_memory_link.hpp"

#include <mutex>

#include "cluster/runtime/timers.hpp"
#include "cluster/transport/bulk_data.hpp"
#include "cluster/transport/shared_memory/slot_region.hpp"
#include "os/child_process.hpp"
#include "os/fork.hpp"
#include "os/log.hpp"

namespace gpubridge::net {

namespace {

using namespace std::chrono_literals;
using messages::bulk_path;
using messages::region_signal;

/// A region that has not been used for this long gives its memory back.
constexpr auto idle_time = 2s;

struct refusal_record {
  std::mutex mutex;
  std::string last;
};

void note_refusal(const std::string& reason) {
  auto& record = os::per_process<refusal_record>();
  const std::scoped_lock lock(record.mutex);
  record.last = reason;
}

result<void> check_allowed() {
  if (os::variable("GPUBRIDGE_SHARED_MEMORY") == "off") {
    return fail(errc::unsupported, "GPUBRIDGE_SHARED_MEMORY is off");
  }
  return {};
}

/// Shared by the I/O thread and the timer that lets an incoming region rest.
struct use_watch {
  /// True if the caller has to start the timer.
  bool note_use() {
    const std::scoped_lock lock(mutex);
    was_used = true;
    return !std::exchange(has_timer, true);
  }

  std::mutex mutex;
  bool was_used = false;
  bool has_timer = false;
};

void rest_later(const std::weak_ptr<slot_region>& region, const std::shared_ptr<use_watch>& watch) {
  start_timer(idle_time, [region, watch] {
    if (const auto alive = region.lock()) {
      const std::scoped_lock lock(watch->mutex);
      watch->has_timer = std::exchange(watch->was_used, false) || !alive->rest();
      if (watch->has_timer) {
        rest_later(region, watch);
      }
    }
  });
}

class shared_memory_link final : public link,
                                 public link_handler,
                                 public std::enable_shared_from_this<shared_memory_link> {
public:
  explicit shared_memory_link(std::shared_ptr<link> socket) : socket_(std::move(socket)) {}

  void start(std::shared_ptr<link_handler> handler) override {
    handler_ = std::move(handler);
    socket_->start(shared_from_this());
  }

  void send(messages::message outgoing, urgency when) override {
    auto* const payload = payload_of(outgoing);
    if (payload == nullptr) {
      socket_->send(std::move(outgoing), when);
      return;
    }
    // Held to the end, so that no other payload comes between a slot and its message.
    const std::scoped_lock lock(mutex_);
    if (const auto size = payload->size(); size >= min_payload_bytes) {
      const auto slot = size <= messages::chunk_bytes ? put(*payload) : std::nullopt;
      count_bulk_bytes(slot ? bulk_path::shared_memory : bulk_path::socket, size);
      if (slot) {
        *payload = {};
        socket_->send(region_signal{messages::region_slot{*slot, size}}, urgency::deferred);
      }
    }
    socket_->send(std::move(outgoing), when);
  }

  void flush() override { socket_->flush(); }
  std::size_t unsent_bytes() override { return socket_->unsent_bytes(); }
  void forbid_pauses() override { socket_->forbid_pauses(); }
  void close(error cause) override { socket_->close(std::move(cause)); }
  bool in_process() const override { return false; }
  int descriptor() const override { return socket_->descriptor(); }

  void on_message(messages::message incoming) override {
    if (has_broken_off_) {
      return;
    }
    if (const auto* signal = std::get_if<region_signal>(&incoming)) {
      std::visit([this](const auto& word) { this->hear(word); }, signal->word);
      return;
    }
    if (auto* const payload = payload_of(incoming); payload != nullptr && announced_) {
      *payload = *std::exchange(announced_, std::nullopt);
      count_bulk_bytes(bulk_path::shared_memory, payload->size());
    } else if (payload != nullptr && payload->size() >= min_payload_bytes) {
      count_bulk_bytes(bulk_path::socket, payload->size());
    }
    handler_->on_message(std::move(incoming));
  }

  void on_lull() override { handler_->on_lull(); }

  void on_closed(const error& cause) override {
    {
      const std::scoped_lock lock(mutex_);
      has_offered_ = true;
      outgoing_.reset();
      offered_file_.reset();
    }
    announced_.reset();
    incoming_.reset();
    std::exchange(handler_, nullptr)->on_closed(cause);
  }

private:
  /// With the lock held, as are `offer` and `trim_later`.
  std::optional<std::uint32_t> put(const shared_bytes& payload) {
    if (!std::exchange(has_offered_, true)) {
      offer();
    }
    if (!outgoing_ || offered_file_) {
      return std::nullopt;
    }
    was_used_ = true;
    if (!std::exchange(is_watched_, true)) {
      trim_later();
    }
    return outgoing_->put(payload.span());
  }

  void offer() {
    messages::region_offer terms;
    auto made = check_allowed().and_then([&] { return slot_region::create(terms, offered_file_); });
    if (made) {
      outgoing_ = std::move(*made);
      socket_->send(region_signal{terms}, urgency::immediate);
    } else {
      offered_file_.reset();
      do_without(made.error().message);
    }
  }

  void trim_later() {
    start_timer(idle_time, [weak = weak_from_this()] {
      if (const auto self = weak.lock()) {
        const std::scoped_lock lock(self->mutex_);
        self->is_watched_ =
            self->outgoing_ && (std::exchange(self->was_used_, false) || !self->outgoing_->trim());
        if (self->is_watched_) {
          self->trim_later();
        }
      }
    });
  }

  static void do_without(const std::string& reason) {
    note_refusal(reason);
    os::log_info("a connection's bulk data stays on its socket: " + reason);
  }

  void hear(const messages::region_offer& terms) {
    if (std::exchange(has_heard_offer_, true)) {
      break_off({errc::protocol, "shared memory was offered twice"});
      return;
    }
    auto opened = check_allowed().and_then([&] { return slot_region::open(terms); });
    messages::region_verdict verdict;
    if (opened) {
      incoming_ = std::move(*opened);
    } else {
      note_refusal(verdict.refusal = opened.error().message);
    }
    socket_->send(region_signal{std::move(verdict)}, urgency::immediate);
  }

  void hear(const messages::region_verdict& verdict) {
    const std::scoped_lock lock(mutex_);
    if (!offered_file_) {
      return;
    }
    offered_file_.reset();
    if (!verdict.refusal.empty()) {
      outgoing_.reset();
      do_without(verdict.refusal);
    }
  }

  void hear(const messages::region_slot& filled) {
    auto payload = incoming_ ? incoming_->take(filled)
                             : fail(errc::protocol, "a payload lies in no shared memory");
    if (payload) {
      announced_ = std::move(*payload);
      if (incoming_watch_->note_use()) {
        rest_later(incoming_, incoming_watch_);
      }
    } else {
      break_off(std::move(payload.error()));
    }
  }

  void break_off(error cause) {
    has_broken_off_ = true;
    cause.work = outcome::unknown;
    socket_->send(messages::goodbye{cause}, urgency::immediate);
    socket_->close(std::move(cause));
  }

  const std::shared_ptr<link> socket_;

  // The I/O thread's own, once the link has started.
  std::shared_ptr<link_handler> handler_;
  std::shared_ptr<slot_region> incoming_;
  const std::shared_ptr<use_watch> incoming_watch_ = std::make_shared<use_watch>();
  std::optional<shared_bytes> announced_;
  bool has_heard_offer_ = false;
  bool has_broken_off_ = false;

  std::mutex mutex_;
  std::shared_ptr<slot_region> outgoing_;
  /// Open from the offer until its verdict.
  os::unique_fd offered_file_;
  bool has_offered_ = false;
  bool was_used_ = false;
  bool is_watched_ = false;
};

} // namespace

std::shared_ptr<link> with_shared_memory(std::shared_ptr<link> socket) {
  return std::make_shared<shared_memory_link>(std::move(socket));
}

std::string last_shared_memory_refusal() {
  auto& record = os::per_process<refusal_record>();
  const std::scoped_lock lock(record.mutex);
  return record.last;
}

} // namespace gpubridge::net
