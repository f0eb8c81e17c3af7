#include "gpu/cpu/runtime/race_check.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace gpubridge::gpu::cpu {
namespace {

using abi::lane_mask;
using abi::service;
using abi::strength;

constexpr unsigned word_bytes = 4;
/// A prime, so that addresses at a stride of a power of two are spread too.
constexpr std::size_t signal_count = 1021;

std::uint32_t thread_of(std::uint32_t warp, unsigned lane) {
  return warp * abi::warp_size + lane;
}

} // namespace

race_check::race_check(const abi::block_state& block, std::size_t warp_count,
                       std::span<const std::string> places)
    : block_(&block), places_(places), words_(block.shared_bytes / word_bytes + 1),
      threads_(warp_count * abi::warp_size), signals_(signal_count) {}

void race_check::start_block() {
  pass_barrier();
  block_began_at_ = now_;
  std::ranges::for_each(barriers_, &thread_times::clear);
}

void race_check::pass_barrier() {
  barrier_passed_at_ = ++now_;
  std::ranges::for_each(threads_, &thread_times::clear);
  std::ranges::for_each(signals_, &thread_times::clear);
}

void race_check::arrive_at_named_barrier(std::uint32_t id, const abi::warp_state& warp) {
  for_each_lane(warp.threads,
                [&](unsigned lane) { release(thread_of(warp.index, lane), barriers_[id]); });
}

void race_check::open_named_barrier(std::uint32_t id, std::uint32_t waiting) {
  for (std::uint32_t thread = 0; thread < threads_.size(); ++thread) {
    if ((waiting >> (thread / abi::warp_size) & 1U) != 0) {
      threads_[thread].merge(barriers_[id]);
    }
  }
  barriers_[id].clear();
}

void race_check::meet(const abi::warp_state& warp, lane_mask lanes,
                      const abi::per_lane<lane_mask>& partners) {
  while (lanes != 0) {
    const auto members = partners[first_lane(lanes)];
    thread_times pooled;
    for_each_lane(members & warp.threads,
                  [&](unsigned lane) { release(thread_of(warp.index, lane), pooled); });
    for_each_lane(lanes, [&](unsigned lane) {
      if (partners[lane] == members) {
        threads_[thread_of(warp.index, lane)].merge(pooled);
        lanes &= ~(lane_mask{1} << lane);
      }
    });
  }
}

std::optional<fault> race_check::note(const service_call& call, unsigned lane, abi::space where,
                                      const std::byte* memory, unsigned size_bytes) {
  const auto thread = thread_of(call.warp.index, lane);
  const auto piece_bytes = std::min(size_bytes, word_bytes);
  const auto how = kind_of(call);
  const bool stores = how == kind::write || how == kind::volatile_write;
  acquire(call, thread, memory);
  const bool may_race = where == abi::space::shared && !call.block.is_widened;
  for (unsigned done = 0; may_race && done < size_bytes; done += piece_bytes) {
    const auto offset = static_cast<std::size_t>(memory - block_->shared) + done;
    auto& target = word_at(offset);
    access next{now_,
                block_->place,
                lane_mask{1} << lane,
                static_cast<std::uint8_t>(call.warp.index),
                static_cast<std::uint8_t>(((1U << piece_bytes) - 1) << (offset % word_bytes)),
                how};
    if (stores && (next.bytes & ~target.written_bytes) == 0 &&
        std::memcmp(memory + done, &block_->values[lane * size_bytes + done], piece_bytes) == 0) {
      next.how = how == kind::write ? kind::rewrite : kind::volatile_rewrite;
    }
    if (const auto* const rival = find_rival(target, next, thread)) {
      return fault{lane, fmt::format("{}, which races with {}",
                                     describe_access(call.request.what, where,
                                                     memory - block_->shared, size_bytes),
                                     describe(*rival, thread))};
    }
    record(target, next);
  }
  if (call.request.what != service::load && block_->how_strong != strength::plain) {
    release(thread, signal_at(memory));
  }
  return std::nullopt;
}

race_check::kind race_check::kind_of(const service_call& call) {
  const bool loads = call.request.what == service::load;
  switch (call.block.how_strong) {
  case strength::plain: return loads ? kind::read : kind::write;
  case strength::unsynchronised: return loads ? kind::volatile_read : kind::volatile_write;
  default:
    return loads || call.request.action == abi::operation::compare_exchange ? kind::probe
                                                                            : kind::atomic_write;
  }
}

