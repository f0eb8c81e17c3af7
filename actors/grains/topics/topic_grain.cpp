// A topic, as messages/topics.hpp explains it.
//
// Publishing changes nothing that is saved, so it costs no commit. The saved state has the grains
// that subscribe, and only from the topic's departure to its next activation also the last messages
// and each of those grains' place in them.
//
// A grain that is behind has a task in the background, which calls it with a batch of messages and
// waits for the answers. A reminder brings back a topic that owes such a grain anything. The calls
// of an activation that was taken over may still be on their way, so its successor fences them off.

#include "actors/grains/topics/topic_grain.hpp"

#include <algorithm>
#include <atomic>
#include <map>

#include <fmt/core.h>

#include <gpubridge/grain_context.hpp>
#include <gpubridge/promise.hpp>

#include "actors/grains/live_grain.hpp"
#include "actors/grains/saving/coded_fields.hpp"
#include "actors/grains/topics/message_log.hpp"
#include "client/hosting/hosting.hpp"
#include "cluster/runtime/timers.hpp"
#include "messages/codec.hpp"
#include "messages/grains.hpp"
#include "messages/topics.hpp"
#include "os/clock.hpp"
#include "os/ids.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;
namespace protocol = messages::topic;
using calls = std::span<detail::invocation>;

constexpr std::size_t max_page_bytes = 128 << 10;
/// So that it stays in the record.
constexpr std::size_t max_saved_bytes = 256 << 10;
constexpr std::size_t max_grains = 1000;
constexpr std::size_t max_sources = 1024;
/// For all the grains together, since their calls count against the node's limit.
constexpr std::size_t max_calls = 4096;
constexpr std::size_t max_call_bytes = std::size_t{16} << 20U;
constexpr std::size_t max_calls_a_grain = 512;
/// A read that waited for good would outlast a client that has gone.
constexpr auto read_patience = 20s;
constexpr auto delivery_pause = 1s;
constexpr auto departure_patience = 1s;
constexpr auto recovery_interval = 30s;

constexpr const char* resume = "resume";

// These are stored, so they grow only at their ends.

struct saved_subscriber {
  std::string grain{};
  std::string method{};
  std::uint64_t next = 0;
  /// What it has yet to be told that it has missed; empty for nothing.
  std::string gap{};
};

struct saved_source {
  std::uint64_t source = 0;
  std::uint64_t number = 0;
};

struct saved_topic {
  std::uint64_t run = 0;
  std::vector<saved_subscriber> subscribers{};
  /// It was saved as the topic left. Otherwise no number counts, here or in a subscriber.
  bool is_final = false;
  std::uint64_t end = 0;
  std::vector<logged_message> tail{};
  /// Of the latest `numbered_messages`.
  std::vector<saved_source> sources{};
};

void append(bytes& out, std::span<const std::byte> more) {
  out.insert(out.end(), more.begin(), more.end());
}

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

// The arguments of a method that takes a `result`, as in <gpubridge/detail/grain_values.hpp>. They
// are put together as bytes, so that no message is decoded here.

bytes arguments_with(const bytes& message) {
  bytes arguments;
  append(arguments, bytes_of("\x81\xa1\x65value"));
  append(arguments, message);
  return arguments;
}

bytes arguments_with_gap(const std::string& gap) {
  bytes arguments;
  append(arguments, bytes_of("\x81\xa1\x65"
                             "error\xa2\x64"
                             "code\x18"));
  arguments.push_back(static_cast<std::byte>(errc::missed));
  append(arguments, bytes_of("\x67message"));
  append_cbor(arguments, cbor_kind::text, bytes_of(gap));
  return arguments;
}

/// The calls to one grain that are under way. Safe to use from any thread.
struct batch {
  explicit batch(std::size_t count) : open(count) {}

  void on_answer(const result<bytes>& answer) {
    if (!answer) {
      const auto& cause = answer.error();
      // The grain has had a message at which its method failed, and its node has logged that.
      const bool may_be_unheard = cause.work == outcome::not_run || is_loss(cause.code) ||
                                  cause.code == errc::timed_out || cause.code == errc::cancelled;
      unheard += may_be_unheard ? 1 : 0;
      is_rolled_back = is_rolled_back || cause.code == errc::rolled_back;
    }
    if (--open == 0) {
      ended.set();
    }
  }

