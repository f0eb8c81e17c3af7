#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "actors/device/device_session.hpp"
#include "cluster/runtime/actor.hpp"

namespace gpubridge::actors {

class device_port;

/// The one actor that owns a device: its context, its loaded code, and each client's memory and
/// queues. It never blocks; the back end and the kernel cache answer it by message.
class device_grain {
public:
  /// The rest of its node.
  struct neighbours {
    code_source get_code;
    eviction_hook make_room;
    trace_collector& traces;
    net::actor_ref<file_agent> files;
    peer_links::wiring peers;
    std::shared_ptr<const function_table> functions;
    bool uses_nccl = false;
  };

  /// `name` is the origin of its errors.
  device_grain(net::actor_ref<device_grain> self, std::unique_ptr<gpu::device> device,
               std::string name, const node_limits& limits, neighbours node);
  device_grain(const device_grain&) = delete;
  device_grain& operator=(const device_grain&) = delete;
  ~device_grain();

  /// Takes a function that loses the device, to be called from any thread once its grains are
  /// saved.
  using overdue_handler = std::function<void(std::function<void()> give_up)>;

  /// For when a cancelled kernel is still running after `node_limits::cancel_time`. Without a
  /// handler, the idle grains are saved and evicted, and the device is then given up.
  void on_overdue(overdue_handler handler) { on_overdue_ = std::move(handler); }

  void refuse_new_queues() { context_.is_draining = true; }
  /// For any client but the node's own grains.
  void has_worked_within(std::chrono::milliseconds span,
                         const std::function<void(bool)>& answer) const;
  /// All but what concerns grains.
  void count(messages::device_statistics& sheet) const;

  // What the devices of a node say, by its incarnation.
  void on_note(std::uint64_t node, messages::exchange_note note);
  void on_peer_lost(std::uint64_t node, const error& cause);

  // For `actor_ref::submit`.
  void admit(net::job_id id, messages::event_id event, net::channel::reply_handler respond);
  void cancel(net::job_id id) { context_.events.stop_watching(id); }

private:
  friend device_port;

  resumer own_resumer() const;
  std::shared_ptr<fast_routes> make_routes(const neighbours& node) const;
  void drain(const std::shared_ptr<device_port>& port);
  void resume(std::uint64_t session, const std::function<void()>& task);
  void run(const std::function<void()>& task);
  /// Advances the sessions that have been woken, and sends what they have to say to other devices.
  void move_on();
  void retire(const std::string& reason);
  void evict_grains(const std::string& reason, std::chrono::steady_clock::time_point deadline,
                    bool may_be_more);
  void give_up(const std::string& reason) const { context_.device->give_up(reason); }

  net::actor_ref<device_grain> self_;
  device_context context_;
  std::unordered_map<std::uint64_t, device_session> sessions_;
  std::uint64_t last_session_ = 0;
  std::vector<messages::command> arrived_;
  overdue_handler on_overdue_;
};

/// One client's way to a device grain, from any thread. Commands that gather while the grain is
/// busy reach it in one message, and so reach the device in one batch.
class device_port : public std::enable_shared_from_this<device_port> {
public:
  device_port(net::actor_ref<device_grain> grain, std::shared_ptr<net::link> client,
              client_kind kind)
      : grain_(std::move(grain)), client_(std::move(client)), kind_(kind) {}

  /// Has the grain take the command. It never runs the grain on this thread.
  void send(messages::command command);

  /// Keeps the command until `flush`.
  void gather(messages::command command);
  /// Runs the grain on this thread, if it is idle and the commands are few and quick.
  void flush();

  /// Ends the client's session; later commands are dropped.
  void close(error cause);

private:
  friend device_grain;

  const net::actor_ref<device_grain> grain_;
  const std::shared_ptr<net::link> client_;
  const client_kind kind_;
  /// The grain's own.
  std::uint64_t session_ = 0;

  std::mutex mutex_;
  std::vector<messages::command> commands_;
  /// The grain has been told of `commands_`.
  bool announced_ = false;
  std::optional<error> closed_by_;
};

} // namespace gpubridge::actors
