// The kernels of sharded arrays, as templates. They follow tile_kernel.cu in their source.
//
// The lanes of a warp read and write neighbouring addresses. The order in which values meet depends
// only on their place in the shard, so a shard that is made again elsewhere has the same bits.
// Every buffer starts at a multiple of 16 bytes.

namespace gpubridge {

// These have their counterparts in array_kernels.cpp.
constexpr unsigned fold_threads = 128;
constexpr unsigned max_staged_bytes = 64;
constexpr unsigned max_slice_bytes = 240;
constexpr unsigned element_run = 30;
constexpr unsigned result_run = 8;
constexpr unsigned moments_span = 8192;
constexpr unsigned scan_span = 2048;

__device__ inline u64 thread_index() {
  return u64{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ inline u64 least_of(u64 a, u64 b) {
  return a < b ? a : b;
}

template <class Stored, class T>
__device__ void store(Stored& to, T value) {
  to = static_cast<Stored>(value);
}

template <class T>
__device__ void store(stored_bool& to, T value) {
  to.byte = static_cast<bool>(value);
}

template <class T>
__device__ void store(stored_half& to, T value) {
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(to.bits) : "d"(static_cast<double>(value)));
}

/// Rounds once: the lowest bit of the `float` remembers whether it is exact.
template <class T>
__device__ void store(stored_bfloat16& to, T value) {
  const auto wide = static_cast<double>(value);
  const float cut = __double2float_rz(wide);
  const unsigned bits = __float_as_uint(cut) | (cut != wide ? 1 : 0);
  to.bits = wide != wide ? 0x7fc0 : (bits + 0x7fff + (bits >> 16U & 1)) >> 16U;
}

__device__ inline unsigned lane_index() {
  return threadIdx.x % warp_lanes;
}

__device__ inline u64 warp_index() {
  return u64{blockIdx.x} * (blockDim.x / warp_lanes) + threadIdx.x / warp_lanes;
}

/// The greatest power of two that divides `number`, up to `most`.
__device__ constexpr unsigned even_part(unsigned number, unsigned most) {
  return (number | most) & (0U - (number | most));
}

/// What one instruction moves.
template <unsigned Bytes>
struct alignas(Bytes) word {
  unsigned parts[Bytes / 4];
};

template <>
struct word<2> {
  unsigned short part;
};

template <>
struct word<1> {
  unsigned char part;
};

template <class T, unsigned Count>
struct pack {
  T items[Count];
};

template <class To, class From>
__device__ To with_bits_of(const From& from) {
  const union {
    From from;
    To to;
  } both{from};
  return both.to;
}

/// Wider elements fill whole cache lines by themselves, and are used where they lie.
constexpr unsigned max_moved_bytes = 256;

/// A value as the widest words that an array of such values allows.
template <class T, bool IsWide = (sizeof(T) > max_moved_bytes)>
struct moving {
  using words = pack<word<even_part(sizeof(T), 16)>, sizeof(T) / even_part(sizeof(T), 16)>;
};

template <class T>
struct moving<T, true> {
  using words = T;
};

template <class T>
using words_of = typename moving<T>::words;

/// The elements that fill 16 bytes, or 1 where none do.
template <class T>
constexpr unsigned pack_length = 16 % sizeof(T) == 0 ? 16 / sizeof(T) : 1;

template <unsigned Count, class T>
__device__ pack<T, Count> load_pack(const T* from) {
  const auto loaded = *reinterpret_cast<const words_of<pack<T, Count>>*>(from);
  return with_bits_of<pack<T, Count>>(loaded);
}

template <unsigned Count, class T>
__device__ void store_pack(T* to, const pack<T, Count>& values) {
  if constexpr (sizeof(values) == 16) {
    // The compiler splits a plain store whose parts come from registers of several widths.
    __stwb(reinterpret_cast<uint4*>(to), with_bits_of<uint4>(values));
  } else {
    using words = words_of<pack<T, Count>>;
    *reinterpret_cast<words*>(to) = with_bits_of<words>(values);
  }
}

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

/// For work that may go in any order. Each warp has a span of `Length` elements, whose packs its
/// lanes take in turn.
template <unsigned Length, class Stored, class Visit>
__device__ void visit_span(const Stored* data, u64 count, Visit visit) {
  constexpr unsigned each = pack_length<Stored>;
  const u64 first = warp_index() * Length;
  const u64 own = first + lane_index() * each;
  if (first + Length <= count) {
#pragma unroll 4
    for (unsigned turn = 0; turn < Length; turn += each * warp_lanes) {
      const auto loaded = load_pack<each>(data + own + turn);
#pragma unroll
      for (const Stored& item : loaded.items) {
        visit(item);
      }
    }
  } else {
#pragma unroll 1
    for (u64 step = 0, i = own; i < count;
         ++step, i = own + step / each * each * warp_lanes + step % each) {
      visit(data[i]);
    }
  }
}

/// A thread maps as many elements as the wider of the two types packs.
template <class In, class Out, class Map>
__device__ void map_packs(const In* from, u64 count, Out* to, Map map) {
  constexpr unsigned each = pack_length<In> < pack_length<Out> ? pack_length<In> : pack_length<Out>;
  const u64 first = thread_index() * each;
  if (first + each <= count) {
    const auto loaded = load_pack<each>(from + first);
    pack<Out, each> mapped;
#pragma unroll
    for (unsigned item = 0; item < each; ++item) {
      mapped.items[item] = map(loaded.items[item]);
    }
    store_pack(to + first, mapped);
  } else if constexpr (each > 1) {
#pragma unroll 1
    for (u64 i = first; i < count; ++i) {
      to[i] = map(from[i]);
    }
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

// A scan sums each warp's span, scans those sums, and then scans each span. A single pass would
// read less, but its blocks would add up in the order in which they happen to end.

/// Has `shuffle` move each eight bytes of a sum.
template <class Sum, class Shuffle>
__device__ Sum shuffled(const Sum& value, Shuffle shuffle) {
  auto parts = with_bits_of<pack<u64, sizeof(Sum) / 8>>(value);
#pragma unroll
  for (u64& each : parts.items) {
    each = shuffle(each);
  }
  return with_bits_of<Sum>(parts);
}

template <class Stored, class Sum>
__device__ void sum_spans(const Stored* data, u64 count, Sum* sums) {
  if (warp_index() * scan_span >= count) {
    return;
  }
  Sum total{};
  visit_span<scan_span>(data, count,
                        [&](Stored next) { total += static_cast<Sum>(value_of(next)); });
#pragma unroll 1
  for (unsigned distance = warp_lanes / 2; distance > 0; distance /= 2) {
    total += shuffled(total, [=](u64 part) { return __shfl_down_sync(all_lanes, part, distance); });
  }
  if (lane_index() == 0) {
    sums[warp_index()] = total;
  }
}

/// By a whole warp. Gives the sums up to each of a lane's elements, and moves `carry` past all.
template <class Sum, class Stored, unsigned Count>
__device__ pack<Sum, Count> scan_warp(const pack<Stored, Count>& elements, Sum& carry) {
  const auto from_below = [](Sum value, unsigned distance) {
    return shuffled(value, [=](u64 part) { return __shfl_up_sync(all_lanes, part, distance); });
  };
  pack<Sum, Count> sums;
  Sum total{};
#pragma unroll
  for (unsigned item = 0; item < Count; ++item) {
    const auto next = static_cast<Sum>(value_of(elements.items[item]));
    sums.items[item] = total = item == 0 ? next : total + next;
  }
#pragma unroll
  for (unsigned distance = 1; distance < warp_lanes; distance *= 2) {
    const Sum below = from_below(total, distance);
    total = lane_index() >= distance ? below + total : total;
  }
  total = carry + total;
  const Sum below = from_below(total, 1);
  const Sum before = lane_index() == 0 ? carry : below;
#pragma unroll
  for (unsigned item = 0; item + 1 < Count; ++item) {
    sums.items[item] = before + sums.items[item];
  }
  sums.items[Count - 1] = total;
  carry = shuffled(total, [](u64 part) { return __shfl_sync(all_lanes, part, warp_lanes - 1); });
  return sums;
}

/// `ends` has the sum up to the end of each span, with `start`. `out` may be `data`.
template <class Stored, class Sum>
__device__ void scan_spans(const Stored* data, u64 count, const Sum* ends, Sum start, Sum* out) {
  constexpr unsigned each = pack_length<Sum>;
  constexpr unsigned per_turn = each * warp_lanes;
  // So many loads are in flight before the first store.
  constexpr unsigned turns = 4;
  u64 first = warp_index() * scan_span;
  if (first >= count) {
    return;
  }
  const u64 end = least_of(first + scan_span, count);
  Sum carry = first == 0 ? start : ends[warp_index() - 1];
#pragma unroll 1
  for (; first + turns * per_turn <= end; first += turns * per_turn) {
    const u64 own = first + lane_index() * each;
    pack<Stored, each> loaded[turns];
#pragma unroll
    for (unsigned turn = 0; turn < turns; ++turn) {
      loaded[turn] = load_pack<each>(data + own + turn * per_turn);
    }
#pragma unroll
    for (unsigned turn = 0; turn < turns; ++turn) {
      store_pack(out + own + turn * per_turn, scan_warp(loaded[turn], carry));
    }
  }
#pragma unroll 1
  for (; first < end; first += warp_lanes) {
    const u64 own = first + lane_index();
    const auto sums = scan_warp(pack<Stored, 1>{{own < end ? data[own] : Stored{}}}, carry);
    if (own < end) {
      out[own] = sums.items[0];
    }
  }
}

/// The sums before the first that does not fit are right, so that one shows in its last step.
template <class Sum>
__device__ void find_overflow(const Sum* sums, u64 count, Sum start, u64* found) {
  if (const u64 i = thread_index(); i < count) {
    const Sum before = i == 0 ? start : sums[i - 1];
    const auto step = static_cast<Sum>(static_cast<u64>(sums[i]) - static_cast<u64>(before));
    if ((step > 0) != (sums[i] > before)) {
      atomicOr(found, u64{1});
    }
  }
}

constexpr unsigned max_block_bins = 2048;

/// Has `bin_of(index)` name a bin for each index below `count`, or give `bins` for none.
template <class BinOf>
__device__ void count_into(u64* counts, u64 bins, u64 count, BinOf bin_of) {
  __shared__ unsigned of_block[max_block_bins];
  const unsigned own_bins = bins <= max_block_bins ? bins : 0;
  for (unsigned bin = threadIdx.x; bin < own_bins; bin += blockDim.x) {
    of_block[bin] = 0;
  }
  __syncthreads();
  for (u64 i = thread_index(); i < count; i += u64{gridDim.x} * blockDim.x) {
    if (const u64 bin = bin_of(i); bin < own_bins) {
      atomicAdd(&of_block[bin], 1U);
    } else if (bin < bins) {
      atomicAdd(&counts[bin], u64{1});
    }
  }
  __syncthreads();
  for (unsigned bin = threadIdx.x; bin < own_bins; bin += blockDim.x) {
    if (of_block[bin] != 0) {
      atomicAdd(&counts[bin], u64{of_block[bin]});
    }
  }
}

/// As in NumPy, floats meet edges that are rounded to their own type.
template <class Stored>
__device__ double as_edge_for(double exact) {
  if constexpr (kind_of<decltype(value_of(Stored{}))> == number_kind::floating) {
    Stored rounded;
    store(rounded, exact);
    return value_of(rounded);
  } else {
    return exact;
  }
}

template <class Stored>
__device__ void histogram(const Stored* data, u64 count, u64* counts, u64 bins, double low,
                          double high) {
  const double width = (high - low) / bins;
  const auto edge = [&](u64 bin) { return as_edge_for<Stored>(low + bin * width); };
  const double least = as_edge_for<Stored>(low);
  const double most = as_edge_for<Stored>(high);
  count_into(counts, bins, count, [&](u64 i) {
    const auto x = static_cast<double>(value_of(data[i]));
    if (!(x >= least && x <= most && x - x == 0)) {
      return bins;
    }
    // The last bin whose edge is not above it. The quotient nearly always finds that one.
    const u64 near = least_of(static_cast<u64>(fmax((x - low) / width, 0.0)), bins - 1);
    u64 first = x >= edge(near) ? near : 0;
    u64 end = near + 1 < bins && x >= edge(near + 1) ? bins : near + 1;
    while (end - first > 1) {
      const u64 middle = (first + end) / 2;
      (x >= edge(middle) ? first : end) = middle;
    }
    return first;
  });
}

// The greatest elements are found by a radix selection, a byte a pass. An element's rank is its key
// and then its index, so that no two are equal.

/// It has its counterpart in selection.cpp.
struct ranked_element {
  u64 key;
  u64 index;
  u64 bits;
};

struct selection {
  u64 counts[256];
  /// The bytes so far of the least rank that is taken.
  u64 threshold[2];
  u64 certain;
  u64 is_settled;
  u64 collected;
};

template <class T>
__device__ u64 key_of(T value) {
  constexpr u64 top = u64{1} << 63;
  if constexpr (kind_of<T> == number_kind::floating) {
    const u64 bits = value == 0 ? 0 : bits_of(widen(value));
    return value != value ? ~u64{0} : (bits & top) != 0 ? ~bits : bits | top;
  } else {
    return bits_of(widen(value)) ^ (kind_of<T> == number_kind::unsigned_integer ? 0 : top);
  }
}

template <class Stored>
__device__ void count_digits(const Stored* data, u64 count, selection* state, unsigned pass) {
  const unsigned shift = 56 - pass % 8 * 8;
  const u64 known = ~u64{0} << shift << 8;
  const u64 key_so_far = state->threshold[0];
  const u64 so_far = state->threshold[pass / 8];
  count_into(state->counts, 256, state->is_settled != 0 ? 0 : count, [&](u64 i) {
    const u64 key = key_of(value_of(data[i]));
    const u64 word = pass < 8 ? key : ~i;
    return (word & known) == so_far && (pass < 8 || key == key_so_far) ? word >> shift & 255 : 256;
  });
}

/// By one thread.
__device__ inline void pick_digit(selection* state, u64 wanted, unsigned pass) {
  if (state->is_settled != 0) {
    return;
  }
  u64 digit = 255;
  for (; state->certain + state->counts[digit] < wanted; --digit) {
    state->certain += state->counts[digit];
  }
  state->is_settled = state->certain + state->counts[digit] == wanted;
  state->threshold[pass / 8] |= digit << (56 - pass % 8 * 8);
  for (u64& each : state->counts) {
    each = 0;
  }
}

template <class Stored>
__device__ void collect(const Stored* data, u64 count, selection* state, ranked_element* out) {
  if (const u64 i = thread_index(); i < count) {
    const auto value = value_of(data[i]);
    const u64 key = key_of(value);
    if (key > state->threshold[0] || (key == state->threshold[0] && ~i >= state->threshold[1])) {
      out[atomicAdd(&state->collected, u64{1})] = {key, i, bits_of(widen(value))};
    }
  }
}

} // namespace gpubridge