  std::atomic<std::size_t> open;
  std::atomic<std::size_t> unheard = 0;
  std::atomic<bool> is_rolled_back = false;
  gpubridge::promise<> ended;
};

class topic {
public:
  explicit topic(std::size_t page_bytes) : page_bytes_(page_bytes) {}

  bytes to_fields() const { return to_coded_fields(saved_); }

  result<void> from_fields(std::span<const std::byte> fields) {
    auto saved = from_coded_fields<saved_topic>(fields);
    if (!saved || saved->tail.size() > saved->end ||
        std::ranges::any_of(saved->subscribers, [&](const saved_subscriber& each) {
          return saved->is_final && each.next > saved->end;
        })) {
      return fail(errc::corrupt, "the topic's saved state is malformed");
    }
    saved_ = std::move(*saved);
    return {};
  }

  task<void> on_activate(grain_context& self) {
    // It runs again after a departure that could not be saved.
    if (!std::exchange(has_started_, true)) {
      const bool goes_on = saved_.is_final && !self.was_rolled_back();
      break_ = "may have missed messages, as the topic " + cause_of_break(self);
      if (goes_on) {
        log_.restore(std::move(saved_.tail), saved_.end);
      } else {
        saved_.run = self.epoch();
      }
      for (const auto& each : saved_.subscribers) {
        grains_[each.grain] = {each.method, goes_on ? each.next : 0, goes_on ? each.gap : break_};
      }
    }
    saved_ = {.run = saved_.run, .sources = std::move(saved_.sources)};
    list_grains(self);
    deliver_to_all(self);
    co_return;
  }

  task<void> on_deactivate(grain_context& self) {
    const auto deadline = os::now() + departure_patience;
    for (auto& entry : grains_) {
      if (const auto sent = entry.second.sent) {
        auto ended = sent->ended.get_future().within(
            std::chrono::ceil<std::chrono::milliseconds>(deadline - os::now()));
        std::ignore = co_await ended;
        close_batch(entry.second);
      }
    }
    // Clients keep their own places, so any that has been here lately may need all.
    auto needed = os::now() < read_at_ + (3 * read_patience) ? 0 : log_.end();
    bool owes_a_grain = false;
    for (auto& saved : saved_.subscribers) {
      const auto& live = grains_.at(saved.grain);
      saved.next = live.next;
      saved.gap = live.gap;
      needed = std::min(needed, live.next);
      owes_a_grain |= is_behind(live);
    }
    saved_.is_final = true;
    saved_.end = log_.end();
    saved_.tail = log_.tail(needed, max_saved_bytes);
    if (owes_a_grain) {
      come_back(self, 0s);
    } else {
      self.cancel_reminder(resume);
    }
  }

  template <bool FollowsLoss>
  task<void> publish(grain_context& self, calls given) {
    for (auto& call : given) {
      const auto message = call.arguments.span();
      if (message.size() > protocol::max_message_bytes) {
        call.answer = fail(errc::limit_exceeded, "the message is over a topic's limit");
      } else {
        if (FollowsLoss || !message.empty()) {
          log_.append({bytes(message.begin(), message.end()), FollowsLoss});
        }
        call.answer = bytes();
      }
    }
    std::exchange(news_, {}).set();
    deliver_to_all(self);
    co_return;
  }

  task<void> publish_once(grain_context& self, calls given) {
    auto numbered = unwrap(messages::decode<protocol::numbered_messages>(given.front().arguments));
    auto& sources = saved_.sources;
    auto known = std::ranges::find(sources, numbered.source, &saved_source::source);
    if (known == sources.end()) {
      if (sources.size() >= max_sources) {
        sources.erase(sources.begin(), sources.begin() + (max_sources / 4));
      }
      known = sources.insert(sources.end(), {numbered.source, 0});
    }
    if (numbered.number > known->number) {
      known->number = numbered.number;
      for (auto& message : numbered.messages) {
        log_.append({std::move(message), false});
      }
      std::exchange(news_, {}).set();
      deliver_to_all(self);
    }
    given.front().answer = bytes();
    co_return;
  }

  task<void> read(grain_context& /*self*/, calls given) {
    const auto from = unwrap(messages::decode<protocol::position>(given.front().arguments));
    read_at_ = os::now();
    if (from.run == saved_.run && from.next == log_.end()) {
      auto news = news_.get_future().within(read_patience);
      std::ignore = co_await news;
    }
    given.front().answer = messages::encode(page_after(from));
  }

