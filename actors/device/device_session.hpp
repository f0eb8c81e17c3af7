#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "actors/device/command_queue.hpp"

namespace gpubridge::actors {

/// All that one client has on one device. Destroying it cancels that client's work and frees its
/// memory.
class device_session {
public:
  device_session(device_context& device, std::shared_ptr<net::link> client, const resumer& resume,
                 client_kind kind);

  device_session(const device_session&) = delete;
  device_session& operator=(const device_session&) = delete;
  ~device_session();

  void accept(messages::command command);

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
  void handle(messages::settle_share command);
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
  /// Buffers on offer to other clients, until their work is done, and then until they exist.
  std::map<messages::share_token, std::shared_ptr<buffer_record>> unsettled_;
  std::map<messages::share_token, std::shared_ptr<buffer_record>> settled_;
};

} // namespace gpubridge::actors
