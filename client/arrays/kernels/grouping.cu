// Reductions by key.
//
// Each leaf keeps a state for the first keys that it meets, and adds their values in order. Values
// of its further keys each get a state of their own. All those records are then sorted by key,
// which keeps their order, and merged one after another. So the order in which a key's values meet
// depends only on their places in the whole array, and few keys make few records.

namespace gpubridge {

// These have their counterparts in grouping.cpp.
constexpr unsigned keyed_leaf = 65536;
constexpr unsigned leaf_keys = 2048;
constexpr unsigned finished_chunk = 1024;

/// The keys that make the groups of a reduction along an axis.
struct axis_keys {
  using stored = u64;

  u64 first;
  u64 slab;
  u64 inner;

  __device__ u64 at(u64 i) const { return (first + i) / slab * inner + (first + i) % inner; }
};

/// The greatest of some numbers and of their complements, so that it starts from zeros.
struct bounds {
  u64 most;
  u64 not_least;

  __device__ void add(u64 next) {
    most = next > most ? next : most;
    not_least = ~next > not_least ? ~next : not_least;
  }

  __device__ void add_to(bounds* all) const {
    atomicMax(&all->most, most);
    atomicMax(&all->not_least, not_least);
  }
};

/// A record has `Words`, and a leaf keeps a state for `Kept` keys.
template <unsigned Lanes, class State, unsigned Words, unsigned Kept>
struct grouping {
  using all = team<Lanes>;
  static_assert(sizeof(State) <= 8 * (Words - 1),
                "a formula of real numbers must not give complex ones");
  static constexpr unsigned slot_bits = 13;
  static constexpr unsigned run_length = 4;
  static constexpr unsigned absent = ~0U;

  struct record {
    u64 key;
    union {
      u64 room[Words - 1];
      State state;
    };
  };

  /// Finds a key among the records of this leaf.
  struct table {
    /// One more than the number of a record, or 0.
    unsigned short* slots;
    record* records;

    __device__ table(void* of_leaves, u64 leaf)
        : records(static_cast<record*>(of_leaves) + leaf * Kept) {
      __shared__ unsigned short of_block[1U << slot_bits];
      slots = of_block;
      for (unsigned slot = all::lane(); Kept != 0 && slot < 1U << slot_bits; slot += Lanes) {
        slots[slot] = 0;
      }
      all::sync();
    }

    /// That of the key, or the free one that it would take.
    __device__ unsigned slot_of(u64 key) const {
      auto slot = static_cast<unsigned>(key * 0x9e3779b97f4a7c15ULL >> (64 - slot_bits));
      while (slots[slot] != 0 && records[slots[slot] - 1].key != key) {
        slot = (slot + 1) % (1U << slot_bits);
      }
      return slot;
    }

    __device__ unsigned find(u64 key) const {
      return Kept != 0 ? slots[slot_of(key)] - 1U : absent;
    }
  };

  /// The lanes that have the same record add to it in their order.
  template <class T>
  __device__ static void add_in_order(record* records, unsigned number, T value, u64 turn_index) {
    if constexpr (Lanes == 1) {
      if (number != absent) {
        records[number].state.add(value, turn_index);
      }
    } else {
      const unsigned peers = all::peers(number);
      const bool leads = number != absent && all::rank(peers) == 0;
      State own = leads ? records[number].state : State{};
      for (unsigned left = leads ? peers : 0; all::ballot(left != 0) != 0; left &= left - 1) {
        const unsigned source = left != 0 ? __ffs(left) - 1 : 0;
        const T next = all::from(source, value);
        if (left != 0) {
          own.add(next, turn_index + source);
        }
      }
      if (leads) {
        records[number].state = own;
      }
      all::sync();
    }
  }

