// A scan sums each warp's span, scans those sums, and then scans each span. A single pass would
// read less, but its blocks would add up in the order in which they happen to end.

namespace gpubridge {

/// It has its counterpart in array_kernels.hpp.
constexpr unsigned scan_span = 2048;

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

/// By one thread: the sum of the shards before this one.
template <class Sum>
__device__ void sum_totals(const Sum* totals, u64 count, Sum* start) {
  Sum so_far{};
  for (u64 i = 0; i < count; ++i) {
    so_far += totals[i];
  }
  *start = so_far;
}

/// Null stands for zero.
template <class Sum>
__device__ Sum start_at(const void* start) {
  return start != nullptr ? *static_cast<const Sum*>(start) : Sum{};
}

} // namespace gpubridge
