#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "actors/device/step_binding.hpp"
#include "actors/tracing/batch_trace.hpp"
#include "cluster/transport/link.hpp"
#include "os/ring.hpp"

namespace gpubridge::actors {

/// What one client has asked of a device and not yet been answered.
struct workload {
  std::uint64_t steps = 0;
  /// Data that the node holds for it: of writes that came over a socket, and reads that will go.
  std::uint64_t bytes = 0;

  workload& operator+=(const workload& other);
  workload& operator-=(const workload& other);
};

/// What one client's queues on a device share.
struct queue_context {
  device_context& device;
  net::link& client;
  resumer resume;
  resource_table resources;
  workload pending{};
};

/// The node's side of a queue. Steps wait here until their buffers and kernels are ready, and then
/// go to the device's stream in batches; the end of each batch is reported to the client.
class command_queue : public std::enable_shared_from_this<command_queue> {
public:
  command_queue(messages::resource_id id, queue_context& context);
  command_queue(const command_queue&) = delete;
  command_queue& operator=(const command_queue&) = delete;
  /// Cancels what is still running.
  ~command_queue();

  void push(messages::queue_step step);

  /// Submits the steps that can go. It is woken when more can.
  void advance();

  void abort(error cause);

  /// Steps that its client still waits for, which a cancelled kernel is not.
  bool has_work() const { return !failure_reported_ && !(waiting_.empty() && in_flight_.empty()); }

private:
  struct waiting_step {
    bound_step bound;
    workload weight;
    bool retried = false;
    /// For a replay, its list and how far it has come.
    std::shared_ptr<const list_record> list{};
    std::size_t replayed = 0;
  };

  struct batch {
    workload weight;
    std::size_t operations = 0;
    /// The data of its reads, where that goes over a socket.
    std::vector<shared_bytes> reads;
    std::vector<std::function<void(bool)>> endings;
    std::unique_ptr<batch_trace> trace;
  };

  bool take_next();
  void add_to_batch(gpu::operation work, const bound_step& step);
  bool unroll(waiting_step& replay);
  void retire_front();
  bool hold_for_memory(waiting_step& next);
  void submit();
  void listen_for_output();
  void report_output(std::string_view text);
  void on_batch_done(const result<void>& outcome);
  void stop(error cause);
  void report_failure_when_drained();

  const messages::resource_id id_;
  queue_context& context_;
  std::unique_ptr<gpu::stream> stream_;
  bool listening_ = false;
  os::ring<waiting_step> waiting_;
  std::vector<gpu::operation> operations_;
  batch forming_;
  os::ring<batch> in_flight_;
  std::size_t operations_in_flight_ = 0;
  std::uint64_t completed_ = 0;
  std::optional<error> failure_;
  bool failure_reported_ = false;
  bool failure_counted_ = false;
};

} // namespace gpubridge::actors
