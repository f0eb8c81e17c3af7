// Histograms, and the greatest elements.

namespace gpubridge {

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
