#pragma once

#include <memory>
#include <set>
#include <unordered_map>

#include "actors/device/command_queue.hpp"

namespace gpubridge::actors {

/// All that one client has on one device. Destroying it cancels that client's work and frees its
/// memory.
class device_session {
public:
  /// `resume` drops its tasks once the session has gone.
  device_session(device_context& device, std::shared_ptr<net::link> client, std::uint64_t number,
                 const resumer& resume, client_kind kind);

  device_session(const device_session&) = delete;
  device_session& operator=(const device_session&) = delete;
  ~device_session();

  void accept(messages::command command);

  /// Before it is destroyed: tells all that depend on its work why that will not end.
  void close(const error& cause);

  /// Moves on whatever has become ready.
  void advance();

  /// Whether it has work, or has had since then. The grains' own is not counted.
  bool has_worked_since(std::chrono::steady_clock::time_point then) const;
  std::size_t queue_count() const { return queues_.size(); }
  std::uint64_t queued_commands() const { return context_.pending.steps; }

private:
  /// The reply to an `await_resource`, once there is one.
  using probe = std::function<std::optional<messages::reply_body>()>;
  /// False while it must wait.
  using attempt = std::function<bool()>;

  void handle(messages::enqueue command);
  void handle(const messages::open_queue& command);
  void handle(messages::abort_queue command);
  void handle(const messages::define_program& command);
  void handle(const messages::release& command);
  void handle(const messages::await_resource& command);
  void handle(const messages::offer_share& command);
  void handle(const messages::settle_event& command);
  void handle(const messages::drop_event& command) { context_.events.erase(command.event); }
  void handle(const messages::query_rounds& command);
  void handle(const messages::query_memory& command);
  probe probe_for(const messages::await_resource& command);
  void keep_trying(attempt next);
  void answer_when_ready(messages::request_id request, probe reply);

  std::shared_ptr<net::link> client_;
  const client_kind kind_;
  std::chrono::steady_clock::time_point last_advance_;
  queue_context context_;
  std::unordered_map<messages::resource_id, std::shared_ptr<command_queue>> queues_;
  /// By the number of their `waiter_id`.
  std::unordered_map<std::uint64_t, attempt> waits_;
  std::uint64_t last_wait_ = 0;
  /// Of the buffers on offer to other clients, until their work is done and they exist.
  std::set<messages::share_token> unsettled_;
};

} // namespace gpubridge::actors
