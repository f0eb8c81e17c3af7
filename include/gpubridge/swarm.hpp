#pragma once

// Actors whose state and handlers are on the devices. docs/swarms.md has the rules.

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <gpubridge/cluster.hpp>
#include <gpubridge/swarm_info.hpp>

namespace gpubridge {

namespace client {
class swarm_sender;
}

/// The key for which a text stands: the first 16 hex digits of its SHA-256.
std::uint64_t key_of(std::string_view text);

/// Names an actor, by a number or a text.
struct swarm_key {
  template <std::integral Number>
  swarm_key(Number number) : value(static_cast<std::uint64_t>(number)) {}

  template <std::convertible_to<std::string_view> Text>
  swarm_key(const Text& text) : value(key_of(text)) {}

  std::uint64_t value;
};

/// When the future of an `ask` is ready.
enum class answering : std::uint8_t {
  /// Once no crash can undo what the handler saw and did. For one that only reads an actor that is
  /// saved, that is at once.
  when_saved,
  /// As soon as the handler has run. After a crash it runs again, and might have answered
  /// otherwise.
  at_once,
};

/// What a client takes a message or an answer to be. A size of 0 stands for none.
struct value_type {
  dtype type = dtype::opaque;
  std::uint32_t size_bytes = 0;

  friend bool operator==(const value_type&, const value_type&) = default;
};

template <class T>
constexpr value_type value_type_of() {
  if constexpr (std::is_void_v<T>) {
    return {};
  } else if constexpr (std::is_enum_v<T>) {
    return value_type_of<std::underlying_type_t<T>>();
  } else {
    static_assert(device_value<T>, "gpubridge: a swarm's messages and answers are numbers or "
                                   "plain structs, which can be copied bit for bit");
    return {std::is_arithmetic_v<T> ? dtype_of<T> : dtype::opaque, sizeof(T)};
  }
}

/// A handler whose types are known only at run time. Messages and answers lie one after the other,
/// one for each key. A wrong name or type fails its asks, and the flush after its sends.
class any_handler : public detail::handle<client::swarm_sender> {
public:
  any_handler(handle base, std::uint32_t use) : handle(std::move(base)), use_(use) {}

  void send_bytes(std::span<const std::uint64_t> keys, std::span<const std::byte> messages) const;
  future<bytes> ask_bytes(std::span<const std::uint64_t> keys, std::span<const std::byte> messages,
                          answering when = answering::when_saved) const;
  void broadcast_bytes(std::span<const std::byte> message) const;

private:
  std::uint32_t use_;
};

namespace detail {

template <class Answer>
Answer swarm_answer_in(const bytes& raw) {
  if constexpr (!std::is_void_v<Answer>) {
    return std::bit_cast<Answer>(values_in<std::array<std::byte, sizeof(Answer)>>(raw).front());
  }
}

template <class Answer>
auto swarm_answers_in(const bytes& raw) {
  if constexpr (std::is_same_v<Answer, bool>) {
    const auto flags = values_in<std::uint8_t>(raw);
    return std::vector<bool>(flags.begin(), flags.end());
  } else if constexpr (!std::is_void_v<Answer>) {
    return values_in<Answer>(raw);
  }
}

} // namespace detail

/// A handler, by its signature without the actor: `void(payment)` or `long long()`. With `void` for
/// its answer, any answer is dropped.
///
/// With too many messages unsaved, a plain thread waits. On a thread that runs actors the messages
/// fail with `errc::overloaded`, unless it waited for `swarm::credit`.
template <class Signature>
class swarm_handler;

template <class Answer, class... Message>
class swarm_handler<Answer(Message...)> : public any_handler {
  static_assert(sizeof...(Message) <= 1, "gpubridge: a handler takes one message; use a struct");

  template <class T>
  using many = std::span<const std::remove_cvref_t<T>>;

public:
  static constexpr value_type message_type =
      (value_type{}, ..., value_type_of<std::remove_cvref_t<Message>>());
  static constexpr value_type answer_type = value_type_of<Answer>();

  explicit swarm_handler(any_handler untyped) : any_handler(std::move(untyped)) {}

  /// One-way. A failure shows in the next `swarm::flush`.
  void send(swarm_key key, const std::remove_cvref_t<Message>&... message) const {
    send_bytes({&key.value, 1}, bytes_in(many<Message>(&message, 1)...));
  }

