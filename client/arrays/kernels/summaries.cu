// Reductions of all values, and along an axis.
//
// The values are cut into leaves, each of which gives a row of states. The rows then go up a binary
// tree, sixteen at a launch. Both depend only on the array's shape, so any device may take any
// leaf.

namespace gpubridge {

// These have their counterparts in summary.cpp.
[[maybe_unused]] constexpr unsigned leaf_rows = 128;
constexpr unsigned merged_rows = 16;

/// The usual rule for how the states of a result start and end.
template <class State>
struct from_nothing {
  using state = State;

  __device__ bool is_over() const { return false; }
  __device__ State start(u64 /*place*/) const { return {}; }
  __device__ void name_types(u64* codes) const { State::name_types(codes); }
  __device__ void finish(const State& own, const sink& to, u64 place) const {
    own.finish(to, place);
  }
};

/// Each state takes `Bytes`.
template <class Rule, unsigned Bytes>
struct summarising {
  using State = typename Rule::state;
  static_assert(sizeof(State) <= Bytes, "a formula of real numbers must not give complex ones");

  Rule rule;
  sink to;

  __device__ summarising(Rule given, sink wanted) : rule(given), to(wanted) {
    if (to.status != nullptr && thread_index() == 0) {
      rule.name_types(to.status + 1);
    }
  }

  __device__ void give(const State& own, u64 place) const {
    if (to.status != nullptr) {
      rule.finish(own, to, place);
    } else {
      *reinterpret_cast<State*>(static_cast<char*>(to.out) + place * Bytes) = own;
    }
  }

  /// The first lane ends with the state of all.
  __device__ static void merge_lanes(State& own) {
#pragma unroll
    for (unsigned distance = warp_lanes / 2; distance > 0; distance /= 2) {
      own.merge(
          shuffled(own, [=](u64 part) { return __shfl_down_sync(all_lanes, part, distance); }));
    }
  }

  /// A block takes a tile, in the order of `reduce_tile`, and so gives the same sum.
  template <class Formula>
  __device__ void tiles(const Formula& values, u64 count, u64 first) const {
    constexpr unsigned each = Formula::per_load;
    constexpr unsigned per_warp = tile_bytes / 16 * each / block_warps;
    constexpr unsigned per_turn = each * warp_lanes;
    const u64 warp_first = warp_index() * per_warp;
    const u64 start = warp_first + lane_index() * each;
    State own = rule.start(0);
    if (warp_first + per_warp <= count) {
#pragma unroll 4
      for (unsigned turn = 0; turn < per_warp; turn += per_turn) {
        const auto loaded = values.template packed<each>(start + turn);
#pragma unroll
        for (unsigned item = 0; item < each; ++item) {
          own.add(loaded.items[item], first + start + turn + item);
        }
      }
    } else {
#pragma unroll 1
      for (u64 step = 0, i = start; i < count;
           ++step, i = start + step / each * per_turn + step % each) {
        own.add(values.at(i), first + i);
      }
    }
    merge_lanes(own);
    __shared__ State of_warps[block_warps];
    if (lane_index() == 0) {
      of_warps[threadIdx.x / warp_lanes] = own;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
#pragma unroll 1
      for (unsigned warp = 1; warp < block_warps; ++warp) {
        own.merge(of_warps[warp]);
      }
      give(own, blockIdx.x);
    }
  }

  // The other leaves see `outer` slabs of `count` values each, as rows of `width`. That is a
  // multiple of `inner`, the values for each index of the axis, which starts at `first`.

  struct slabs {
    u64 outer;
    u64 count;
    u64 width;
    u64 inner;
    u64 first;

    __device__ u64 leaves() const { return count == 0 ? 1 : (count - 1) / (leaf_rows * width) + 1; }
    /// Of the result to which a column counts.
    __device__ u64 place_of(u64 slab, u64 column) const { return slab * inner + column % inner; }
  };

  /// One column of a leaf, whose number counts through all slabs.
  template <class Formula>
  __device__ State take_column(const Formula& values, const slabs& of, u64 leaf, u64 column) const {
    const u64 skipped = leaf % of.leaves() * leaf_rows * of.width;
    const u64 left = least_of(of.count - skipped, leaf_rows * of.width);
    const auto rows = static_cast<unsigned>(left / of.width);
    const u64 step = of.width / of.inner;
    u64 at = leaf / of.leaves() * of.count + skipped + column;
    u64 index = of.first + (skipped + column) / of.inner;
    State own = rule.start(of.place_of(leaf / of.leaves(), column));
#pragma unroll 8
    for (unsigned row = 0; row < rows; ++row, at += of.width, index += step) {
      own.add(values.at(at), index);
    }
    if (column < left - rows * of.width) {
      own.add(values.at(at), index);
    }
    return own;
  }

