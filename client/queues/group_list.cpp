// Lists that span several queues, and the loops that the nodes run over them.

#include <algorithm>
#include <deque>
#include <mutex>

#include <fmt/core.h>

#include "client/async/relay.hpp"
#include "client/queues/group.hpp"
#include "cluster/runtime/timers.hpp"
#include "messages/exchange_plan.hpp"

namespace gpubridge {

namespace client {

namespace {

using messages::exchange_kind;

/// Each new one is compared with them all.
constexpr std::size_t max_merged_sends = 64;
/// A `buffer_range`, or an `exchange_peer` with a host's name, on the wire.
constexpr std::size_t exchange_item_bytes = 128;
constexpr std::uint32_t vote_ordinal = UINT32_MAX;

thread_local group* being_recorded = nullptr;

std::vector<queue_state> states_of(std::span<const queue> queues) {
  std::vector<queue_state> states;
  states.reserve(queues.size());
  for (const auto& each : queues) {
    states.push_back(*handle_access::state(each));
  }
  return states;
}

/// Whether the one send can run beside those that the member has just before it.
bool can_merge(const exchange_role& earlier, const exchange_role& next) {
  if (earlier.part.kind != exchange_kind::send || next.part.kind != exchange_kind::send ||
      earlier.buffers.size() == max_merged_sends) {
    return false;
  }
  for (std::size_t index = 0; index < earlier.buffers.size(); ++index) {
    if ((earlier.writes(index) || next.writes(0)) &&
        overlap(earlier.buffers[index], next.buffers[0])) {
      return false;
    }
  }
  return true;
}

/// One for each member, which counts the rounds of one loop.
using counters = std::vector<std::shared_ptr<remote_resource>>;

/// The most that any member within reach knows all to have completed.
future<std::uint64_t> count_rounds(const counters& all) {
  std::vector<future<result<messages::reply_body>>> answers;
  for (const auto& each : all) {
    const promise<result<messages::reply_body>> answer;
    each->node()
        .ask_device(each->device()->index,
                    [&](messages::request_id request) {
                      return messages::query_rounds{request, each->id()};
                    })
        .on_ready([answer](result<messages::reply_body> reply) {
          answer(result<result<messages::reply_body>>(tl::in_place, std::move(reply)));
        });
    answers.push_back(answer.get_future(std::chrono::milliseconds::max()));
  }
  return when_all(std::move(answers)).transform([](const auto& replies) {
    result<std::uint64_t> most = 0;
    bool has_answer = false;
    for (const auto& reply : replies) {
      const auto count = reply.and_then(net::reply_as<messages::round_count>);
      if (count) {
        most = std::max(count->rounds, std::exchange(has_answer, true) ? *most : 0);
      } else if (!has_answer) {
        most = fail(count.error());
      }
    }
    return most;
  });
}

/// Settles a loop's future, and ends its wait if no round ends for a whole timeout.
class loop_watch : public std::enable_shared_from_this<loop_watch> {
public:
  loop_watch(counters all, std::chrono::milliseconds timeout)
      : counters_(std::move(all)), timeout_(timeout) {}
  loop_watch(const loop_watch&) = delete;
  loop_watch& operator=(const loop_watch&) = delete;
  ~loop_watch() { net::cancel_timer(timer_); }

  void look_later(std::uint64_t rounds_so_far) {
    timer_ = net::start_deadline(timeout_, [weak = weak_from_this(), rounds_so_far] {
      if (const auto self = weak.lock(); self && !self->done.is_settled()) {
        self->look(rounds_so_far);
      }
    });
  }

  void finish(const result<void>& outcome) {
    count_rounds(counters_).on_ready(
        [self = shared_from_this(), outcome](const result<std::uint64_t>& rounds) {
          if (outcome) {
            self->done(rounds);
            return;
          }
          auto cause = outcome.error();
          if (rounds) {
            cause.message += fmt::format("; all members had completed {} rounds", *rounds);
          }
          cause.work = outcome::unknown;
          self->done(fail(std::move(cause)));
        });
  }

  const promise<std::uint64_t> done{};

private:
  void look(std::uint64_t earlier) {
    count_rounds(counters_).on_ready(
        [self = shared_from_this(), earlier](const result<std::uint64_t>& rounds) {
          if (rounds && *rounds > earlier) {
            self->look_later(*rounds);
            return;
          }
          self->done(fail(errc::timed_out,
                          fmt::format("the loop has completed {} rounds, and none for {} ms; it "
                                      "goes on until its queues are cancelled",
                                      earlier, self->timeout_.count()),
                          outcome::unknown));
        });
  }

