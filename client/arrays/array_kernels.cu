// The kernels of sharded arrays, as templates. They follow tile_kernel.cu in their source.

namespace gpubridge {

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

// These two have their counterparts in array_kernels.hpp.
constexpr unsigned fold_threads = 128;
constexpr unsigned run_length = 32;

/// One result for each block. A thread takes consecutive elements, so that their order is kept.
template <class Stored, class Result, class Map, class Combine>
__device__ void fold_blocks(const Stored* data, u64 count, Result identity, Result* out, Map map,
                            Combine combine) {
  Result own = identity;
  for (u64 i = thread_index() * run_length, end = least_of(i + run_length, count); i < end; ++i) {
    own = combine(own, map(data[i]));
  }
  // As bytes, since shared memory takes no type that has initialisers.
  __shared__ alignas(Result) unsigned char storage[fold_threads * sizeof(Result)];
  auto* const of_threads = reinterpret_cast<Result*>(storage);
  for (unsigned distance = 1; distance < fold_threads; distance *= 2) {
    if (threadIdx.x % (2 * distance) == distance) {
      of_threads[threadIdx.x] = own;
    }
    __syncthreads();
    if (threadIdx.x % (2 * distance) == 0) {
      own = combine(own, of_threads[threadIdx.x + distance]);
    }
  }
  if (threadIdx.x == 0) {
    out[blockIdx.x] = own;
  }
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
    const double x = value;
    return {1, x, 0, x - x}; // An infinity has no distance from any mean.
  } else {
    const auto rest = widen(value) % 2048; // Without it, a double holds any integer exactly.
    return {1, static_cast<double>(widen(value) - rest), static_cast<double>(rest), 0};
  }
}

__device__ inline moments merge(moments a, moments b) {
  const double count = a.count + b.count;
  if (a.count == 0 || b.count == 0) {
    return a.count == 0 ? b : a;
  }
  const double gap = (b.origin - a.origin) + (b.mean - a.mean);
  const double share = b.count / count;
  return {count, a.origin, a.mean + gap * share,
          a.squares + b.squares + gap * gap * a.count * share};
}

template <class Stored, class Sum>
__device__ void sum_runs(const Stored* data, u64 count, Sum* sums) {
  const u64 first = thread_index() * run_length;
  if (first < count) {
    Sum total{};
    for (u64 i = first, end = least_of(first + run_length, count); i < end; ++i) {
      total += static_cast<Sum>(value_of(data[i]));
    }
    sums[thread_index()] = total;
  }
}

/// `ends` has the sum up to the end of each run, with `start`.
template <class Stored, class Sum>
__device__ void scan_runs(const Stored* data, u64 count, const Sum* ends, Sum start, Sum* out) {
  const u64 first = thread_index() * run_length;
  if (first < count) {
    Sum total = first == 0 ? start : ends[thread_index() - 1];
    for (u64 i = first, end = least_of(first + run_length, count); i < end; ++i) {
      total += static_cast<Sum>(value_of(data[i]));
      out[i] = total;
    }
  }
}

/// The sums before the first that does not fit are right, so that one shows in its last step.
template <class Stored>
__device__ void find_overflow(const Stored* data, const u64* sums, u64 count, u64* found) {
  if (const u64 i = thread_index(); i < count) {
    const auto step = widen(value_of(data[i]));
    const auto after = static_cast<decltype(step)>(sums[i]);
    const auto before = static_cast<decltype(step)>(sums[i] - step);
    if (step != 0 && (step > 0) != (after > before)) {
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
