#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "gpu/peer_access.hpp"

namespace gpubridge::actors {

/// A range of a GPU's own block.
struct slot {
  std::shared_ptr<gpu::memory> block;
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;
  /// Unless 0, a peer has been told to read it for this job, and has not said that it is done.
  std::uint64_t lent_for = 0;
};

/// Deals out a block. A slot is free once its handles have gone and no peer may read it, so what a
/// failed exchange has lent never shows a late reader the data of another.
class slot_pool {
public:
  /// Slots that an exchange could do without come from the second half.
  enum class half : std::uint8_t { needed, spare };

  explicit slot_pool(std::shared_ptr<gpu::own_block> block)
      : block_(std::move(block)), storage_(block_->storage()) {}

  const gpu::own_block& block() const { return *block_; }

  /// Null where there is no room.
  std::shared_ptr<slot> take(std::uint64_t size_bytes, half from);

private:
  const std::shared_ptr<gpu::own_block> block_;
  const std::shared_ptr<gpu::memory> storage_;
  /// By their offsets.
  std::map<std::uint64_t, std::shared_ptr<slot>> taken_;
};

} // namespace gpubridge::actors