  const counters counters_;
  const std::chrono::milliseconds timeout_;
  std::atomic<net::timer_id> timer_ = 0;
};

} // namespace

/// Safe to use from any thread, once it has been recorded.
class group_list_state final : public group {
public:
  explicit group_list_state(std::span<const queue> members)
      : group(states_of(members)), pending_(members.size()) {
    for (const auto& each : queues) {
      recordings_.emplace_back(*each.device);
    }
    recordings_.emplace_back(*nowhere_);
  }

  recording* list_of(std::size_t rank) override {
    if (rank >= size()) {
      refuse({errc::invalid_argument,
              fmt::format("a command is for member {}, but there are only {}", rank, size())});
    }
    return &recordings_[std::min<std::size_t>(rank, size())];
  }

  void copy(std::uint32_t rank, const any_buffer& from, const any_buffer& to) override {
    recorder(recordings_[rank]).copy(from, to);
  }

  void exchange(std::vector<exchange_role> roles) override {
    ++exchanges_;
    for (auto& role : roles) {
      add(std::move(role));
    }
  }

  void define();
  future<std::uint64_t> repeat(const repeat_options& options);

  future<std::uint64_t> rounds() {
    std::unique_lock lock(mutex_);
    const auto latest = latest_;
    lock.unlock();
    return latest.empty() ? future<std::uint64_t>(result<std::uint64_t>(0)) : count_rounds(latest);
  }

private:
  void add(exchange_role role);
  result<void> check_flags(const buffer_list& flags) const;
  std::chrono::milliseconds timeout() const { return queues.front().device->node->timeout(); }

  /// These last while it is recorded. The last recording takes what is for no member.
  const std::shared_ptr<device_state> nowhere_ =
      device_state::failed({errc::invalid_argument, "there is no such member"});
  std::deque<recording> recordings_;
  /// Each member's exchanges, by their places among its steps.
  std::vector<std::vector<std::pair<std::size_t, exchange_role>>> pending_;
  std::uint32_t exchanges_ = 0;