  task<void> subscribe(grain_context& self, calls given) {
    for (auto& call : given) {
      call.answer = messages::decode<protocol::subscriber>(call.arguments)
                        .and_then([&](const auto& wanted) { return enrol(self, wanted); })
                        .map([] { return bytes(); });
    }
    list_grains(self);
    unwrap(co_await self.save());
  }

  /// Being activated was all that it took.
  task<void> on_reminder(grain_context& /*self*/, calls given) {
    given.front().answer = bytes();
    co_return;
  }

private:
  struct subscriber {
    std::string method;
    std::uint64_t next = 0;
    std::string gap{};
    std::optional<any_grain> callee{};
    std::shared_ptr<batch> sent{};
    std::vector<future<bytes>> answers{};
  };

  static void come_back(grain_context& self, std::chrono::milliseconds first) {
    // It has no GPUBRIDGE_GRAIN for `remind` to look in, as its methods take bytes as they come.
    dynamic_cast<live_grain&>(self).set_reminder(resume, {first, recovery_interval}, resume, {});
  }

  /// Before the activation has changed `saved_`.
  std::string cause_of_break(const grain_context& self) const {
    if (self.was_rolled_back()) {
      return "has lost its node, or was replaced from a backup";
    }
    if (saved_.is_final) { // It was before an earlier activation.
      return "has started anew";
    }
    return saved_.run == 0 ? "was deleted, or has lost its saves" : "was restored from a backup";
  }

  bool is_behind(const subscriber& grain) const {
    return grain.next != log_.end() || !grain.gap.empty();
  }

  protocol::page page_after(protocol::position from) const {
    if (from.run == 0) {
      return {.end = {saved_.run, log_.end()}};
    }
    const bool is_of_this_run = from.run == saved_.run && from.next <= log_.end();
    const auto found = log_.read(is_of_this_run ? from.next : 0, SIZE_MAX, page_bytes_);
    protocol::page page{is_of_this_run ? found.gap : break_};
    bytes content;
    for (auto number = found.from; number != found.to; ++number) {
      page.sizes.push_back(static_cast<std::uint32_t>(log_.at(number).size()));
      append(content, log_.at(number));
    }
    page.content = shared_bytes(std::move(content));
    page.end = {saved_.run, found.to};
    return page;
  }

  result<void> enrol(grain_context& self, const protocol::subscriber& wanted) {
    if (wanted.method.empty()) {
      self.cancel_task(wanted.grain);
      grains_.erase(wanted.grain);
      return {};
    }
    if (grains_.size() >= max_grains && !grains_.contains(wanted.grain)) {
      return fail(errc::limit_exceeded,
                  fmt::format("the topic is at its limit of {} grains that subscribe", max_grains));
    }
    return messages::check_grain_name(messages::type_in(wanted.grain),
                                      messages::key_in(wanted.grain))
        .map([&] {
          grains_.try_emplace(wanted.grain, subscriber{{}, log_.end()}).first->second.method =
              wanted.method;
        });
  }

  void list_grains(grain_context& self) {
    saved_.subscribers.clear();
    for (const auto& [name, grain] : grains_) {
      saved_.subscribers.push_back({name, grain.method});
    }
    if (grains_.empty()) {
      self.cancel_reminder(resume);
    } else { // After a crash they are told of the gap, even if nothing more is published.
      come_back(self, recovery_interval);
    }
  }

  void deliver_to_all(grain_context& self) {
    for (auto& entry : grains_) {
      if (is_behind(entry.second) && !self.has_task(entry.first)) {
        self.spawn(entry.first,
                   [this, &self, &entry] { return deliver(self, entry.first, entry.second); });
      }
    }
  }

  task<void> deliver(grain_context& self, const std::string& name, subscriber& grain) {
    if (!grain.callee) {
      grain.callee =
          client::hosting::as_caller(self.cluster(), os::random_number(1))
              .grain(std::string(messages::type_in(name)), std::string(messages::key_in(name)));
    }
    for (auto pause = delivery_pause; is_behind(grain);) {
      client::hosting::succeed_other_callers(
          *grain.callee, [term = dynamic_cast<live_grain&>(self).term()] { return term->holds(); });
      send_batch(*grain.callee, grain);
      auto ended = grain.sent->ended.get_future().within(net::longest_delay);
      std::ignore = co_await ended;
      if (close_batch(grain)) {
        pause = delivery_pause;
      } else {
        auto rest = gpubridge::sleep(std::exchange(pause, std::min(2 * pause, 30s)));
        std::ignore = co_await rest;
      }
    }
  }

