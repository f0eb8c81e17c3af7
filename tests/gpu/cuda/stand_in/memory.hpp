#pragma once

// What the stand-in's calls on memory share. The machine's lock is held.

#include <cstdint>
#include <memory>
#include <optional>

#include "tests/gpu/cuda/stand_in/machine.hpp"

namespace gpubridge::test::stand_in {

/// A place in device memory. It holds no share, so that a free ahead of its use is noticed.
struct place {
  CUdeviceptr base = 0;
  std::weak_ptr<gpu::memory> owner;
  std::uint64_t offset = 0;

  std::shared_ptr<gpu::memory> memory() const;
};

/// Within one allocation of the current context.
std::optional<place> locate(CUdeviceptr address, std::size_t size_bytes);

/// Enqueues a copy from a block of a context to which the current one has peer access. Nothing if
/// the source is no such block.
std::optional<CUresult> copy_from_peer(machine_lock& lock, CUstream stream, const place& to,
                                       CUdeviceptr from, std::size_t size_bytes);

/// Before a block of `cuMemAlloc` is freed.
void end_export(CUdeviceptr base);

std::size_t pinned_ranges();

} // namespace gpubridge::test::stand_in