  std::vector<std::shared_ptr<remote_resource>> lists_;
  std::mutex mutex_;
  counters latest_;
};

void group_list_state::add(exchange_role role) {
  auto& list = recordings_[role.part.rank];
  role.part.ordinal = exchanges_;
  for (auto& leg : role.part.legs) {
    leg.ordinal = exchanges_;
  }
  for (std::size_t index = 0; index < role.buffers.size(); ++index) {
    const auto& data = role.buffers[index];
    role.part.ranges.push_back(
        list.builder.range_of(data, role.writes(index) ? data.size_bytes() : 0));
    handle_access::state(data)->lend();
    if (role.writes(index)) {
      list.builder.check_writable(data);
    }
    if (auto allowed = bar_addresses(data, "copied between devices"); !allowed) {
      refuse(std::move(allowed.error()));
    }
  }
  const auto items = role.buffers.size() + messages::exchange_plan::contacts_of(role.part).size();
  if (!list.has_room_for((items * exchange_item_bytes) +
                         (role.part.part_bytes.size() * sizeof(std::uint64_t)))) {
    return;
  }
  // The halos of a chain of members would otherwise go one after another, from end to end.
  auto& own = pending_[role.part.rank];
  if (!own.empty() && own.back().first + 1 == list.steps.size() &&
      can_merge(own.back().second, role)) {
    auto& earlier = own.back().second;
    earlier.part.legs.push_back(role.part.legs[0]);
    earlier.part.ranges.push_back(role.part.ranges[0]);
    earlier.buffers.push_back(role.buffers[0]);
    return;
  }
  own.emplace_back(list.steps.size(), std::move(role));
  list.steps.emplace_back();
}

void group_list_state::define() {
  for (std::uint32_t rank = 0; rank < size(); ++rank) {
    if (const auto& cause = recordings_[rank].builder.flaw()) {
      refuse({cause->code, fmt::format("in the list of member {}: {}", rank, cause->message),
              cause->origin, cause->work});
    }
  }
  for (std::uint32_t rank = 0; !flaw() && rank < size(); ++rank) {
    for (auto& [place, role] : pending_[rank]) {
      recordings_[rank].steps[place].step =
          messages::exchange_step{0, completed(std::move(role.part))};
    }
    lists_.push_back(recordings_[rank].define());
  }
  pending_.clear();
  recordings_.clear();
}

result<void> group_list_state::check_flags(const buffer_list& flags) const {
  if (flags.size() != 0 && flags.size() != size()) {
    return fail(errc::argument_mismatch,
                fmt::format("`until` needs a flag for each of {} members, but has {}", size(),
                            flags.size()));
  }
  for (std::size_t rank = 0; rank < flags.size(); ++rank) {
    const auto type = flags[rank].type();
    if (type < dtype::boolean || type > dtype::u64 || type != flags[0].type() ||
        flags[rank].size_bytes() != size_of(type)) {
      return fail(errc::argument_mismatch,
                  fmt::format("the flags of `until` are each one integer or bool, all of one type, "
                              "but that of member {} has {} bytes of {}",
                              rank, flags[rank].size_bytes(), to_string(type)));
    }
  }
  return {};
}

future<std::uint64_t> group_list_state::repeat(const repeat_options& options) {
  joint_steps steps(queues);
  auto sound = flaw() ? fail(*flaw()) : check_flags(options.until);
  if (sound && options.at_most == 0) {
    sound = fail(errc::invalid_argument, "a loop needs a bound: set `at_most` to 1 or more");
  }
  counters all;
  const auto id = sound ? queues.front().device->node->new_token() : 0;
  for (std::uint32_t rank = 0; sound && rank < size(); ++rank) {
    step_builder builder(*queues[rank].device);
    messages::exchange_part vote{.kind = exchange_kind::vote,
                                 .members = size(),
                                 .rank = rank,
                                 .ordinal = vote_ordinal,
                                 .op = messages::combiner::min};
    if (options.until.size() != 0) {
      vote.ranges.assign(2, builder.range_of(options.until[rank], 0));
    }
    const auto& counter = all.emplace_back(queues[rank].device->new_resource());
    const messages::repeat_step loop{builder.id_of(lists_[rank], "command list"),
                                     builder.id_of(counter, "loop"),
                                     options.at_most,
                                     {id, completed(std::move(vote))}};
    sound = builder.finish(loop).map([&](queued_step made) { steps.add(rank, std::move(made)); });
  }
  if (!sound) {
    steps.refuse(sound.error());
    steps.work->note({});
    return future<std::uint64_t>(fail(std::move(sound.error())));
  }
  steps.enqueue();
  const auto watch = std::make_shared<loop_watch>(all, timeout());
  {
    const std::scoped_lock lock(mutex_);
    latest_.swap(all);
  }
  std::vector<waiter> cancellers;
  std::vector<future<void>> ends;
  for (const auto& each : queues) {
    cancellers.push_back(each.canceller());
    ends.push_back(each.flush());
  }
  watch->done.when_abandoned([cancellers](const error& cause) {
    for (const auto& cancel : cancellers) {
      cancel(fail(cause));
    }
  });
  watch->look_later(0);
  when_all(std::move(ends))
      .within(std::chrono::milliseconds::max())
      .on_ready(std::bind_front(&loop_watch::finish, watch));
  return watch->done.get_future(std::chrono::milliseconds::max());
}

bool is_meant_for_list(const queue_state& queue) {
  if (being_recorded == nullptr ||
      std::ranges::count(being_recorded->queues, queue.flow, &queue_state::flow) == 0) {
    return false;
  }
  being_recorded->refuse({errc::invalid_argument,
                          "a command went to a member's queue while its list was being recorded; "
                          "give it to the recorder, or else before or after record()"});
  return true;
}

} // namespace client

recorder group_recorder::on(std::size_t member) const {
  return recorder(*target_->list_of(member));
}

group_list record(std::span<const queue> queues,
                  const std::function<void(const group_recorder&)>& body) {
  const auto list = std::make_shared<client::group_list_state>(queues);
  {
    const auto restore = [outer = std::exchange(client::being_recorded, list.get())](void*) {
      client::being_recorded = outer;
    };
    const std::unique_ptr<void, decltype(restore)> scope(list.get(), restore);
    body(group_recorder(*list));
  }
  list->define();
  const auto anchors = std::make_shared<std::vector<detail::anchor>>();
  for (const auto& each : queues) {
    anchors->push_back(client::handle_access::anchor(each));
  }
  return group_list({list, anchors});
}

future<std::uint64_t> group_list::repeat(const repeat_options& options) const {
  return client::handle_access::anchored(state()->repeat(options), keep());
}

future<std::uint64_t> group_list::rounds() const {
  return client::handle_access::anchored(state()->rounds(), keep());
}

} // namespace gpubridge
