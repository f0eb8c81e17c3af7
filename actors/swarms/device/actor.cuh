#pragma once

// What a swarm's source sees. It comes before that source. abi.hpp explains the outbox.

#include "gpubridge/swarm_hash.hpp"
#include "gpubridge/swarm_members.cuh"

namespace gpubridge {

template <class State>
class actor;

namespace swarm_detail {

/// Specialised by the two macros. The parameter only puts off the search until then.
template <int>
struct listing;

/// GPUBRIDGE_SWARM defines it. NVRTC 12 instantiates a template that has a body where a handler
/// first uses it, which is before the list.
template <auto Handler>
__device__ __forceinline__ unsigned short number_of();

template <int>
struct migration {
  using former = void;
};

struct no_message {};

template <class Function>
struct signature {
  static_assert(sizeof(Function) == 0, "gpubridge: a handler takes a gpubridge::actor<state>&, and "
                                       "then one message or none");
};

template <class Answer, class State>
struct signature<Answer (*)(actor<State>&)> {
  using state = State;
  using message = void;
  using answer = Answer;
};

template <class Answer, class State, class Message>
struct signature<Answer (*)(actor<State>&, Message)> : signature<Answer (*)(actor<State>&)> {
  using message = Message;
};

template <class Answer, class State, class Message>
struct signature<Answer (*)(actor<State>&, const Message&)>
    : signature<Answer (*)(actor<State>&, Message)> {};

template <class Answer, class... Parameters>
struct signature<Answer (*)(Parameters...) noexcept> : signature<Answer (*)(Parameters...)> {};

template <auto Handler>
using message_of = typename signature<decltype(Handler)>::message;

template <auto Handler>
using answer_of = typename signature<decltype(Handler)>::answer;

template <class T>
using or_empty = typename pick<is_same<T, void>, no_message, T>::type;

/// For a head and then the largest of these.
template <class... Values>
constexpr u32 words_for() {
  u32 size_bytes = 0;
  u32 alignment = 8;
  ((size_bytes = !is_same<Values, void> && sizeof(or_empty<Values>) > size_bytes
                     ? sizeof(or_empty<Values>)
                     : size_bytes),
   ...);
  ((alignment = alignof(or_empty<Values>) > alignment ? alignof(or_empty<Values>) : alignment),
   ...);
  return (sizeof(record_head) + size_bytes + alignment - 1) / alignment * alignment / 8;
}

template <class T>
constexpr bool can_travel = __is_trivially_copyable(or_empty<T>) && alignof(or_empty<T>) <= 16 &&
                            sizeof(or_empty<T>) <= max_value_bytes;

template <auto Handler>
struct constant {};

template <class State, auto... Handlers>
struct handler_list {
  static_assert(__is_trivially_copyable(State) && alignof(State) <= 16 &&
                    sizeof(State) <= max_state_bytes,
                "gpubridge: a swarm's state is a plain struct of at most 16 KiB");
  static_assert((is_same<typename signature<decltype(Handlers)>::state, State> && ...),
                "gpubridge: a handler takes the actor of another state than GPUBRIDGE_SWARM names");
  static_assert(((can_travel<message_of<Handlers>> && can_travel<answer_of<Handlers>>) && ...),
                "gpubridge: a message or an answer is a number or a plain struct of at most 1 KiB");
  static_assert(sizeof...(Handlers) <= max_handlers, "gpubridge: a swarm has at most 64 handlers");

  using state = State;
  using list = handler_list;
  static constexpr u32 count = sizeof...(Handlers);
  static constexpr u32 record_words = words_for<message_of<Handlers>...>();
  static constexpr u32 answer_words = words_for<answer_of<Handlers>...>();

  template <auto Handler>
  static constexpr u32 index_of() {
    u32 index = 0;
    static_cast<void>(
        ((is_same<constant<Handler>, constant<Handlers>> || (++index, false)) || ...));
    return index;
  }
};

template <class Function>
struct migration_by;

template <class State, class Former>
struct migration_by<State (*)(Former)> {
  using state = State;
  using former = Former;
};

template <class State, class Former>
struct migration_by<State (*)(const Former&)> : migration_by<State (*)(Former)> {};

struct outbox {
  __device__ record_head& head_at(u32 place) const {
    return *reinterpret_cast<record_head*>(words + static_cast<u64>(place) * record_words);
  }

