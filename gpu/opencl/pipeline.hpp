#pragma once

#include <span>
#include <vector>

#include "gpu/opencl/context.hpp"
#include "gpu/scheduling/batch_queue.hpp"
#include "gpu/scheduling/cancel_watch.hpp"
#include "gpu/scheduling/lookahead.hpp"

namespace gpubridge::gpu::opencl {

/// A command queue on which one thread runs one stream's batches, and waits for them.
///
/// The driver is never given a caller's memory, which it might touch after the device is lost and
/// the batch answered. Transfers pass through the pipeline's own.
class pipeline : public resource {
public:
  pipeline(context& driver, cancel_watch& cancels, owned<cl_command_queue> queue)
      : driver_(driver), cancels_(cancels), queue_(std::move(queue)) {}

  /// Returns with nothing left in the driver. It stops early once `stream` has failed.
  result<void> run(const std::vector<operation>& batch, batch_queue& stream);

private:
  struct reading {
    owned<cl_event> mark;
    std::byte* destination = nullptr;
  };

  result<void> issue(const write_operation& write);
  result<void> issue(const read_operation& read);
  result<void> issue(const copy_operation& copy);
  result<void> issue(const launch_operation& launch);
  result<void> issue(const fill_operation& fill);
  result<void> issue(const clock_operation& clock);
  result<void> issue(const native_operation& native);
  result<void> issue(const signal_operation& signal);
  result<void> issue(const wait_operation& wait);
  result<void> issue(const list_operation& list);
  result<void> issue_in_turn(const operation& next);

  /// Calls `move(offset, staging)` for each piece of a transfer.
  template <class Move>
  result<void> in_pieces(std::uint64_t size_bytes, Move move);
  std::span<std::byte> staging(std::uint64_t size_bytes);
  result<void> enqueue_copy(void* to, const void* from, std::size_t size_bytes);
  result<void> check_guards_of(const memory& source);
  /// Waits until `next` may be issued, or the stream has failed.
  result<void> await_turn(const operation& next);
  result<void> finish();

  context& driver_;
  cancel_watch& cancels_;
  owned<cl_command_queue> queue_;
  /// Set while a batch runs.
  batch_queue* stream_ = nullptr;
  command_events commands_;
  bytes staging_;
  std::vector<reading> readings_;
  /// The launches since the last `finish`, and when the first of them was issued.
  /// Of the batch at hand, with the steps of its lists.
  std::size_t issued_count_ = 0;
  timed_launches timed_;
  std::chrono::steady_clock::time_point timed_since_;
};

} // namespace gpubridge::gpu::opencl
