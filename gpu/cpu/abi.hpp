#pragma once

// What generated code and the runtime agree on.
//
// A kernel becomes a function that runs some lanes of one warp from a resume point until they have
// all exited or must wait. The runtime calls it for each warp of a block in turn. Where warps only
// ever wait as a whole and for the whole block, the code takes those turns itself. What is rare or
// long, such as a global atomic or an access that failed its inline check, is a call to a service.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace gpubridge::gpu::cpu::abi {

/// Part of the compile target, so that no cache serves code built for another layout.
inline constexpr int version = 6;

inline constexpr unsigned warp_size = 32;
inline constexpr std::uint32_t max_threads_per_block = 1024;
inline constexpr std::uint32_t max_shared_bytes = 227 * 1024;
inline constexpr std::uint32_t max_local_bytes = 512 * 1024;
/// In a launch that synchronises its grid.
inline constexpr std::uint32_t max_resident_blocks = 4096;

/// What a thread gets for `alloca` and for calls that are not inlined.
inline constexpr std::uint32_t stack_bytes = 32 * 1024;
inline constexpr std::uint32_t barrier_count = 16;

/// The widest access of one thread.
inline constexpr unsigned max_access_bytes = 64;

/// The most that one thread passes to a service, which is for a product of matrices.
inline constexpr unsigned max_operand_bytes = 128;

/// Room on both sides of shared memory, where the inactive lanes of a vector may lie.
inline constexpr unsigned shared_margin_bytes = warp_size * max_access_bytes;

/// One bit for each lane of a warp.
using lane_mask = std::uint32_t;

template <class T>
using per_lane = std::array<T, warp_size>;

/// How a block's threads are dealt to warps. The block's shape is not known until the launch, so
/// a kernel is translated once for each layout that it may need.
enum class warp_layout : std::uint8_t {
  /// Each row along x is cut into warps of its own: %tid.x counts up and %tid.y is uniform.
  rows,
  /// Warps run on from one row into the next, as on a GPU.
  packed,
  /// As `rows`, but the lanes run one after the other, as scalar code.
  single,
  /// As `rows`, in warps of half the size.
  halves,
};

constexpr unsigned lanes_of(warp_layout layout) {
  return layout == warp_layout::halves ? warp_size / 2 : warp_size;
}

enum class space : std::uint8_t { generic, global, shared, local, parameter };

/// Shared, local and parameter addresses are 32-bit offsets. Their generic form adds this.
constexpr std::uint64_t window(space where) {
  return where > space::global ? std::uint64_t{static_cast<std::uint8_t>(where)} << 48 : 0;
}

/// Every global address is at least this. None is an address of the host.
inline constexpr std::uint64_t global_floor = std::uint64_t{1} << 60;

/// Local memory interleaves the lanes word by word: one offset in all of them is one vector.
inline constexpr unsigned local_word_bytes = 4;

/// Arguments are packed without padding, so only they may lie anywhere.
constexpr unsigned required_alignment(space where, unsigned access_bytes) {
  return where == space::parameter ? 1 : access_bytes;
}

enum class number : std::uint8_t { unsigned_integer, signed_integer, floating, half, bfloat };

// clang-format off
enum class operation : std::uint8_t {
  add, min, max, bit_and, bit_or, bit_xor, increment, decrement, exchange, compare_exchange,
  multiply, multiply_add, divide, square_root, sin, cos,
};
// clang-format on

enum class rounding : std::uint8_t { nearest, zero, down, up };

/// How an access takes part in the order between threads.
enum class strength : std::uint8_t {
  plain,
  /// It is volatile, and waits for nothing.
  unsynchronised,
  /// An atomic whose old value nothing reads.
  publishing,
  synchronising,
};

enum class wait : std::uint8_t {
  none,
  /// A block barrier that all lanes of a warp reach at the same instruction.
  aligned_barrier,
  barrier,
  /// The barrier that `warp_state::barrier` names, which may be for part of the block.
  named_barrier,
  /// The same, but the warp goes on once it has been counted.
  arrival,
  /// A shuffle, vote or the like, whose other members are elsewhere in the code.
  meeting,
  /// The end of one turn of a loop that may be waiting for another thread.
  yield,
};

/// Operands and results are in `block_state::values`. Those of loads and stores lie lane after
/// lane, as they would in memory. For the rest, each operand is a row with an element for each
/// lane.
enum class service : std::uint8_t {
  load,
  store,
  /// The old value replaces each lane's first element.
  atomic,
  /// These report an access that is known to fail. The first 32-bit value is the distance from its
  /// address to that of the last access that the same check covered.
  bad_load,
  bad_store,
  trap,
  stack_overflow,
  bad_call,
  /// The functions of CUDA's library take 64-bit values, and their result replaces the first.
  failed_assertion,
  print,
  allocate,
  release,
  /// The collectives take 64-bit values, and each lane's partners in `block_state::addresses`.
  match,
  reduce,
  /// Tells the race check of a collective, with each lane's partners as a 32-bit value.
  note_meeting,
  /// A function of floats or doubles, whose result replaces each lane's first element.
  compute,
  clock,
  /// See `matrix_request`.
  matrix,
  /// Reports a shuffle, given each lane's source and partners as 32-bit values.
  absent_lane,
};

