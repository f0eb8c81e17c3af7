// A stable radix sort of records, which are a few words of 64 bits.
//
// Here and in grouping.cu, a block is a team that goes through a chunk in order. On a GPU it is a
// warp, and on the CPU device one thread, which becomes plain scalar code. Both give the same.

namespace gpubridge {

// These have their counterparts in record_sorter.cpp.
constexpr unsigned sorted_chunk = 16384;
constexpr unsigned max_digits = 2048;
constexpr unsigned by_splitters = 64;

template <unsigned Lanes>
struct team {
  __device__ static unsigned lane() { return threadIdx.x; }
  __device__ static void sync() { __syncwarp(); }
  __device__ static unsigned ballot(bool holds) { return __ballot_sync(all_lanes, holds); }
  /// The lanes that have the same number.
  __device__ static unsigned peers(unsigned number) { return __match_any_sync(all_lanes, number); }
  /// How many of those lanes come before this one.
  __device__ static unsigned rank(unsigned lanes) { return __popc(lanes & ((1U << lane()) - 1)); }
  __device__ static unsigned size(unsigned lanes) { return __popc(lanes); }

  template <class T>
  __device__ static T from(unsigned source, const T& own) {
    return shuffled(own, [=](u64 part) { return __shfl_sync(all_lanes, part, source); });
  }
};

template <>
struct team<1> {
  __device__ static unsigned lane() { return 0; }
  __device__ static void sync() {}
  __device__ static unsigned ballot(bool holds) { return holds; }
  __device__ static unsigned peers(unsigned /*number*/) { return 1; }
  __device__ static unsigned rank(unsigned /*lanes*/) { return 0; }
  __device__ static unsigned size(unsigned lanes) { return lanes; }

  template <class T>
  __device__ static T from(unsigned /*source*/, const T& own) {
    return own;
  }
};

/// Some bits of one word's distance from `least`, or the number of splitters that are not above it.
struct digit_rule {
  unsigned word;
  unsigned shift;
  unsigned digits;
  u64 least;
  const u64* splitters;

  __device__ unsigned of(u64 key) const {
    if (shift != by_splitters) {
      return (key - least) >> shift & (digits - 1);
    }
    unsigned first = 0;
    for (unsigned end = digits - 1; first < end;) {
      const unsigned middle = (first + end) / 2;
      splitters[middle] <= key ? first = middle + 1 : end = middle;
    }
    return first;
  }
};

/// `counts` has a row for each digit and a column for each chunk. Without `to`, this fills it. With
/// `to`, it has the sums up to and including each count, and the records move.
template <unsigned Lanes, unsigned Words, bool Moves>
__device__ void sort_pass(const u64* __restrict__ from, u64 count, digit_rule rule, u64* counts,
                          u64* __restrict__ to) {
  using all = team<Lanes>;
  __shared__ u64 next[max_digits];
  for (unsigned digit = all::lane(); digit < rule.digits; digit += Lanes) {
    const u64 cell = u64{digit} * gridDim.x + blockIdx.x;
    next[digit] = Moves && cell != 0 ? counts[cell - 1] : 0;
  }
  all::sync();
  const u64 end = least_of((u64{blockIdx.x} + 1) * sorted_chunk, count);
  for (u64 turn = u64{blockIdx.x} * sorted_chunk; turn < end; turn += Lanes) {
    const u64 i = turn + all::lane();
    const unsigned digit = i < end ? rule.of(from[i * Words + rule.word]) : max_digits;
    const unsigned peers = all::peers(digit);
    const u64 place = i < end ? next[digit] + all::rank(peers) : 0;
    all::sync();
    if (i < end && all::rank(peers) == 0) {
      next[digit] = place + all::size(peers);
    }
    all::sync();
    if (Moves && i < end) {
#pragma unroll
      for (unsigned word = 0; word < Words; ++word) {
        to[place * Words + word] = from[i * Words + word];
      }
    }
  }
  for (unsigned digit = all::lane(); !Moves && digit < rule.digits; digit += Lanes) {
    counts[u64{digit} * gridDim.x + blockIdx.x] = next[digit];
  }
}

/// Replaces each place by the word there.
__device__ inline void pick_words(const u64* from, u64* places, u64 count) {
  if (const u64 i = thread_index(); i < count) {
    places[i] = from[places[i]];
  }
}

} // namespace gpubridge