  /// The place of the first of `count` records, or `no_room`.
  __device__ u32 take(u32 region, u32 count) const {
    const u32 index = atomicAdd(&counters[first_region + region], count);
    if (index < region_records && index + count > region_records) {
      head_at(region * region_records + index) = {0, static_cast<u16>(region_records - index)};
    }
    return index + count <= region_records ? region * region_records + index : no_room;
  }

  __device__ u32 records_of_note(u32 size_bytes) const {
    const u32 words = (sizeof(record_head) + sizeof(note_sizes) + size_bytes + 7) / 8;
    return (words + record_words - 1) / record_words;
  }

  /// Gives the place for its message.
  __device__ u8* write_note(u32 place, const char* text, note_sizes sizes) const {
    auto* const after_head = reinterpret_cast<note_sizes*>(&head_at(place) + 1);
    *after_head = sizes;
    auto* const to = reinterpret_cast<u8*>(after_head + 1);
    for (u32 index = 0; index < sizes.text_bytes; ++index) {
      to[index] = text[index];
    }
    return to + sizes.text_bytes;
  }

  static constexpr u32 no_room = ~0U;

  u64* words;
  u32* counters;
  u32 record_words;
  u32 region_records;
  u32 partitions;
};

/// For `assert`, which has no actor at hand. All threads of a block write the same there.
__device__ inline outbox& outbox_of_block() {
  __shared__ outbox shared;
  return shared;
}

/// At most one more than `max_text_bytes`.
__device__ inline u32 length_of(const char* text) {
  u32 length = 0;
  while (length <= max_text_bytes && text[length] != 0) {
    ++length;
  }
  return length;
}

/// Ends this thread alone, where a trap would cost a GPU its context.
__device__ inline void fail(const char* cause) {
  const outbox out = outbox_of_block();
  const u32 length = min(length_of(cause), max_text_bytes);
  const u32 records = out.records_of_note(length);
  if (const u32 place = out.take(out.partitions, records); place != outbox::no_room) {
    out.head_at(place) = {blockIdx.x * blockDim.x + threadIdx.x, static_cast<u16>(records),
                          record_kind::failure, record_status::waiting};
    out.write_note(place, cause, {static_cast<u16>(length), 0});
  }
  out.counters[is_unfinished] = 1;
  asm volatile("exit;" ::: "memory");
}

template <class List>
struct runner;

} // namespace swarm_detail

/// The actor whose handler is running.
template <class State>
class actor {
public:
  actor(const actor&) = delete;
  actor& operator=(const actor&) = delete;

  /// Has `Handler` of the actor `to` run with that message, after all that this one sent it before.
  template <auto Handler>
  __device__ void send(unsigned long long to,
                       const swarm_detail::or_empty<swarm_detail::message_of<Handler>>& message) {
    using type = swarm_detail::message_of<Handler>;
    static_assert(!swarm_detail::is_same<type, void>, "gpubridge: this handler takes no message");
    if (auto* const head = address<Handler>(to)) {
      *reinterpret_cast<swarm_detail::or_empty<type>*>(head + 1) = message;
    }
  }

  template <auto Handler>
  __device__ void send(unsigned long long to) {
    static_assert(swarm_detail::is_same<swarm_detail::message_of<Handler>, void>,
                  "gpubridge: this handler takes a message");
    address<Handler>(to);
  }

  /// Publishes a number, or a struct as the array of its members, once this change is saved.
  template <class T>
  __device__ void publish(const char* topic, const T& message) {
    using namespace swarm_detail;
    static_assert(sizeof(T) <= max_value_bytes, "gpubridge: a message has at most 1 KiB");
    const u32 length = length_of(topic);
    if (length > max_text_bytes) {
      fail("the name of its topic has over 1,024 bytes");
    }
    cbor_writer counter;
    show(message, counter);
    const u32 records = out_.records_of_note(length + counter.size_bytes);
    if (add(out_.partitions, records, {key, static_cast<u16>(records), record_kind::publication})) {
      const note_sizes sizes{static_cast<u16>(length), static_cast<u16>(counter.size_bytes)};
      cbor_writer writer{out_.write_note(last_sent_ - 1, topic, sizes)};
      show(message, writer);
    }
  }

