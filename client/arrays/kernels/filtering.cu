// New arrays from a formula: its values, and the elements for which it holds.

namespace gpubridge {

/// It has its counterpart in filtering.cpp.
constexpr unsigned filter_span = 4096;

/// A thread stores `Each` values.
template <unsigned Each, class Formula, class Out>
__device__ void evaluate_packs(const Formula& values, u64 count, Out* to) {
  const u64 first = thread_index() * Each;
  if (first + Each <= count) {
    const auto loaded = values.template packed<Each>(first);
    pack<Out, Each> stored;
#pragma unroll
    for (unsigned item = 0; item < Each; ++item) {
      store(stored.items[item], loaded.items[item]);
    }
    store_pack(to + first, stored);
  } else if constexpr (Each > 1) {
#pragma unroll 1
    for (u64 i = first; i < count; ++i) {
      store(to[i], values.at(i));
    }
  }
}

/// By a warp, for its span. Calls `visit(index, number)` where the condition holds, counting from
/// `number`, and gives the number after the last.
template <class Formula, class Visit>
__device__ u64 visit_chosen(const Formula& condition, u64 count, u64 number, Visit visit) {
  const u64 end = least_of((warp_index() + 1) * filter_span, count);
#pragma unroll 4
  for (u64 turn = warp_index() * filter_span; turn < end; turn += warp_lanes) {
    const u64 i = turn + lane_index();
    const bool holds = i < end && condition.at(i) != decltype(condition.at(i))();
    const unsigned chosen = __ballot_sync(all_lanes, holds);
    if (holds) {
      visit(i, number + __popc(chosen & ((1U << lane_index()) - 1)));
    }
    number += __popc(chosen);
  }
  return number;
}

template <class Formula>
__device__ void count_chosen(const Formula& condition, u64 count, u64* counts) {
  const u64 found = visit_chosen(condition, count, 0, [](u64, u64) {});
  if (lane_index() == 0 && warp_index() * filter_span < count) {
    counts[warp_index()] = found;
  }
}

/// `ends` has the sums of the counts. Each condition stands for `words` words.
template <class Word, class Formula>
__device__ void copy_chosen(const Formula& condition, u64 count, const u64* ends, const Word* from,
                            u64 words, Word* to) {
  if (warp_index() * filter_span < count) {
    visit_chosen(condition, count, warp_index() == 0 ? 0 : ends[warp_index() - 1],
                 [&](u64 i, u64 number) {
#pragma unroll 1
                   for (u64 word = 0; word < words; ++word) {
                     to[number * words + word] = from[i * words + word];
                   }
                 });
  }
}

} // namespace gpubridge
