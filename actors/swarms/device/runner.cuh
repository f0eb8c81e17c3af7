#pragma once

// Runs a swarm's handlers. It comes before the source, whose macros may have any name.

#include "gpubridge/swarm_actor.cuh"

namespace gpubridge::swarm_detail {

template <class State>
struct entry {
  u64 key;
  State state;
};

__device__ inline u32 thread_index() {
  return blockIdx.x * blockDim.x + threadIdx.x;
}

/// Whether that has changed any bit.
template <class T>
__device__ bool store(T& to, const T& from) {
  using word =
      typename pick<alignof(T) >= 8, u64, typename pick<alignof(T) == 4, u32, u8>::type>::type;
  bool differs = false;
  for (u32 index = 0; index < sizeof(T) / sizeof(word); ++index) {
    word before;
    word after;
    memcpy(&before, reinterpret_cast<const word*>(&to) + index, sizeof(word));
    memcpy(&after, reinterpret_cast<const word*>(&from) + index, sizeof(word));
    differs |= before != after;
  }
  to = from;
  return differs;
}

__device__ inline void copy_text(char* to, const char* text, u32 room_bytes) {
#pragma unroll 1
  for (u32 index = 0; index + 1 < room_bytes && text[index] != 0; ++index) {
    to[index] = text[index];
  }
}

__device__ inline void report_failures_to(failure_report* report) {
  constexpr u32 records = (sizeof(failure_report) - sizeof report->counters) / sizeof(record_head);
  outbox_of_block() = {&report->head.key, report->counters, sizeof(record_head) / 8, records, 0};
}

template <class State, auto... Handlers>
struct runner<handler_list<State, Handlers...>> {
  using list = handler_list<State, Handlers...>;

  template <auto Handler>
  __device__ static void call(actor<State>& self, const record_head& head, record_head* answer) {
    const auto run = [&] {
      if constexpr (is_same<message_of<Handler>, void>) {
        return Handler(self);
      } else {
        return Handler(self, *reinterpret_cast<const message_of<Handler>*>(&head + 1));
      }
    };
    if constexpr (is_same<answer_of<Handler>, void>) {
      run();
    } else if (const auto given = run(); answer != nullptr) {
      *reinterpret_cast<answer_of<Handler>*>(answer + 1) = given;
    }
  }

  /// False if the outbox was full.
  __device__ static bool deliver(const plan& sizes, const record_head& head, entry<State>& own,
                                 u32& stamp, const outbox& out, record_head* answer) {
    const bool existed = (stamp & is_erased) == 0;
    actor<State> self(head.key, existed ? own.state : State{}, out);
    u32 index = 0;
    static_cast<void>(
        ((index++ == head.handler && (call<Handlers>(self, head, answer), true)) || ...));
    if (self.is_full_) {
      return false;
    }
    for (u32 place = self.last_sent_; place != 0;) {
      record_head& sent = out.head_at(place - 1);
      place = sent.hops;
      sent.hops = head.hops + 1;
      sent.status = record_status::waiting;
    }
    const bool exists = !self.is_erased_;
    if ((exists && store(own.state, self.state)) || exists != existed) {
      stamp = sizes.stamp | (exists ? 0 : is_erased);
      if (out.counters[has_changed] == 0) {
        out.counters[has_changed] = 1;
      }
    }
    if (exists != existed) {
      atomicAdd(&out.counters[actors_alive], exists ? 1U : ~0U);
    }
    if (answer != nullptr) {
      answer->status = self.sent_ == 0 && (stamp & ~is_erased) <= sizes.saved_stamp
                           ? record_status::rests_on_saved
                           : record_status::rests_on_unsaved;
    }
    return true;
  }

  __device__ static void run(const plan& sizes, u64* records, const u32* next, chain own,
                             entry<State>* entries, u32* stamps, const outbox& out, u64* answers) {
    for (u32 at = own.first; at != 0; at = next[at - 1]) {
      const u64 place = sizes.first + at - 1;
      auto& head = *reinterpret_cast<record_head*>(records + place * list::record_words);
      if (head.hops > sizes.max_hops) {
        head.status = record_status::too_many_hops;
        out.counters[is_unfinished] = 1;
        continue;
      }
      auto* const answer =
          head.kind == record_kind::ask
              ? reinterpret_cast<record_head*>(answers + place * list::answer_words)
              : nullptr;
      head.status = record_status::running;
      if (!deliver(sizes, head, entries[own.entry - 1], stamps[own.entry - 1], out, answer)) {
        head.status = record_status::waiting;
        out.counters[is_unfinished] = 1;
        return;
      }
      head.status = record_status::none;
    }
  }

  template <class Migration>
  __device__ static void describe_all(description& out, const void* zeros) {
    out.entry_bytes = sizeof(entry<State>);
    out.record_bytes = list::record_words * 8;
    out.answer_bytes = list::answer_words * 8;
    out.handlers = list::count;
    describe<State>(out.state, zeros);
    u32 index = 0;
    ((describe<message_of<Handlers>>(out.messages[index], zeros),
      describe<answer_of<Handlers>>(out.answers[index], zeros), ++index),
     ...);
    if constexpr (!is_same<typename Migration::former, void>) {
      static_assert(is_same<typename Migration::state, State>,
                    "gpubridge: a migration returns the state that GPUBRIDGE_SWARM names");
      out.former_entry_bytes = sizeof(entry<typename Migration::former>);
      describe<typename Migration::former>(out.former_state, zeros);
      copy_text(out.migration, Migration::text(), max_text_bytes);
    }
  }

  template <class Migration>
  __device__ static void migrate(u32 index, const u64* from, entry<State>* to) {
    if constexpr (!is_same<typename Migration::former, void>) {
      const auto& stored = reinterpret_cast<const entry<typename Migration::former>*>(from)[index];
      to[index] = {stored.key, Migration::apply(stored.state)};
    }
  }
};

} // namespace gpubridge::swarm_detail