enum class addressing : std::uint8_t {
  /// From `block_state::addresses`, plus `linear.base`.
  each,
  /// From `block_state::linear`.
  linear,
  /// One access for the whole warp, at `linear.base` and with the first of the values.
  single,
};

/// Travels in one integer register.
struct request {
  service what = service::trap;
  space where = space::generic;
  addressing form = addressing::each;
  std::uint8_t element_bytes = 0;
  std::uint8_t elements = 1;
  number kind = number::unsigned_integer;
  operation action = operation::add;
  rounding mode = rounding::nearest;
};

/// Lane `i` has `base + i * stride`, plus `wrap_step` if `i > last_unwrapped`.
struct linear_addresses {
  std::uint64_t base;
  std::uint64_t stride;
  std::uint64_t wrap_step;
  std::uint32_t last_unwrapped;
};

/// Where a warp function starts.
inline constexpr std::uint32_t start = 0;

/// Lanes that are set aside until `reason` is resolved.
struct parked_group {
  lane_mask lanes;
  std::uint32_t resume_point;
  /// Into `manifest::places`.
  std::uint32_t place;
  wait reason;
};

struct named_barrier {
  std::uint32_t id;
  /// Zero for all that have not exited.
  std::uint32_t threads;
};

struct alignas(64) warp_state {
  /// The lanes that the warp starts with.
  lane_mask threads;
  /// The lanes that have neither exited nor are running.
  lane_mask parked;
  /// The lanes that took part in the latest meeting.
  lane_mask met;
  /// The index in the block.
  std::uint32_t index;
  std::uint32_t group_count;
  std::byte* local;
  /// The registers that live across a wait.
  std::byte* frame;
  /// A warp function appends to these. No lane is in two, so there is always room.
  per_lane<parked_group> groups;
  named_barrier barrier;
  /// %tid by axis.
  alignas(64) std::array<per_lane<std::uint32_t>, 3> thread;
  /// For lanes that wait for a meeting: whom each waits for, and what it brings.
  per_lane<lane_mask> partners;
  per_lane<std::uint64_t> offered;
  /// A copy of `offered`, which lanes that have left the meeting may overwrite at their next.
  per_lane<std::uint64_t> delivered;
};

/// The predicates of a barrier that also reduces.
struct tally {
  std::uint32_t in_favour;
  std::uint32_t against;
};

struct block_state {
  /// False stops the warp: the runtime has recorded a fault.
  bool (*serve)(block_state&, warp_state&, std::uint64_t request, lane_mask);
  void* runtime;
  const std::atomic<bool>* stop;

  std::byte* global;
  std::uint64_t global_address;
  std::uint64_t global_bytes;
  /// Loads may go a little further than stores.
  std::uint64_t readable_global_bytes;
  std::uint64_t variables_address;
  /// The address that %envreg1 and %envreg2 hold; zero unless the launch synchronises its grid.
  std::uint64_t grid_workspace;
  std::byte* shared;
  std::byte* arguments;
  std::uint32_t shared_bytes;
  std::uint32_t dynamic_shared_bytes;
  std::uint32_t local_bytes;
  std::uint32_t argument_bytes;

  std::array<std::uint32_t, 3> grid_size;
  std::array<std::uint32_t, 3> block_size;
  std::array<std::uint32_t, 3> block_index;
  /// By barrier.
  std::array<tally, barrier_count> counting;
  std::array<tally, barrier_count> counted;

  // The operands and results of a service.
  /// Into `manifest::places`.
  std::uint32_t place;
  /// For a checked access, one bit for each of `kernel_entry::pointers` that its address may come
  /// from; zero where that is not known.
  std::uint64_t origins;
  /// Likewise only for a checked access.
  strength how_strong;
  /// Likewise: the access takes the whole word around a byte that has been checked by itself.
  bool is_widened;
  linear_addresses linear;
  alignas(64) per_lane<std::uint64_t> addresses;
  std::array<std::byte, warp_size * max_operand_bytes> values;
};

inline constexpr std::size_t frame_alignment = 64;

/// False after a fault or a cancel. The frame is a parameter so that it is known to alias nothing.
using warp_function = bool (*)(block_state*, warp_state*, std::byte* frame,
                               std::uint32_t resume_point, lane_mask);

/// Runs a whole block, given the range of its warps.
using block_function = bool (*)(block_state*, warp_state* first, warp_state* end);

} // namespace gpubridge::gpu::cpu::abi
