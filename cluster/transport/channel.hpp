#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "cluster/transport/link.hpp"

namespace gpubridge::net {

/// The asking end of a link. It pairs replies with requests, and fails those that are pending
/// when the link closes, which CAF's own requests would not do. Safe to use from any thread.
class channel final : public link_handler {
public:
  /// Runs once, unless cancelled, and at once if the channel is closed; so no lock that it needs
  /// is held around `request` or `expect`.
  using reply_handler = std::function<void(messages::reply_body)>;

  /// Starts `wire`. `listener`, if it is alive, hears of all but replies. With an `incarnation`,
  /// any other run of the node refuses the link.
  static std::shared_ptr<channel> open(std::shared_ptr<link> wire, std::uint64_t incarnation = 0,
                                       std::weak_ptr<link_handler> listener = {});

  channel(std::shared_ptr<link> wire, std::weak_ptr<link_handler> listener)
      : wire_(std::move(wire)), listener_(std::move(listener)) {}

  messages::request_id request(messages::request_body body, reply_handler handler);

  /// For a request that must not be sent twice: if the channel is closed, the handler is dropped
  /// and the id is 0.
  messages::request_id try_request(messages::request_body body, reply_handler handler,
                                   urgency when);

  /// The id for a request that the caller sends in a message of its own.
  messages::request_id expect(reply_handler handler);

  /// Drops the handler and tells the node.
  void cancel(messages::request_id id);

  link& wire() const { return *wire_; }
  bool is_closed() const;

  void on_message(messages::message incoming) override;
  void on_closed(const error& cause) override;

private:
  reply_handler take_handler(messages::request_id id);

  const std::shared_ptr<link> wire_;
  const std::weak_ptr<link_handler> listener_;
  mutable std::mutex mutex_;
  std::unordered_map<messages::request_id, reply_handler> pending_;
  messages::request_id last_id_ = 0;
  std::optional<error> closed_by_;
};

/// Opens `wire` for one request, and blocks until that is answered or the link has closed.
messages::reply_body ask_once(std::shared_ptr<link> wire, messages::request_body body);

/// The failure that a reply of the wrong kind stands for.
error failure_in(messages::reply_body body);

/// The code in a reply that should have some.
result<compilation> compilation_in(messages::reply_body body);

/// The reply as the kind that its request calls for.
template <class Expected>
result<Expected> reply_as(messages::reply_body body) {
  if (auto* expected = std::get_if<Expected>(&body)) {
    return std::move(*expected);
  }
  return fail(failure_in(std::move(body)));
}

} // namespace gpubridge::net
