// Exact quantiles of all values, by a radix selection. Each pass counts the next bits of the values
// that start as the wanted ones do. The devices add up their counts, and each picks the same digit.

namespace gpubridge {

// These have their counterparts in ranking.cpp.
constexpr unsigned rank_bits = 11;
constexpr unsigned rank_digits = 1U << rank_bits;

/// For the values before and after a quantile's place.
struct rank_search {
  /// Their bits so far, and their ranks among the values that have those.
  u64 prefixes[2];
  u64 ranks[2];
  double place;
  u64 is_nan;
};

template <class Formula>
struct ranking {
  using value = typename numbers<Formula, true>::value;
  using word = either<sizeof(value) == 8, u64, unsigned>;

  /// The bits that this pass and the later ones look at, and those that it leaves.
  int open_bits;
  int left_bits;

  __device__ explicit ranking(unsigned pass)
      : open_bits(int(8 * sizeof(value)) - int(pass * rank_bits)),
        left_bits(open_bits > int(rank_bits) ? open_bits - int(rank_bits) : 0) {}

  __device__ bool is_first() const { return open_bits == 8 * sizeof(value); }

  /// The grid has a row for each quantile, but for the first pass, which they share. `counts` has
  /// the number of NaNs, and then two sets of digits for each row.
  __device__ void count(const Formula& values, u64 total, const rank_search* searches,
                        u64* counts) const {
    if (open_bits <= 0) {
      return;
    }
    __shared__ unsigned of_block[2 * rank_digits];
    for (unsigned digit = threadIdx.x; digit < 2 * rank_digits; digit += blockDim.x) {
      of_block[digit] = 0;
    }
    __syncthreads();
    const word low = searches[blockIdx.y].prefixes[0];
    const word high = searches[blockIdx.y].prefixes[1];
    const unsigned digit_bits = open_bits - left_bits;
    const u64 span = (total / (u64{gridDim.x} * blockDim.x) + 1) * warp_lanes;
    const u64 end = least_of((warp_index() + 1) * span, total);
    unsigned nans = 0;
    const auto take = [&](u64 i) {
      const value next = values.at(i);
      const word known = static_cast<word>(ordered(next)) >> left_bits;
      const word prefix = known >> digit_bits;
      nans += next != next;
      if (prefix == low || prefix == high) {
        atomicAdd(&of_block[(prefix == low ? 0 : rank_digits) + (known & ((1U << digit_bits) - 1))],
                  1U);
      }
    };
    u64 turn = warp_index() * span;
    for (; turn + warp_lanes <= end; turn += warp_lanes) {
      take(turn + lane_index());
    }
    if (turn + lane_index() < end) {
      take(turn + lane_index());
    }
    if (is_first() && nans != 0) {
      atomicAdd(counts, u64{nans});
    }
    __syncthreads();
    for (unsigned digit = threadIdx.x; digit < 2 * rank_digits; digit += blockDim.x) {
      if (of_block[digit] != 0) {
        atomicAdd(counts + 1 + blockIdx.y * 2 * rank_digits + digit, u64{of_block[digit]});
      }
    }
  }

  /// A block of one thread for each quantile. The last pass gives the results.
  __device__ void pick(u64 total, const quantile* wanted, rank_search* searches, const u64* counts,
                       double* results) const {
    if (open_bits <= 0) {
      return;
    }
    const quantile own = wanted[blockIdx.x];
    rank_search search = searches[blockIdx.x];
    if (is_first()) {
      const u64 found = total - counts[0];
      search.is_nan = own.is_nan(found, counts[0]);
      search.place = search.is_nan != 0 ? 0 : own.place(found);
      search.ranks[0] = static_cast<u64>(search.place);
      search.ranks[1] = search.is_nan != 0 ? 0 : least_of(search.ranks[0] + 1, found - 1);
    }
    const bool are_apart = search.prefixes[0] != search.prefixes[1];
#pragma unroll
    for (unsigned side = 0; side < 2; ++side) {
      const u64* digits =
          counts + 1 + ((is_first() ? 0 : 2 * blockIdx.x) + (are_apart ? side : 0)) * rank_digits;
      unsigned digit = 0;
      for (; digit + 1 < rank_digits && search.ranks[side] >= digits[digit]; ++digit) {
        search.ranks[side] -= digits[digit];
      }
      search.prefixes[side] = search.prefixes[side] << (open_bits - left_bits) | digit;
    }
    searches[blockIdx.x] = search;
    results[blockIdx.x] = search.is_nan != 0
                              ? not_a_number()
                              : own.between(from_ordered<value>(search.prefixes[0]),
                                            from_ordered<value>(search.prefixes[1]), search.place);
  }
};

} // namespace gpubridge
