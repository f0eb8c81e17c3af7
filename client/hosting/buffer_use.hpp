#pragma once

#include <atomic>
#include <cstdint>

namespace gpubridge::client {

/// What has been done to a buffer, so that a checkpoint can pass over one that has not changed.
/// Safe to use from any thread.
class buffer_use {
public:
  /// A command that may write to it has been queued.
  void note_write() { writes_.fetch_add(1, std::memory_order_relaxed); }
  void note_read() { was_read_.store(true, std::memory_order_relaxed); }
  /// Code has had its address, and may have kept that: any later launch may write to it.
  void lend() { is_lent_.store(true, std::memory_order_relaxed); }

  /// Before anybody else has it. No command may change it from then on.
  void make_read_only() { is_read_only_ = true; }

  bool is_read_only() const { return is_read_only_; }
  std::uint64_t writes() const { return writes_; }
  bool was_read() const { return was_read_; }
  bool is_lent() const { return is_lent_; }
  /// It may change at any time: another client has it, or a queue that nobody observes.
  bool is_exposed() const { return is_exposed_; }

  /// For a sharded array whose buffers the application has: a command that may write to it has been
  /// queued, other than one with which an array reads its shard.
  void note_outside_write() { outside_writes_.fetch_add(1, std::memory_order_relaxed); }
  std::uint64_t outside_writes() const { return outside_writes_; }
  /// Commands that do not name it may write to it, as another client or a variable has it.
  bool is_out_of_sight() const { return is_out_of_sight_; }

protected:
  void note_loss_of_sight() { is_out_of_sight_ = true; }
  void note_exposure() { is_exposed_.store(true, std::memory_order_relaxed); }

private:
  std::atomic<std::uint64_t> writes_ = 0;
  std::atomic<std::uint64_t> outside_writes_ = 0;
  std::atomic<bool> is_out_of_sight_ = false;
  std::atomic<bool> was_read_ = false;
  std::atomic<bool> is_lent_ = false;
  std::atomic<bool> is_exposed_ = false;
  bool is_read_only_ = false;
};

} // namespace gpubridge::client
