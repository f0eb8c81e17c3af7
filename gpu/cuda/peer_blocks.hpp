#pragma once

// Peer copies within a process, and CUDA IPC between processes.
//
// A block is one `cuMemAlloc`, as IPC takes no memory from a pool. Beside it is a shared file, in
// which readers set marks: one for having the block open, and one for each job. The kernel drops a
// dead process's marks and keeps a paused one's, which no message could promise. A block must not
// be freed while another has it open, so one that outlives its device is freed at a later
// opportunity.

#include <functional>
#include <memory>

#include "gpu/cuda/context.hpp"
#include "gpu/peer_access.hpp"
#include "gpu/scheduling/job_thread.hpp"

namespace gpubridge::gpu::cuda {

class exported_block;

class peer_blocks final : public peer_access {
public:
  /// Runs a call that may wait for the device, at a moment when that holds up nobody.
  using postponer = std::function<void(std::function<void()>)>;

  peer_blocks(context& gpu, postponer put_off) : gpu_(gpu), put_off_(std::move(put_off)) {}
  /// On a thread that has adopted the context, once all that was put off has run.
  ~peer_blocks() override;

  std::string machine() const override;
  void open_own(std::uint64_t size_bytes, callback<std::shared_ptr<own_block>> done) override;
  void open_peer(bytes handle, callback<std::shared_ptr<peer_block>> done) override;

  /// Fails every request, present and future.
  void refuse(const error& cause) { thread_.refuse(cause); }
  void stop() { thread_.stop(); }

private:
  result<std::shared_ptr<own_block>> export_block(std::uint64_t size_bytes);
  result<std::shared_ptr<peer_block>> import_block(const bytes& handle);
  result<void> prove(CUdeviceptr peer, std::uint64_t id);

  context& gpu_;
  postponer put_off_;
  // These two belong to the thread.
  CUstream stream_ = nullptr;
  std::shared_ptr<exported_block> own_;
  job_thread thread_{"gb-cuda-peers"};
};

} // namespace gpubridge::gpu::cuda
