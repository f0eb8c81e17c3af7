#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "node/services.hpp"

namespace gpubridge::node {

/// The answering end of one link: hands each message to the actor that it is for. When the link
/// closes, all that came over it is cancelled or freed, but for the calls that grains have taken.
class session final : public net::link_handler, public std::enable_shared_from_this<session> {
public:
  session(net::session_id id, std::shared_ptr<const services> node,
          std::shared_ptr<net::link> client, actors::client_kind kind);

  net::link& client() const { return *client_; }
  /// Whether a compile is under way.
  bool has_work() const;

  void on_message(messages::message incoming) override;
  void on_lull() override;
  void on_closed(const error& cause) override;

private:
  enum class request_kind : std::uint8_t {
    plain,
    /// It goes on when the link closes.
    grain_call,
    /// Another device waits for an event. Its queues' limits bound these, and a drain waits for the
    /// work before the event.
    event_watch,
  };

  struct open_request {
    /// Null for one that cannot be called back.
    actors::canceller stop;
    request_kind kind = request_kind::plain;
  };
  /// Or its reply, if it is not taken or needs no actor.
  using taken_request = tl::expected<open_request, messages::reply_body>;

  void admit(messages::request request);
  taken_request dispatch(messages::request_body body, const net::responder& respond);
  taken_request dispatch_to_parts(messages::request_body body, const net::responder& respond);
  void pass_on(messages::exchange_note note);
  void cancel(messages::request_id id);
  void answer(messages::request_id id, messages::reply_body body);
  void refuse(errc code, const std::string& reason);

  const net::session_id id_;
  const std::shared_ptr<const services> node_;
  const std::shared_ptr<net::link> client_;
  const actors::client_kind kind_;
  std::vector<std::shared_ptr<actors::device_port>> ports_;
  std::atomic<bool> has_taken_work_ = false;
  std::atomic<bool> has_refused_ = false;
  /// The incarnation of the node whose device has opened this link, or 0.
  std::atomic<std::uint64_t> peer_ = 0;

  mutable std::mutex mutex_;
  std::unordered_map<messages::request_id, open_request> unanswered_;
  bool closed_ = false;
  std::string peer_address_;
};

} // namespace gpubridge::node