  /// For a lone thread, whose searches overlap only while no store comes between them. It adds
  /// nothing unless the table has all the keys.
  template <class Keys, class Values>
  __device__ static bool add_run(const table& known, const Keys& keys, const Values& values,
                                 u64 start, u64 first) {
    unsigned found[run_length];
    bool has_all = true;
#pragma unroll
    for (unsigned each = 0; each < run_length; ++each) {
      found[each] = known.find(ordered(keys.at(start + each)));
      has_all &= found[each] != absent;
    }
    if (has_all) {
#pragma unroll
      for (unsigned each = 0; each < run_length; ++each) {
        known.records[found[each]].state.add(values.at(start + each), first + start + each);
      }
    }
    return has_all;
  }

  /// A team fills the table of a leaf, and counts the records that the leaf will give. `ranges` are
  /// those of the keys, and where no state is kept of the values.
  template <class Keys, class Values>
  __device__ static void combine(const Keys& keys, const Values& values, u64 count, u64 first,
                                 u64 leaf, void* tables, u64* record_counts, bounds* ranges) {
    const table known(tables, leaf);
    unsigned used = 0;
    unsigned spilled = 0;
    bounds of_keys{};
    bounds of_values{};
    const u64 end = least_of((u64{blockIdx.x} + 1) * keyed_leaf, count);
    for (u64 turn = u64{blockIdx.x} * keyed_leaf; turn < end; turn += Lanes) {
      if constexpr (Lanes == 1 && Kept != 0) {
        while (spilled == 0 && turn + run_length < end &&
               add_run(known, keys, values, turn, first)) {
          turn += run_length;
        }
      }
      const bool is_there = turn + all::lane() < end;
      const u64 i = is_there ? turn + all::lane() : turn;
      const u64 key = ordered(keys.at(i));
      const auto value = values.at(i);
      unsigned number = is_there ? known.find(key) : absent;
      unsigned waiting = all::ballot(is_there && number == absent);
      if (waiting != 0) {
        of_keys.add(key);
        for (; waiting != 0 && used < Kept; waiting = all::ballot(is_there && number == absent)) {
          const u64 fresh = all::from(__ffs(waiting) - 1, key);
          if (all::lane() == 0) {
            known.slots[known.slot_of(fresh)] = used + 1;
            known.records[used].key = fresh;
            known.records[used].state = State{};
          }
          number = is_there && key == fresh ? used : number;
          ++used;
        }
        all::sync();
        spilled += all::size(waiting);
      }
      if constexpr (Kept != 0) {
        add_in_order(known.records, number, value, first + turn);
      } else {
        of_values.add(ordered(value));
      }
    }
    of_keys.add_to(ranges);
    of_values.add_to(ranges + 1);
    if (all::lane() == 0) {
      record_counts[leaf] = used + spilled;
    }
  }

  /// A team writes the records of a leaf. `ends` has the sums of their counts.
  template <class Keys, class Values>
  __device__ static void emit(const Keys& keys, const Values& values, u64 count, u64 first,
                              u64 leaf, void* tables, const u64* ends, void* out) {
    const u64 skipped = leaf == 0 ? 0 : ends[leaf - 1];
    const u64 total = ends[leaf] - skipped;
    const auto used = static_cast<unsigned>(least_of(total, Kept));
    const record* const kept = static_cast<record*>(tables) + leaf * Kept;
    record* next = static_cast<record*>(out) + skipped;
    for (unsigned number = all::lane(); number < used; number += Lanes) {
      next[number] = kept[number];
    }
    if (total == used) {
      return;
    }
    next += used;
    const table known(tables, leaf);
    for (unsigned number = 0; all::lane() == 0 && number < used; ++number) {
      known.slots[known.slot_of(kept[number].key)] = number + 1;
    }
    all::sync();
    const u64 end = least_of((u64{blockIdx.x} + 1) * keyed_leaf, count);
    for (u64 turn = u64{blockIdx.x} * keyed_leaf; turn < end; turn += Lanes) {
      const u64 i = turn + all::lane();
      const u64 key = i < end ? ordered(keys.at(i)) : 0;
      const bool spills = i < end && known.find(key) == absent;
      const unsigned spilling = all::ballot(spills);
      if (spills) {
        State own{};
        own.add(values.at(i), first + i);
        next[all::rank(spilling)].key = key;
        next[all::rank(spilling)].state = own;
      }
      next += all::size(spilling);
    }
  }