  /// A warp takes neighbouring columns of one leaf, `Each` for each lane.
  template <unsigned Each, class Formula>
  __device__ void wide(const Formula& values, const slabs& of) const {
    constexpr unsigned per_warp = Each * warp_lanes;
    const u64 warps = (of.width + per_warp - 1) / per_warp;
    const u64 leaf = warp_index() / warps;
    const u64 warp_column = warp_index() % warps * per_warp;
    const u64 skipped = leaf % of.leaves() * leaf_rows * of.width;
    if (leaf >= of.outer * of.leaves()) {
      return;
    }
    if (Each == 1 || warp_column + per_warp > of.width ||
        skipped + leaf_rows * of.width > of.count) {
#pragma unroll 1
      for (unsigned turn = 0; turn < per_warp; turn += warp_lanes) {
        if (const u64 column = warp_column + turn + lane_index(); column < of.width) {
          give(take_column(values, of, leaf, column), leaf * of.width + column);
        }
      }
      return;
    }
    const u64 column = warp_column + lane_index();
    const u64 step = of.width / of.inner;
    u64 at = leaf / of.leaves() * of.count + skipped + column;
    State own[Each];
#pragma unroll
    for (unsigned turn = 0; turn < Each; ++turn) {
      own[turn] = rule.start(of.place_of(leaf / of.leaves(), column + turn * warp_lanes));
    }
#pragma unroll 1
    for (unsigned row = 0; row < leaf_rows; ++row, at += of.width) {
#pragma unroll
      for (unsigned turn = 0; turn < Each; ++turn) {
        own[turn].add(values.at(at + turn * warp_lanes),
                      of.first + (skipped + column + turn * warp_lanes) / of.inner + row * step);
      }
    }
#pragma unroll
    for (unsigned turn = 0; turn < Each; ++turn) {
      give(own[turn], leaf * of.width + column + turn * warp_lanes);
    }
  }

  /// For a last axis so short that a thread loads it whole.
  template <unsigned Length, class Formula>
  __device__ void short_rows(const Formula& values, const slabs& of) const {
    if (const u64 row = thread_index(); row < of.outer) {
      const auto loaded = values.template packed<Length>(row * Length);
      State own = rule.start(row);
#pragma unroll
      for (unsigned item = 0; item < Length; ++item) {
        own.add(loaded.items[item], item);
      }
      give(own, row);
    }
  }

  /// For slabs of one leaf, with fewer columns than a warp has lanes.
  template <class Formula>
  __device__ void narrow(const Formula& values, const slabs& of) const {
    const u64 own = thread_index();
    if (own < of.outer * of.width) {
      const u64 slab = of.width == 1 ? own : own / of.width;
      const u64 column = own - slab * of.width;
      const u64 step = of.width / of.inner;
      u64 index = of.first + (step == 1 ? 0 : column / of.inner);
      State state = rule.start(of.place_of(slab, column));
      for (u64 at = column; at < of.count; at += of.width, index += step) {
        state.add(values.at(slab * of.count + at), index);
      }
      give(state, own);
    }
  }

  /// For the last axis. A warp takes a leaf, and gives one state.
  template <class Formula>
  __device__ void lanes(const Formula& values, const slabs& given) const {
    const slabs of{given.outer, given.count, warp_lanes, 1, given.first};
    if (warp_index() < of.outer * of.leaves()) {
      State own = take_column(values, of, warp_index(), lane_index());
      merge_lanes(own);
      if (lane_index() == 0) {
        give(own, warp_index());
      }
    }
  }

  /// A thread merges one column of up to `merged_rows` rows, of which each slab has `rows`.
  __device__ void merge(const void* states, u64 outer, u64 rows, u64 width) const {
    const u64 groups = (rows + merged_rows - 1) / merged_rows;
    const u64 own = thread_index();
    if (own >= outer * groups * width) {
      return;
    }
    const u64 group = own / width;
    const u64 skipped = group % groups * merged_rows;
    const auto count = static_cast<unsigned>(least_of(rows - skipped, merged_rows));
    const char* next = static_cast<const char*>(states) +
                       ((group / groups * rows + skipped) * width + own % width) * Bytes;
    // The whole subtrees so far, largest first.
    State subtrees[5];
    unsigned held = 0;
#pragma unroll 1
    for (unsigned row = 1; row <= count; ++row, next += width * Bytes) {
      subtrees[held++] = *reinterpret_cast<const State*>(next);
#pragma unroll 1
      for (unsigned taken = row; held > 1 && (taken % 2 == 0 || row == count); taken /= 2) {
        --held;
        subtrees[held - 1].merge(subtrees[held]);
      }
    }
    give(subtrees[0], own);
  }
};

} // namespace gpubridge
