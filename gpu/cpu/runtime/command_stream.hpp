#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "gpu/cpu/runtime/device_heap.hpp"
#include "gpu/scheduling/thread_pool.hpp"
#include "os/ring.hpp"

namespace gpubridge::gpu::cpu {

/// What the streams of one device share.
struct stream_context {
  arena& memory;
  heap_table& heaps;
  /// A stream with work has one of these to itself, so that no kernel can starve it.
  thread_pool& leaders;
  /// These join a leader in its blocks and its large copies, whenever they are free.
  thread_pool& helpers;
  unsigned threads;
  /// The streams that have failed and not yet left their operation, which takes a moment. No other
  /// starts one meanwhile, or what it writes could be overwritten.
  std::atomic<std::uint32_t>& stopping;
};

/// The state of a `gpu::stream`, which lives on until its work is done.
class command_stream : public std::enable_shared_from_this<command_stream> {
public:
  explicit command_stream(const stream_context& context)
      : context_(context), heap_(context.heaps.of(0)) {}

  void submit(std::vector<operation> operations, callback<void> done);
  void submit_promptly(std::vector<operation> operations, callback<void> done);
  void on_output(const text_handler& handler) { printer_ = handler; }
  void set_client(std::uint64_t client) { heap_ = context_.heaps.of(client); }
  /// Only the first cause counts.
  void fail_with(error cause);

private:
  struct batch {
    std::vector<operation> operations;
    callback<void> done;
  };

  void summon_leader();
  void drain();
  void run_batch(batch next);
  template <class Operation>
  void run_step(Operation& next);
  void run_step(list_operation& list);
  result<void> outcome_so_far();
  void run(const write_operation& write);
  void run(const read_operation& read);
  void run(const copy_operation& copy);
  void run(launch_operation& launch);
  void run(const fill_operation& fill);
  static void run(const clock_operation& clock);
  void run(const native_operation& native);
  static void run(const signal_operation& signal) { signal.point->reach(); }
  void run(const wait_operation& wait);
  /// Calls `visit(offset, size_bytes)` for each chunk, on several threads, until the stream fails.
  template <class Visit>
  void in_chunks(std::uint64_t size_bytes, std::uint64_t chunk_bytes, Visit visit);
  void write_to(buffer& to, std::uint64_t offset, const std::byte* from, std::uint64_t size_bytes);
  void commit_whole(const std::vector<std::shared_ptr<memory>>& buffers);
  void check_guards_of(const buffer& source);
  /// Fails the stream if `outcome` is an error.
  bool succeeds(result<void> outcome);

  stream_context context_;
  std::shared_ptr<device_heap> heap_;
  text_handler printer_;
  /// Set with `failure_`. Kernels poll it.
  std::atomic<bool> stop_ = false;
  std::mutex mutex_;
  os::ring<batch> batches_;
  bool draining_ = false;
  /// It is in an operation that a failure ends, and is counted in `stopping` for that.
  bool is_running_ = false;
  bool is_stopping_ = false;
  std::optional<error> failure_;
};

} // namespace gpubridge::gpu::cpu
