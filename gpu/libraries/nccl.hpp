#pragma once

// NCCL, loaded at its first use. All that may block is for a `native_operation`.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "gpu/scheduling/job_thread.hpp"
#include "messages/exchange.hpp"

namespace gpubridge::gpu::libraries {

bool is_nccl_type(dtype type);

struct nccl_call {
  enum class verb : std::uint8_t {
    all_reduce,
    reduce_scatter,
    reduce,
    broadcast,
    all_gather,
    send,
    receive
  };

  verb does = verb::all_reduce;
  const void* from = nullptr;
  void* to = nullptr;
  std::uint64_t count = 0;
  dtype type = dtype::u8;
  messages::combiner op = messages::combiner::sum;
  /// Or the root.
  std::uint32_t peer = 0;
};

/// What one GPU's communicators share.
class nccl_user : public resource {
public:
  /// `on_stuck` is called if an abort takes longer than `patience`, which an opening or a small
  /// collective may take too.
  nccl_user(std::chrono::milliseconds patience, overdue_handler on_stuck)
      : patience_(patience), on_stuck_(std::move(on_stuck)) {}

  /// Whether the library can be loaded.
  static result<void> check();
  static result<std::string> new_id();

private:
  friend class nccl_communicator;

  const std::chrono::milliseconds patience_;
  const overdue_handler on_stuck_;
  /// An abort can hang.
  job_thread aborts_{"gb-nccl-abort"};
};

/// One thread at a time uses it. It is aborted when a call fails, and when it goes.
class nccl_communicator : public resource {
public:
  explicit nccl_communicator(std::shared_ptr<nccl_user> user) : user_(std::move(user)) {}
  ~nccl_communicator() override;

  // These return when the stream has no more of their work, also if they fail or are stopped.
  result<void> open(const std::string& id, std::uint32_t members, std::uint32_t rank, void* stream,
                    const std::atomic<bool>& should_stop);
  result<void> run(std::span<const nccl_call> calls, void* stream,
                   const std::atomic<bool>& should_stop);

private:
  /// Until NCCL has taken the latest call, which returned `status`, and the stream has ended.
  result<void> await(int status, void* stream, std::chrono::milliseconds patience,
                     const std::atomic<bool>& should_stop);
  void abort_and_wait();

  const std::shared_ptr<nccl_user> user_;
  void* handle_ = nullptr;
};

} // namespace gpubridge::gpu::libraries