  /// The actor ends with this handler. Its next message makes a new one.
  __device__ void erase() { is_erased_ = true; }

  /// Ends the handler, which then has had no effect. Its message is set aside with that cause.
  __device__ void fail(const char* cause) const { swarm_detail::fail(cause); }

  const unsigned long long key;
  State state;

private:
  template <class List>
  friend struct swarm_detail::runner;

  __device__ actor(unsigned long long own_key, const State& found, const swarm_detail::outbox& out)
      : key(own_key), state(found), out_(out) {}

  template <auto Handler>
  __device__ swarm_abi::record_head* address(unsigned long long to) {
    const unsigned short index = swarm_detail::number_of<Handler>();
    const unsigned region = messages::swarm::partition_of(to, out_.partitions);
    return add(region, 1, {to, index, swarm_abi::record_kind::send}) ? &out_.head_at(last_sent_ - 1)
                                                                     : nullptr;
  }

  __device__ bool add(unsigned region, unsigned records, swarm_abi::record_head head) {
    sent_ += records;
    if (sent_ > swarm_abi::max_sends) {
      fail("it has sent over 65,536 messages");
    }
    const unsigned place = out_.take(region, records);
    if (place == swarm_detail::outbox::no_room) {
      is_full_ = true;
      return false;
    }
    head.hops = last_sent_;
    out_.head_at(place) = head;
    last_sent_ = place + 1;
    return true;
  }

  const swarm_detail::outbox out_;
  unsigned last_sent_ = 0;
  unsigned sent_ = 0;
  bool is_full_ = false;
  bool is_erased_ = false;
};

} // namespace gpubridge

/// Names the state and the handlers. It stands once, in the global namespace, after them all.
#define GPUBRIDGE_SWARM(state, ...)                                                                \
  using gpubridge_handlers = gpubridge::swarm_detail::handler_list<state, __VA_ARGS__>;            \
  template <auto Handler>                                                                          \
  __device__ __forceinline__ unsigned short gpubridge::swarm_detail::number_of() {                 \
    constexpr unsigned index = ::gpubridge_handlers::index_of<Handler>();                          \
    static_assert(index < ::gpubridge_handlers::count,                                             \
                  "gpubridge: GPUBRIDGE_SWARM does not list this handler");                        \
    return index;                                                                                  \
  }                                                                                                \
  template <>                                                                                      \
  struct gpubridge::swarm_detail::listing<0> : gpubridge_handlers {                                \
    __device__ static const char* text() {                                                         \
      return #state "," #__VA_ARGS__;                                                              \
    }                                                                                              \
  }

/// Names a function that takes the state as it is stored, and returns it as it is now.
#define GPUBRIDGE_MIGRATION(function)                                                              \
  static constexpr auto gpubridge_migration = function;                                            \
  template <>                                                                                      \
  struct gpubridge::swarm_detail::migration<0>                                                     \
      : gpubridge::swarm_detail::migration_by<decltype(&*gpubridge_migration)> {                   \
    __device__ static const char* text() {                                                         \
      return #function;                                                                            \
    }                                                                                              \
    __device__ static state apply(const former& stored) {                                          \
      return gpubridge_migration(stored);                                                          \
    }                                                                                              \
  }

#define GPUBRIDGE_DETAIL_QUOTED(line) #line
#define GPUBRIDGE_DETAIL_LINE(line) GPUBRIDGE_DETAIL_QUOTED(line)

#ifndef NDEBUG
#undef assert
#define assert(...)                                                                                \
  ((__VA_ARGS__) ? static_cast<void>(0)                                                            \
                 : gpubridge::swarm_detail::fail("the assertion `" #__VA_ARGS__ "` at " __FILE__   \
                                                 ":" GPUBRIDGE_DETAIL_LINE(__LINE__) " is false"))
#endif