  /// Calls `visit(index, number)` for the first record of each key in this team's chunk, which
  /// count from `number`. Gives the number after the last.
  template <class Visit>
  __device__ static u64 visit_heads(const record* sorted, u64 count, u64 number, Visit visit) {
    const u64 end = least_of((u64{blockIdx.x} + 1) * finished_chunk, count);
    for (u64 turn = u64{blockIdx.x} * finished_chunk; turn < end; turn += Lanes) {
      const u64 i = turn + all::lane();
      const bool is_head = i < end && (i == 0 || sorted[i - 1].key != sorted[i].key);
      const unsigned heads = all::ballot(is_head);
      if (is_head) {
        visit(i, number + all::rank(heads));
      }
      number += all::size(heads);
    }
    return number;
  }

  __device__ static void count_keys(const void* sorted, u64 count, u64* key_counts) {
    const u64 found = visit_heads(static_cast<const record*>(sorted), count, 0, [](u64, u64) {});
    if (all::lane() == 0) {
      key_counts[blockIdx.x] = found;
    }
  }

  /// The first index from `first` on at which `holds` does not, if it holds at none after that.
  template <class Holds>
  __device__ static u64 end_of(u64 first, u64 end, Holds holds) {
    u64 step = 1;
    for (; first + step <= end && holds(first + step - 1); step *= 2) {
      first += step;
    }
    for (step /= 2; step != 0; step /= 2) {
      first += first + step <= end && holds(first + step - 1) ? step : 0;
    }
    return first;
  }

  /// The keys go to the first section of `to`, and the results to the next. Without a status, it
  /// takes one record for each key.
  template <class Keys, class Numbers>
  __device__ static void finish(const void* records, u64 count, const u64* ends,
                                const quantile* wanted, unsigned quantiles, const sink& to) {
    using key_type = typename numbers<Keys, false>::value;
    using stored_key = typename Keys::stored;
    using real = typename Numbers::real;
    if (to.status != nullptr && blockIdx.x == 0 && all::lane() == 0) {
      to.status[1] = type_code<stored_key>;
      if constexpr (Kept != 0) {
        State::name_types(to.status + 2);
      }
      for (unsigned each = 0; each < quantiles; ++each) {
        to.status[2 + each] = type_code<real>;
      }
    }
    const auto* const sorted = static_cast<const record*>(records);
    visit_heads(
        sorted, count, blockIdx.x == 0 ? 0 : ends[blockIdx.x - 1], [&](u64 head, u64 number) {
          const u64 key = sorted[head].key;
          if (to.status != nullptr) {
            to.put(0, number, stored_as<stored_key>(from_ordered<key_type>(key)));
          }
          if constexpr (Kept != 0) {
            State own = sorted[head].state;
            for (u64 i = head + 1; i < count && sorted[i].key == key; ++i) {
              own.merge(sorted[i].state);
            }
            if (to.status != nullptr) {
              own.finish(to, number, 1);
            } else {
              static_cast<record*>(to.out)[number].key = key;
              static_cast<record*>(to.out)[number].state = own;
            }
          } else {
            const auto value_at = [&](u64 i) -> double {
              return from_ordered<typename Numbers::value>(sorted[i].state.key);
            };
            const u64 end = end_of(head, count, [&](u64 i) { return sorted[i].key == key; });
            const u64 found =
                end_of(head, end, [&](u64 i) { return value_at(i) == value_at(i); }) - head;
            for (unsigned each = 0; each < quantiles; ++each) {
              double result = not_a_number();
              if (!wanted[each].is_nan(found, end - head - found)) {
                const double place = wanted[each].place(found);
                const auto low = static_cast<u64>(place);
                result = wanted[each].between(value_at(head + low),
                                              value_at(head + least_of(low + 1, found - 1)), place);
              }
              to.put(1 + each, number, stored_as<real>(result));
            }
          }
        });
  }
};

} // namespace gpubridge
