// A treap whose nodes never change. Priorities are hashes, so equal sets have the same shape, and a
// union skips the subtrees that its two sides share.

#include "gpu/cpu/passes/block_set.hpp"

namespace gpubridge::gpu::cpu {
namespace {

/// No two blocks have the same.
std::uint32_t priority_of(block_id id) {
  id *= 0x9e37'79b1;
  return (id ^ id >> 15U) * 0x85eb'ca6b;
}

} // namespace

struct block_set::node {
  block_id id;
  tree before;
  tree after;

  static tree with_children(const tree& top, tree before, tree after) {
    return before == top->before && after == top->after
               ? top
               : std::make_shared<const node>(node{top->id, std::move(before), std::move(after)});
  }

  /// The members before `id`, and those after it.
  static std::pair<tree, tree> split(const tree& top, block_id id) {
    if (top == nullptr) {
      return {};
    }
    if (top->id == id) {
      return {top->before, top->after};
    }
    const auto [low, high] = split(id < top->id ? top->before : top->after, id);
    return id < top->id ? std::pair(low, with_children(top, high, top->after))
                        : std::pair(with_children(top, top->before, low), high);
  }

  /// It is `a` itself if `b` adds nothing.
  static tree united(const tree& a, const tree& b) {
    if (a == nullptr || b == nullptr || a == b) {
      return a != nullptr ? a : b;
    }
    if (priority_of(a->id) < priority_of(b->id)) {
      return united(b, a);
    }
    const auto [low, high] = split(b, a->id);
    return with_children(a, united(a->before, low), united(a->after, high));
  }
};

block_id block_set::first(block_id from) const {
  auto found = no_block;
  for (const auto* at = root_.get(); at != nullptr;) {
    found = at->id >= from ? at->id : found;
    at = at->id >= from ? at->before.get() : at->after.get();
  }
  return found;
}

bool block_set::meets(std::span<const block_run> runs) const {
  for (auto run = runs.begin(); run != runs.end();) {
    const auto member = first(run->first);
    if (member <= run->last) {
      return true;
    }
    run = std::ranges::lower_bound(run, runs.end(), member, {}, &block_run::last);
  }
  return false;
}

block_set block_set::with(block_id id) const {
  return id == no_block
             ? *this
             : block_set(node::united(root_, std::make_shared<const node>(node{id, {}, {}})));
}

block_set block_set::without_first() const {
  return block_set(node::split(root_, first()).second);
}

bool block_set::merge(const block_set& other) {
  const auto old = std::exchange(root_, node::united(root_, other.root_));
  return root_ != old;
}

} // namespace gpubridge::gpu::cpu
