#pragma once

#include <memory>
#include <span>

#include "gpu/cpu/passes/kernel.hpp"

namespace gpubridge::gpu::cpu {

/// A set of blocks that shares its memory with those that it was made from. Behind a jump table,
/// each of thousands of blocks has a set of thousands, which hardly differs from its neighbour's.
class block_set {
public:
  block_set() = default;

  bool empty() const { return root_ == nullptr; }
  /// The first member that is not before `from`, or `no_block`.
  block_id first(block_id from = 0) const;
  /// Whether a member lies in one of these, which are in ascending order.
  bool meets(std::span<const block_run> runs) const;

  /// Adding `no_block` changes nothing.
  block_set with(block_id id) const;
  block_set without_first() const;
  /// True if that added any.
  bool merge(const block_set& other);

private:
  struct node;
  using tree = std::shared_ptr<const node>;

  explicit block_set(tree root) : root_(std::move(root)) {}

  tree root_;
};

} // namespace gpubridge::gpu::cpu