bool race_check::conflict(kind earlier, kind later) {
  // Rows are the earlier access, and columns the later one, both in the order of `kind`.
  constexpr std::string_view table[] = {
      "..xx.x..", // read
      "..xx....", // volatile_read
      "xxxx.x.x", // write
      "xxxx....", // volatile_write
      "..xx.x..", // rewrite
      "x.x.x...", // atomic_write
      "..xx....", // volatile_rewrite
      "..x.....", // probe
  };
  return table[static_cast<std::size_t>(earlier)][static_cast<std::size_t>(later)] == 'x';
}

void race_check::acquire(const service_call& call, std::uint32_t thread, const std::byte* memory) {
  if (call.request.what != service::store && block_->how_strong == strength::synchronising) {
    threads_[thread].merge(signal_at(memory));
  }
}

void race_check::release(std::uint32_t thread, thread_times& to) {
  to.merge(threads_[thread]);
  to.set(thread, ++now_);
}

thread_times& race_check::signal_at(const std::byte* memory) {
  // A barrier may be changed in one half of its 64 bits, and polled as a whole.
  return signals_[reinterpret_cast<std::uintptr_t>(memory) / sizeof(std::uint64_t) % signal_count];
}

race_check::word& race_check::word_at(std::size_t offset) {
  auto& found = words_[offset / word_bytes];
  if (found.used_at < barrier_passed_at_) {
    found.accesses.clear();
  }
  if (found.used_at < block_began_at_) {
    found.written_bytes = 0;
  }
  found.used_at = now_;
  return found;
}

lane_mask race_check::unordered(const access& earlier, std::uint32_t thread) const {
  lane_mask found = 0;
  for_each_lane(earlier.lanes, [&](unsigned lane) {
    const auto other = thread_of(earlier.warp, lane);
    found |= other != thread && threads_[thread].of(other) <= earlier.time ? 1U << lane : 0;
  });
  return found;
}

const race_check::access* race_check::find_rival(const word& target, const access& next,
                                                 std::uint32_t thread) const {
  const auto rival = std::ranges::find_if(target.accesses, [&](const access& earlier) {
    return (earlier.bytes & next.bytes) != 0 && conflict(earlier.how, next.how) &&
           unordered(earlier, thread) != 0;
  });
  if (rival == target.accesses.end()) {
    return nullptr;
  }
  // Of several threads that wrote one value, a reader need only have waited for one.
  const auto vouches = [&](const access& earlier) {
    return (earlier.how == kind::rewrite || earlier.how == kind::volatile_rewrite) &&
           (rival->bytes & next.bytes & ~earlier.bytes) == 0 &&
           unordered(earlier, thread) != earlier.lanes;
  };
  const bool reads = next.how <= kind::volatile_read || next.how == kind::probe;
  return reads && std::ranges::any_of(target.accesses, vouches) ? nullptr : &*rival;
}

void race_check::record(word& target, const access& next) {
  const bool replaces = next.how == kind::write || next.how == kind::volatile_write;
  // Each atomic has a time of its own. The oldest stands for them all, or they would pile up.
  const bool ignores_time = next.how == kind::atomic_write || next.how == kind::probe;
  bool is_recorded = false;
  for (auto& earlier : target.accesses) {
    if (replaces) {
      earlier.bytes &= static_cast<std::uint8_t>(~next.bytes);
    } else if (earlier.warp == next.warp && earlier.how == next.how &&
               earlier.bytes == next.bytes) {
      const bool joins = earlier.place == next.place && (ignores_time || earlier.time == next.time);
      earlier.lanes = joins ? earlier.lanes | next.lanes : earlier.lanes & ~next.lanes;
      is_recorded |= joins;
    }
  }
  std::erase_if(target.accesses,
                [](const access& each) { return each.bytes == 0 || each.lanes == 0; });
  if (!is_recorded) {
    target.accesses.push_back(next);
  }
  if (replaces) {
    target.written_bytes |= next.bytes;
  }
}

std::string race_check::describe(const access& earlier, std::uint32_t thread) const {
  constexpr std::string_view nouns[] = {"a read",  "a read",    "a write", "a write",
                                        "a write", "an atomic", "a write", "an atomic"};
  const auto other = thread_of(earlier.warp, first_lane(unordered(earlier, thread)));
  const auto& size = block_->block_size;
  return fmt::format("{} by thread ({}, {}, {}){}", nouns[static_cast<std::size_t>(earlier.how)],
                     other % size[0], other / size[0] % size[1], other / size[0] / size[1],
                     earlier.place != 0 ? " at " + places_[earlier.place] : "");
}

} // namespace gpubridge::gpu::cpu