  /// The same with one message for each key.
  void send(std::span<const std::uint64_t> keys, many<Message>... messages) const {
    send_bytes(keys, bytes_in(messages...));
  }

  /// A cancel or a deadline ends only the wait.
  future<Answer> ask(swarm_key key, const std::remove_cvref_t<Message>&... message,
                     answering when = answering::when_saved) const {
    return ask_bytes({&key.value, 1}, bytes_in(many<Message>(&message, 1)...), when)
        .transform(detail::swarm_answer_in<Answer>);
  }

  /// A vector of the answers in the order of the keys, or the first failure.
  auto ask(std::span<const std::uint64_t> keys, many<Message>... messages,
           answering when = answering::when_saved) const {
    return ask_bytes(keys, bytes_in(messages...), when).transform(detail::swarm_answers_in<Answer>);
  }

  /// Sends to every actor that exists when the message reaches its partition.
  void broadcast(const std::remove_cvref_t<Message>&... message) const {
    broadcast_bytes(bytes_in(many<Message>(&message, 1)...));
  }

private:
  static std::span<const std::byte> bytes_in(many<Message>... messages) {
    std::span<const std::byte> raw;
    ((raw = std::as_bytes(messages)), ...);
    return raw;
  }
};

/// An element of `swarm::top`.
struct ranked_actor {
  std::uint64_t key = 0;
  scalar value{};
};

/// Two arrays with an element for each actor, in the same order, which is no particular one.
struct swarm_snapshot {
  sharded<std::uint64_t> keys;
  any_sharded values;
};

/// A named set of actors. A handle and its copies are one sender, whose messages to each actor keep
/// their order. It keeps each message until that is saved, so flush before the program ends.
class swarm : public detail::handle<client::swarm_sender> {
public:
  explicit swarm(handle base) : handle(std::move(base)) {}

  /// Valid while this handle lives.
  const std::string& name() const;

  /// Whether the swarm exists, and has taken the source if one was given. Looking is optional: all
  /// work on this handle fails with the same error.
  future<void> ready() const;
  future<swarm_info> info() const;

  template <class Signature>
  swarm_handler<Signature> handler(std::string name) const {
    using typed = swarm_handler<Signature>;
    return typed(handler(std::move(name), typed::message_type, typed::answer_type));
  }

  any_handler handler(std::string name, value_type message, value_type answer) const;

  /// Ready when this sender's messages so far, and all that they caused, have taken effect once and
  /// are saved. It fails if one was refused, or if any message has been set aside meanwhile.
  future<void> flush() const;

  /// Ready when there is room for more messages.
  future<void> credit() const;

  // These see all actors at one checkpoint, after this sender's messages so far. An expression is
  // CUDA C++ in the state `x` and its `key`, and may use all that the swarm's source defines.

  /// For `argmin` and `argmax` the result is a key.
  future<scalar> reduce(reduce_op op, const std::string& expression) const;

  /// As `any_sharded::fold`, but `combine` must also be commutative.
  template <device_value U>
  future<U> fold(const U& identity, const std::type_identity_t<expression<U, 2>>& combine,
                 const std::string& map) const {
    const auto fold_all = [identity, combine](const any_sharded& values) {
      return sharded<U>(values).template fold<U>(identity, combine).transform(detail::bytes_of<U>);
    };
    return fold_values(detail::element_of<U>(), map, fold_all)
        .transform(detail::swarm_answer_in<U>);
  }

  /// The `count` greatest, first to last.
  future<std::vector<ranked_actor>> top(std::size_t count, const std::string& expression) const;

  /// As `any_sharded::histogram`.
  future<std::vector<std::uint64_t>> histogram(const std::string& expression, std::size_t bins,
                                               double low, double high) const;

  /// For any other reduction. The arrays stay on the swarm's devices, and are lost with those.
  future<swarm_snapshot> snapshot(const std::string& expression) const;

  /// The messages whose handlers have failed.
  future<std::vector<set_aside_message>> set_aside() const;
  /// Delivers them again. Those that fail again, or whose handler has gone, stay set aside.
  future<void> retry_set_aside() const;
  future<void> drop_set_aside() const;

  /// Deletes the swarm with all its actors. The work of its handles fails with
  /// `errc::stale_handle`.
  future<void> remove() const;

private:
  future<bytes> fold_values(detail::element value, const std::string& map,
                            std::function<future<bytes>(const any_sharded&)> fold_all) const;
};

} // namespace gpubridge
