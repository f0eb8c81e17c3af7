// Folds and variances. The order in which values meet depends only on their place in the shard, so
// a shard that is made again elsewhere has the same bits.

namespace gpubridge {

// These have their counterparts in array_kernels.cpp.
constexpr unsigned fold_threads = 128;
constexpr unsigned max_staged_bytes = 64;
constexpr unsigned max_slice_bytes = 240;
constexpr unsigned element_run = 30;
constexpr unsigned result_run = 8;
constexpr unsigned moments_span = 8192;

/// The first thread stores the values of all, combined in their order.
template <unsigned Threads, class T, class Combine>
__device__ void fold_block(T own, T* to, Combine combine) {
  constexpr unsigned part_count = (sizeof(T) + 3) / 4;
  // Part by part, so that threads meet in no bank whatever the size. Two threads take turns in one
  // place, which leaves room for the largest state beside a fold's slices in 48 KiB.
  __shared__ unsigned of_pairs[part_count][Threads / 2];
#pragma unroll 1
  for (unsigned distance = 1; distance < Threads; distance *= 2) {
    const unsigned place = threadIdx.x & (2 * distance - 1);
    pack<unsigned, part_count> parts{};
    if (place == distance) {
      memcpy(&parts, &own, sizeof(T));
#pragma unroll
      for (unsigned part = 0; part < part_count; ++part) {
        of_pairs[part][threadIdx.x / 2] = parts.items[part];
      }
    }
    __syncthreads();
    if (place == 0) {
#pragma unroll
      for (unsigned part = 0; part < part_count; ++part) {
        parts.items[part] = of_pairs[part][(threadIdx.x + distance) / 2];
      }
      own = combine(own, with_bits_of<T>(parts));
    }
  }
  if (threadIdx.x == 0) {
    *to = own;
  }
}

// A fold keeps the elements' order, so each thread takes a run of consecutive ones. The warp
// fetches a slice of each of its runs together, and hands them out through shared memory.

/// The fewest elements that are whole words of 16 bytes.
template <class T>
using group_of = pack<T, 16 / even_part(sizeof(T), 16)>;

/// The elements in a slice, or 0 where they are read as they lie: a wide one fills whole sectors by
/// itself, and a map may want only a part of it. An odd number of groups seldom needs padding.
template <class T>
constexpr unsigned slice_length = sizeof(T) > max_staged_bytes ||
                                          sizeof(group_of<T>) > max_slice_bytes
                                      ? 0
                                      : ((max_slice_bytes / sizeof(group_of<T>) - 1) | 1) *
                                            sizeof(group_of<T>) / sizeof(T);

/// By a whole warp, whose runs start at `runs`. Each lane visits its own run in order.
template <unsigned Run, class Stored, class Visit>
__device__ void visit_staged_run(const Stored* runs, Visit visit) {
  using group = group_of<Stored>;
  constexpr unsigned group_words = sizeof(group) / 16;
  constexpr unsigned slice_words = slice_length<Stored> * sizeof(Stored) / 16;
  constexpr unsigned run_words = Run * sizeof(Stored) / 16;
  // The banks hold a row of 8 words. Lanes that load an even number of words apart would meet in
  // one, so a word is then left out wherever a slice and a row end together.
  constexpr unsigned period = slice_words / even_part(slice_words, 8) * 8;
  constexpr unsigned gap = 1 - slice_words % 2;
  constexpr unsigned warp_words = warp_lanes * slice_words * (period + gap) / period;
  __shared__ word<16> of_block[fold_threads / warp_lanes * warp_words];

  auto* const staged = of_block + threadIdx.x / warp_lanes * warp_words;
  const auto padded = [=](unsigned at) { return staged + at + at / period * gap; };
  const auto* const own = padded(lane_index() * slice_words);
  const auto* const words = reinterpret_cast<const word<16>*>(runs);
#pragma unroll 1
  for (unsigned slice = 0; slice < run_words; slice += slice_words) {
#pragma unroll
    for (unsigned turn = 0; turn < slice_words; ++turn) {
      const unsigned at = turn * warp_lanes + lane_index();
      *padded(at) = words[slice + at + at / slice_words * (run_words - slice_words)];
    }
    __syncwarp();
#pragma unroll 1
    for (unsigned at = 0; at < slice_words; at += group_words) {
      const auto loaded = *reinterpret_cast<const pack<word<16>, group_words>*>(own + at);
      const auto elements = with_bits_of<group>(loaded);
#pragma unroll
      for (const Stored& item : elements.items) {
        visit(item);
      }
    }
    __syncwarp();
  }
}

/// One result for each block.
template <unsigned LeastRun, class Stored, class Result, class Map, class Combine>
__device__ void fold_blocks(const Stored* data, u64 count, Result identity, Result* out, Map map,
                            Combine combine) {
  constexpr unsigned slice = slice_length<Stored>;
  constexpr unsigned run = slice == 0 ? LeastRun : (LeastRun + slice - 1) / slice * slice;
  Result own = identity;
  const auto take = [&](const Stored& next) { own = combine(own, map(next)); };
  u64 left = thread_index() * run;
  const u64 end = least_of(left + run, count);
  if constexpr (slice != 0) {
    if (const u64 first = warp_index() * warp_lanes * run; first + warp_lanes * run <= count) {
      visit_staged_run<run>(data + first, take);
      left = end;
    }
  }
#pragma unroll 1
  for (; left < end; ++left) {
    take(load_pack<1>(data + left).items[0]);
  }
  fold_block<fold_threads>(own, out + blockIdx.x, combine);
}

/// Merging these keeps the precision that a sum of squares would lose around a large mean. The
/// mean is measured from `origin`, one of the values, so that rounding it loses none either.
struct moments {
  double count;
  double origin;
  double mean;
  double squares;
};

template <class T>
__device__ moments moments_of(T value) {
  static_assert(kind_of<T> != number_kind::complex,
                "the variance of a map takes real numbers; take abs or real of it");
  if constexpr (kind_of<T> == number_kind::floating) {
    return {1, static_cast<double>(value), 0, 0};
  } else {
    const auto rest = widen(value) % 2048; // Without it, a double holds any integer exactly.
    return {1, static_cast<double>(widen(value) - rest), static_cast<double>(rest), 0};
  }
}

/// It has its counterpart in folding.cpp.
struct merging {
  __device__ moments operator()(moments a, moments b) const {
    const double count = a.count + b.count;
    if (a.count == 0 || b.count == 0) {
      return a.count == 0 ? b : a;
    }
    const double gap = (b.origin - a.origin) + (b.mean - a.mean);
    const double share = b.count / count;
    return {count, a.origin, a.mean + gap * share,
            a.squares + b.squares + gap * gap * a.count * share};
  }
};

/// One result for each block. A thread sums the distances from its first value, and their squares.
/// Since that value is among its 256, taking the mean out of the squares costs at most 8 bits.
template <class Stored, class Map>
__device__ void moments_of_blocks(const Stored* data, u64 count, moments* out, Map map) {
  moments own{};
  if (const u64 i = warp_index() * moments_span + lane_index() * pack_length<Stored>; i < count) {
    own = map(data[i]);
  }
  unsigned taken = 0;
  double sum = 0;
  double squares = 0;
  visit_span<moments_span>(data, count, [&](const Stored& stored) {
    const moments next = map(stored);
    const double distance = (next.origin - own.origin) + (next.mean - own.mean);
    ++taken;
    sum += distance;
    squares += distance * distance;
  });
  if (taken != 0) {
    const double shift = sum / taken;
    const bool has_overflowed = isinf(squares) && isfinite(sum);
    own = {static_cast<double>(taken), own.origin, own.mean + shift,
           has_overflowed ? squares : squares - sum * shift};
  }
  fold_block<block_threads>(own, out + blockIdx.x, merging{});
}

} // namespace gpubridge
