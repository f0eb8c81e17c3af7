#pragma once

// Publishing and subscribing. docs/topics.md has the rules.

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <gpubridge/cluster.hpp>
#include <gpubridge/detail/grain_values.hpp>

namespace gpubridge {

namespace client {
class topic_reader;
}

namespace detail {

/// A message as CBOR, or a gap.
using topic_item = result<shared_bytes>;

/// Someone's wait for up to `most` items.
struct topic_wait {
  std::shared_ptr<future_core> waiting;
  std::size_t most = 1;
  /// Settles `waiting`. False if that comes too late, and then the items stay.
  std::function<bool(std::span<const topic_item>)> give;
};

/// Both may be called on any thread. The wait gets the client's deadline if `expires`.
void await_items(client::topic_reader& from, topic_wait wait, bool expires);
bool is_cancelled(const client::topic_reader& reader);

template <class T>
result<T> message_in(const topic_item& item) {
  if constexpr (check_receiving<T>()) {
    if (item) {
      return from_cbor<T>(item->span()).map_error(bad_message);
    }
  }
  return fail(item.error());
}

template <class T>
future<std::vector<result<T>>> next_messages(client::topic_reader& from, std::size_t most,
                                             bool expires, anchor keep) {
  const auto state = std::make_shared<future_state<std::vector<result<T>>>>();
  const auto give = [state](std::span<const topic_item> items) {
    std::vector<result<T>> messages;
    messages.reserve(items.size());
    for (const auto& item : items) {
      messages.push_back(message_in<T>(item));
    }
    return state->settle(std::move(messages));
  };
  await_items(from, {state, most, give}, expires);
  return future<std::vector<result<T>>>(state, std::move(keep));
}

template <class T, class Actor, class Handler>
void hear_in_actor(const std::shared_ptr<client::topic_reader>& from, Actor* self,
                   const std::shared_ptr<Handler>& handler) {
  constexpr std::size_t messages_a_turn = 256;
  next_messages<T>(*from, messages_a_turn, false, nullptr)
      .then(self, [from, self, handler](result<std::vector<result<T>>> heard) {
        if (!heard) {
          if (!is_cancelled(*from)) {
            (*handler)(result<T>(fail(std::move(heard.error()))));
          }
          return;
        }
        for (auto next = heard->begin(); next != heard->end() && !is_cancelled(*from); ++next) {
          (*handler)(std::move(*next));
        }
        hear_in_actor<T>(from, self, handler);
      });
}

} // namespace detail

/// A client's subscription to a topic. It outlasts the topic's moves, restarts and lost
/// connections, and ends with its last copy.
class [[nodiscard]] subscription {
public:
  /// Ready once it stands: it hears all that is published from then on, or is told of the gap.
  future<void> ready() const;

  /// Ends it for all copies. This and the last copy's end wait for a handler that is running on
  /// another thread, unless that is an actor's.
  void cancel() const;

protected:
  subscription(const cluster& client, const std::string& topic);

  /// On a thread of the runtime, one at a time.
  void listen(std::function<void(const detail::topic_item&)> handler) const;

  std::shared_ptr<client::topic_reader> reader_;
  /// The last copy cancels.
  detail::anchor owner_;

private:
  template <class T>
  friend class topic_ref;
};

/// A subscription whose messages are asked for, by a thread, a task or an actor.
template <class T>
class [[nodiscard]] feed : public subscription {
public:
  /// The next message, or `errc::missed` in the place of a gap, or `errc::argument_mismatch` for a
  /// message that is no `T`. The feed goes on after those, and after a deadline or a cancel of this
  /// future, which takes no message.
  future<T> next() const {
    const auto state = std::make_shared<detail::future_state<T>>();
    const auto give = [state](std::span<const detail::topic_item> items) {
      return state->settle(detail::message_in<T>(items.front()));
    };
    detail::await_items(*reader_, {state, 1, give}, true);
    return future<T>(state, owner_);
  }

  /// The same for all that have arrived: at least one, and at most `most`.
  future<std::vector<result<T>>> next_batch(std::size_t most = 4096) const {
    return detail::next_messages<T>(*reader_, most, true, owner_);
  }

private:
  friend topic_ref<T>;

  using subscription::subscription;
};

namespace detail {

/// What of `topic_ref` needs no type.
class any_topic : private any_grain {
public:
  any_topic(const cluster& client, const std::string& name);

  /// Valid while this handle lives.
  const std::string& name() const { return name_; }

  /// Ready when the topic has this client's messages so far. It carries the first failure since
  /// the flush before.
  using any_grain::flush;
  /// Ready when there is room for more messages.
  using any_grain::credit;

protected:
  void publish_encoded(result<bytes> message) const;

  cluster client_;

private:
  std::string name_;
};

} // namespace detail

/// A topic, which exists from its first use. Publishing is a one-way call, with the same order and
/// limits.
template <class T>
class topic_ref : public detail::any_topic {
public:
  using any_topic::any_topic;

  /// A failure shows in the next `flush`.
  void publish(const T& message) const {
    if constexpr (detail::check_sending<T>()) {
      publish_encoded(to_cbor(message));
    }
  }

  feed<T> subscribe() const { return feed<T>(client_, name()); }

  /// Runs `handler(result<T>)` for each of what `feed::next` would give, one at a time. It runs on
  /// a thread of the runtime, where it must not block. What it throws is logged.
  subscription subscribe(std::function<void(result<T>)> handler) const {
    subscription made(client_, name());
    made.listen([handler = std::move(handler)](const detail::topic_item& item) {
      handler(detail::message_in<T>(item));
    });
    return made;
  }

  /// The same inside the CAF actor `self`, which calls this. Needs <gpubridge/caf/then.hpp>.
  template <class Actor, class Handler>
  subscription subscribe(Actor* self, Handler handler) const {
    subscription made(client_, name());
    detail::hear_in_actor<T>(made.reader_, self, std::make_shared<Handler>(std::move(handler)));
    return made;
  }
};

} // namespace gpubridge
