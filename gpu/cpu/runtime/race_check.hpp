#pragma once

// Finds races on a block's shared memory, whichever order its threads happen to run in.
//
// Each word keeps the accesses that a later one could race with, and each thread a vector clock.
// Two accesses race if their kinds conflict and the later thread's clock has not passed the earlier
// access. Clocks advance at barriers and warp collectives, and where one thread reads with an
// atomic what another wrote with one. Where detail is dropped to bound time and memory, a race may
// be missed, but none is made up.

#include <span>
#include <string>
#include <vector>

#include "gpu/cpu/runtime/services.hpp"
#include "gpu/cpu/runtime/thread_times.hpp"

namespace gpubridge::gpu::cpu {

/// For the blocks that one `block_runner` runs, whose warps are `packed`.
class race_check {
public:
  /// `places` is as in `manifest`, and outlives this.
  race_check(const abi::block_state& block, std::size_t warp_count,
             std::span<const std::string> places);

  void start_block();
  /// All threads that have not exited are at a barrier.
  void pass_barrier();
  void arrive_at_named_barrier(std::uint32_t id, const abi::warp_state& warp);
  /// `waiting` has a bit for each warp that has waited for it.
  void open_named_barrier(std::uint32_t id, std::uint32_t waiting);
  /// Each of `lanes` has met its `partners` at a collective.
  void meet(const abi::warp_state& warp, abi::lane_mask lanes,
            const abi::per_lane<abi::lane_mask>& partners);

  /// Call it before each access to global or shared memory, at its host address.
  std::optional<fault> note(const service_call& call, unsigned lane, abi::space where,
                            const std::byte* memory, unsigned size_bytes);

private:
  enum class kind : std::uint8_t {
    read,
    volatile_read,
    write,
    volatile_write,
    /// A write of the value that is there already, as when all threads set one flag.
    rewrite,
    atomic_write,
    volatile_rewrite,
    /// An atomic load, or a compare-and-swap, whose loop usually starts with a plain read.
    probe,
  };

  /// What some lanes of a warp did to a word.
  struct access {
    std::uint64_t time;
    std::uint32_t place;
    abi::lane_mask lanes;
    std::uint8_t warp;
    /// One bit for each byte.
    std::uint8_t bytes;
    kind how;
  };

  struct word {
    std::vector<access> accesses;
    std::uint64_t used_at = 0;
    /// The bytes that this block has written.
    std::uint8_t written_bytes = 0;
  };

  static kind kind_of(const service_call& call);
  static bool conflict(kind earlier, kind later);

  thread_times& signal_at(const std::byte* memory);
  void acquire(const service_call& call, std::uint32_t thread, const std::byte* memory);
  void release(std::uint32_t thread, thread_times& to);
  word& word_at(std::size_t offset);
  /// The lanes of `earlier` that nothing orders before `thread`.
  abi::lane_mask unordered(const access& earlier, std::uint32_t thread) const;
  const access* find_rival(const word& target, const access& next, std::uint32_t thread) const;
  static void record(word& target, const access& next);
  std::string describe(const access& earlier, std::uint32_t thread) const;

  const abi::block_state* block_;
  std::span<const std::string> places_;
  std::vector<word> words_;
  std::vector<thread_times> threads_;
  /// What atomics have published, by a hash of their address.
  std::vector<thread_times> signals_;
  std::array<thread_times, abi::barrier_count> barriers_;
  std::uint64_t now_ = 0;
  std::uint64_t block_began_at_ = 0;
  std::uint64_t barrier_passed_at_ = 0;
};

} // namespace gpubridge::gpu::cpu
