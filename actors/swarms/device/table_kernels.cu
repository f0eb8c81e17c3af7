// The kernels that are the same for every swarm. abi.hpp explains them.

#include "gpubridge/swarm_abi.hpp"
#include "gpubridge/swarm_hash.hpp"

using namespace gpubridge::swarm_abi;
using gpubridge::messages::swarm::scrambled;

namespace {

__device__ u32 thread_index() {
  return blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ u64* words_at(u64* all, u32 index, u32 words) {
  return all + static_cast<u64>(index) * words;
}

__device__ record_head& head_at(u64* records, const plan& sizes, u32 index) {
  return *reinterpret_cast<record_head*>(
      words_at(records, sizes.first + index, sizes.record_words));
}

__device__ void copy_words(u64* to, const u64* from, u32 count) {
#pragma unroll 1
  for (u32 word = 0; word < count; ++word) {
    to[word] = from[word];
  }
}

/// 0 for none. It must not meet an entry that this launch has made.
__device__ u32 find_entry(u64 key, const plan& sizes, const slot* slots, u64* entries) {
  for (u32 at = scrambled(key) & sizes.slot_mask;; at = (at + 1) & sizes.slot_mask) {
    const u32 entry = slots[at].entry;
    if (entry == 0 || *words_at(entries, entry - 1, sizes.entry_words) == key) {
      return entry;
    }
  }
}

/// Cuts the list where it first descends, and gives the rest.
__device__ u32 cut_run(u32 at, u32* next) {
  while (next[at - 1] > at) {
    at = next[at - 1];
  }
  const u32 rest = next[at - 1];
  next[at - 1] = 0;
  return rest;
}

/// Merges neighbouring runs until there is one. Threads mostly come in their order, so runs are
/// few.
__device__ u32 sort_list(u32 list, u32* next) {
  for (u32 merges = 2; merges > 1;) {
    merges = 0;
    u32 rest = list;
    for (u32 last = 0; rest != 0; ++merges) {
      u32 one = rest;
      u32 other = cut_run(one, next);
      rest = other != 0 ? cut_run(other, next) : 0;
      while (one != 0 || other != 0) {
        const bool takes_one = other == 0 || (one != 0 && one < other);
        const u32 taken = takes_one ? one : other;
        one = takes_one ? next[taken - 1] : one;
        other = takes_one ? other : next[taken - 1];
        if (last == 0) {
          list = taken;
        } else {
          next[last - 1] = taken;
        }
        last = taken;
      }
    }
  }
  return list;
}

} // namespace

extern "C" __global__ void link(plan sizes, u64* records, u64* entries, slot* slots, u32* next,
                                chain* chains) {
  const u32 index = thread_index();
  if (index >= sizes.count) {
    return;
  }
  const record_head& head = head_at(records, sizes, index);
  if (head.status != record_status::waiting) {
    chains[index] = {};
    return;
  }
  const u64 key = head.key;
  u32 at = scrambled(key) & sizes.slot_mask;
  for (;; at = (at + 1) & sizes.slot_mask) {
    u32 entry = slots[at].entry;
    if (entry == 0 && (entry = atomicCAS(&slots[at].entry, 0, is_record | (index + 1))) == 0) {
      break;
    }
    const u64* const other = (entry & is_record) != 0
                                 ? &head_at(records, sizes, (entry & ~is_record) - 1).key
                                 : words_at(entries, entry - 1, sizes.entry_words);
    if (*other == key) {
      break;
    }
  }
  const u32 before = atomicExch(&slots[at].last, index + 1);
  next[index] = before;
  chains[index] = {before == 0 ? at + 1 : 0, 0};
}

extern "C" __global__ void order(plan sizes, u64* records, u64* entries, u32* stamps, slot* slots,
                                 u32* next, chain* chains, u32* counters) {
  const u32 index = thread_index();
  if (index >= sizes.count || chains[index].entry == 0) {
    return;
  }
  slot& own = slots[chains[index].entry - 1];
  u32 entry = own.entry;
  if ((entry & is_record) != 0) {
    entry = atomicAdd(&counters[entries_made], 1) + 1;
    *words_at(entries, entry - 1, sizes.entry_words) = head_at(records, sizes, index).key;
    stamps[entry - 1] = is_erased;
  }
  u32 first = 0;
  bool is_sorted = true;
  for (u32 at = own.last; at != 0;) {
    const u32 before = next[at - 1];
    is_sorted &= before < at;
    next[at - 1] = first;
    first = at;
    at = before;
  }
  own = {entry, 0};
  chains[index] = {entry, is_sorted ? first : sort_list(first, next)};
}

/// Gives a slot to each of these entries, which have none.
extern "C" __global__ void enter(plan sizes, u64* entries, slot* slots) {
  const u32 index = thread_index();
  if (index >= sizes.count) {
    return;
  }
  const u32 entry = sizes.first + index;
  u32 at = scrambled(*words_at(entries, entry, sizes.entry_words)) & sizes.slot_mask;
  while (slots[at].entry != 0 || atomicCAS(&slots[at].entry, 0, entry + 1) != 0) {
    at = (at + 1) & sizes.slot_mask;
  }
}

/// Counts the entries that have changed after `saved_stamp`. Unless `states` is null, it copies
/// those that live there, and the keys of the others to `keys`.
extern "C" __global__ void collect(plan sizes, u64* entries, const u32* stamps, u64* states,
                                   u64* keys, u32* counters) {
  const u32 offset = thread_index() * collect_span;
  if (offset >= sizes.count) {
    return;
  }
  const u32 begin = sizes.first + offset;
  const u32 end = sizes.first + min(offset + collect_span, sizes.count);
  u32 living = 0;
  u32 erased = 0;
  for (u32 entry = begin; entry < end; ++entry) {
    const u32 stamp = stamps[entry];
    living += stamp > sizes.saved_stamp && stamp < is_erased;
    erased += stamp > (sizes.saved_stamp | is_erased);
  }
  if (living + erased == 0) {
    return;
  }
  u32 state = living != 0 ? atomicAdd(&counters[states_collected], living) : 0;
  u32 key = erased != 0 ? atomicAdd(&counters[keys_collected], erased) : 0;
  for (u32 entry = begin; states != nullptr && entry < end; ++entry) {
    const u32 stamp = stamps[entry];
    const u64* const from = words_at(entries, entry, sizes.entry_words);
    if (stamp > (sizes.saved_stamp | is_erased)) {
      keys[key++] = *from;
    } else if (stamp > sizes.saved_stamp && stamp < is_erased) {
      copy_words(words_at(states, state++, sizes.entry_words), from, sizes.entry_words);
    }
  }
}

/// Takes in saved entries, of which no two have the same key. `enter` must follow.
extern "C" __global__ void restore(plan sizes, u64* saved, u64* entries, u32* stamps,
                                   const slot* slots, u32* counters) {
  const u32 index = thread_index();
  if (index >= sizes.count) {
    return;
  }
  const u64* const from = words_at(saved, index, sizes.entry_words);
  u32 entry = find_entry(*from, sizes, slots, entries);
  if (entry == 0 || (stamps[entry - 1] & is_erased) != 0) {
    atomicAdd(&counters[actors_alive], 1);
  }
  if (entry == 0) {
    entry = atomicAdd(&counters[entries_made], 1) + 1;
  }
  copy_words(words_at(entries, entry - 1, sizes.entry_words), from, sizes.entry_words);
  stamps[entry - 1] = sizes.stamp;
}

extern "C" __global__ void erase(plan sizes, const u64* keys, u64* entries, u32* stamps,
                                 const slot* slots, u32* counters) {
  const u32 index = thread_index();
  const u32 entry = index < sizes.count ? find_entry(keys[index], sizes, slots, entries) : 0;
  if (entry != 0) {
    if ((stamps[entry - 1] & is_erased) == 0) {
      atomicSub(&counters[actors_alive], 1);
    }
    stamps[entry - 1] = sizes.stamp | is_erased;
  }
}

/// Copies the state of the actor with that key, if it lives, to `found`.
extern "C" __global__ void peek(plan sizes, u64 key, u64* entries, const u32* stamps,
                                const slot* slots, u64* found) {
  const u32 entry = thread_index() == 0 ? find_entry(key, sizes, slots, entries) : 0;
  if (entry != 0 && (stamps[entry - 1] & is_erased) == 0) {
    copy_words(found, words_at(entries, entry - 1, sizes.entry_words), sizes.entry_words);
  }
}

/// Makes a record like `model` for each of these entries.
extern "C" __global__ void spread(plan sizes, const u64* model, u64* entries, const u32* stamps,
                                  u64* records) {
  const u32 index = thread_index();
  if (index >= sizes.count) {
    return;
  }
  const u32 entry = sizes.first + index;
  u64* const to = words_at(records, index, sizes.record_words);
  to[0] = *words_at(entries, entry, sizes.entry_words);
  to[1] = (stamps[entry] & is_erased) == 0 ? model[1] : 0; // The rest of its head.
  copy_words(to + 2, model + 2, sizes.record_words - 2);
}