  /// The news of a gap goes alone, so that no message is spent on a grain that is out of reach.
  void send_batch(const any_grain& callee, subscriber& grain) const {
    const auto count = std::clamp<std::size_t>(max_calls / grains_.size(), 1, max_calls_a_grain);
    const auto found = log_.read(grain.next, count, max_call_bytes / grains_.size());
    std::vector<bytes> arguments;
    if (!grain.gap.empty()) {
      arguments.push_back(arguments_with_gap(std::exchange(grain.gap, {})));
    } else {
      if (!found.gap.empty()) {
        arguments.push_back(arguments_with_gap(found.gap));
      }
      for (auto number = found.from; number != found.to; ++number) {
        arguments.push_back(arguments_with(log_.at(number)));
      }
      grain.next = found.to;
    }
    grain.sent = std::make_shared<batch>(arguments.size());
    for (auto& each : arguments) {
      grain.answers.emplace_back(callee.call_by_name(grain.method, std::move(each)))
          .on_ready(std::bind_front(&batch::on_answer, grain.sent));
    }
  }

  /// Whether the grain has had it all.
  static bool close_batch(subscriber& grain) {
    const auto sent = std::exchange(grain.sent, nullptr);
    const bool is_cut_short = sent->open != 0;
    for (auto& call : std::exchange(grain.answers, {})) {
      if (is_cut_short) { // Or a drain would wait for it.
        call.cancel();
      }
    }
    if (is_cut_short || sent->unheard != 0) {
      grain.gap = sent->is_rolled_back
                      ? "may have missed messages, as this grain has gone back to its last save"
                      : "may have missed messages, as calls to this grain have failed";
      return false;
    }
    return true;
  }

  const std::size_t page_bytes_;
  saved_topic saved_;
  message_log log_;
  /// What a subscriber of an earlier run is told.
  std::string break_;
  std::map<std::string, subscriber> grains_;
  /// Set by the next message.
  gpubridge::promise<> news_;
  std::chrono::steady_clock::time_point read_at_ = std::chrono::steady_clock::time_point::min();
  bool has_started_ = false;
};

template <auto Member, class... Arguments>
task<void> run(void* object, grain_context& self, Arguments... arguments) {
  return (static_cast<topic*>(object)->*Member)(self, arguments...);
}

} // namespace

bool topic_has_subscriber(std::span<const std::byte> fields, std::string_view grain) {
  const auto saved = from_coded_fields<saved_topic>(fields);
  return saved && std::ranges::count(saved->subscribers, grain, &saved_subscriber::grain) != 0;
}

result<topic_summary> summarise_topic(std::span<const std::byte> fields) {
  return from_coded_fields<saved_topic>(fields).map([](const saved_topic& saved) {
    topic_summary summary{{}, saved.tail.size()};
    for (const auto& each : saved.subscribers) {
      summary.subscribers.push_back({each.grain, each.method});
    }
    return summary;
  });
}

grain_type topic_grain(const node_limits& limits) {
  detail::grain_behaviour made;
  made.create = [page_bytes = std::min(max_page_bytes, limits.message_bytes / 2)](grain_context&) {
    return std::make_shared<topic>(page_bytes);
  };
  // The name, whether it takes a span, the function, and whether it is const and interleaved.
  made.methods = {
      {protocol::publish, true, &run<&topic::publish<false>, calls>, true},
      {protocol::publish_after_loss, true, &run<&topic::publish<true>, calls>, true},
      {protocol::publish_once, false, &run<&topic::publish_once, calls>, true},
      {protocol::read, false, &run<&topic::read, calls>, true, true},
      {protocol::subscribe, true, &run<&topic::subscribe, calls>},
      {resume, false, &run<&topic::on_reminder, calls>, true},
  };
  made.on_activate = &run<&topic::on_activate>;
  made.on_deactivate = &run<&topic::on_deactivate>;
  made.save_fields = [](const void* object, std::span<const std::byte>) -> result<bytes> {
    return static_cast<const topic*>(object)->to_fields();
  };
  made.restore_fields = [](void* object, std::span<const std::byte> saved) {
    return static_cast<topic*>(object)->from_fields(saved).map([] { return bytes(); });
  };
  return {protocol::type, {.placement = placement::best()}, std::move(made)};
}

} // namespace gpubridge::actors
