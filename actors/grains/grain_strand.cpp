#include "actors/grains/grain_strand.hpp"

#include <algorithm>
#include <fmt/format.h>

#include "client/hosting/callee.hpp"
#include "cluster/runtime/strand.hpp"
#include "cluster/runtime/timers.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::chrono::milliseconds first_probe_delay{100};
constexpr std::chrono::milliseconds longest_probe_delay{1000};
/// The others get their turn as these end.
constexpr std::size_t max_probed_waits = 16;
constexpr std::size_t max_cycle_length = 1024;

} // namespace

grain_strand::grain_strand(std::shared_ptr<net::mailbox> threads, std::string name,
                           std::uint64_t identity, load_meter& device)
    : mailbox_(net::make_strand(std::move(threads))), name_(std::move(name)),
      meter_(std::make_shared<load_meter>(&device)), stamp_{0, identity} {}

grain_strand::grain_strand(const grain_strand& trunk, std::uint64_t identity)
    : mailbox_(trunk.mailbox_), name_(trunk.name_), meter_(trunk.meter_), stamp_{0, identity},
      is_branch_(true) {}

std::shared_ptr<grain_strand> grain_strand::branch() {
  // A node's activations count up from a random number, and so differ in their low bits.
  auto made = std::make_shared<grain_strand>(
      *this, stamp_.identity + ((std::uint64_t{branches_++ % UINT32_MAX} + 1) << 32U));
  made->begin_turn();
  return made;
}

void grain_strand::resume_after(std::shared_ptr<detail::future_core> awaited,
                                std::coroutine_handle<> sleeper) {
  const auto place = awaited_.insert(awaited_.end(), awaited);
  awaited->when_settled([self = shared_from_this(), place, sleeper] {
    self->post([strand = self.get(), place, sleeper] {
      strand->awaited_.erase(place);
      sleeper.resume();
      if (strand->awaited_.empty() && strand->joiner_) {
        std::exchange(strand->joiner_, nullptr).resume();
      }
    });
  });
  if (abandoned_by_) {
    enforce_abandonment(*awaited);
  } else if (!is_watching_) {
    std::vector<detail::dependency> found;
    awaited->find_dependencies(found, 1);
    if (!found.empty()) {
      watch_for_cycles(first_probe_delay);
    }
  }
}

void grain_strand::background_home::resume_after(std::shared_ptr<detail::future_core> next,
                                                 std::coroutine_handle<> sleeper) {
  awaited = next;
  next->when_settled([this, alive = strand.shared_from_this(), sleeper] {
    strand.post([this, sleeper] {
      const scope here(this);
      awaited.reset();
      sleeper.resume();
    });
  });
  if (strand.abandons_all_) {
    next->abandon(*strand.abandoned_by_);
  }
}

void grain_strand::count_calls(std::uint32_t count) {
  if (current() == this) {
    new_calls_ += count;
  } else {
    meter_->add(os::now(), {}, count);
  }
}

void grain_strand::begin_turn() {
  if (std::exchange(abandons_one_turn_, false)) {
    abandoned_by_.reset();
  }
  stamp_.since_ns = std::chrono::nanoseconds(os::wall_time().time_since_epoch()).count();
}

const std::shared_ptr<seen_versions>& grain_strand::seen() {
  seen_ = seen_ ? seen_ : std::make_shared<seen_versions>();
  return seen_;
}

void grain_strand::abandon_grain_waits(const error& cause) {
  abandoned_by_ = std::make_unique<error>(cause);
  abandons_one_turn_ = false;
  for (const auto& awaited : awaited_) {
    enforce_abandonment(*awaited);
  }
}

void grain_strand::abandon_grain_waits_of_turn(const error& cause) {
  if (!abandoned_by_) {
    abandon_grain_waits(cause);
    abandons_one_turn_ = true;
  }
}

void grain_strand::abandon_all_waits(const error& cause) {
  abandons_all_ = true;
  abandon_grain_waits(cause);
  if (const auto awaited = background_.awaited) {
    awaited->abandon(cause);
  }
}

void grain_strand::enforce_abandonment(detail::future_core& awaited) const {
  std::vector<detail::dependency> found;
  awaited.find_dependencies(found, 1);
  if (abandons_all_ || !found.empty()) {
    awaited.abandon(*abandoned_by_);
  }
}

std::vector<detail::dependency> grain_strand::grain_waits() const {
  std::vector<detail::dependency> found;
  for (const auto& awaited : awaited_) {
    awaited->find_dependencies(found, max_probed_waits);
  }
  return found;
}

void grain_strand::watch_for_cycles(std::chrono::milliseconds delay) {
  is_watching_ = true;
  net::start_timer(delay, [weak = weak_from_this(), delay] {
    if (const auto self = weak.lock()) {
      self->post([strand = self.get(), delay] { strand->look_for_cycles(delay); });
    }
  });
}

void grain_strand::look_for_cycles(std::chrono::milliseconds waited) {
  is_watching_ = false;
  if (grain_waits().empty()) {
    return;
  }
  watch_for_cycles(std::min(2 * waited, longest_probe_delay));
  pass_on({.first = stamp_},
          [](const detail::dependency& wait, const messages::found_cycle& found) {
            if (!found.path.empty()) {
              client::callee::of(wait).recall(
                  wait, {errc::call_cycle,
                         fmt::format("the calls form a cycle: {}", fmt::join(found.path, " -> ")),
                         {},
                         outcome::unknown});
            }
          });
}

void grain_strand::answer_probe(messages::probe_grain probe,
                                const std::shared_ptr<probe_answer>& answer) {
  if (probe.first == stamp_) {
    probe.path.push_back(name_);
    answer->add({std::move(probe.path), true});
  } else if (std::ranges::count(probe.visited, stamp_.identity) != 0) {
    answer->add({.is_stuck = true});
  } else if (stamp_ < probe.first && probe.path.size() < max_cycle_length) {
    pass_on(std::move(probe), [answer](const detail::dependency&, messages::found_cycle found) {
      answer->add(std::move(found));
    });
  }
}

void grain_strand::pass_on(messages::probe_grain probe, const cycle_handler& found) const {
  probe.path.push_back(name_);
  probe.visited.push_back(stamp_.identity);
  for (const auto& wait : grain_waits()) {
    probe.call = wait.work;
    client::callee::of(wait).probe(probe).on_ready(
        [wait, found](result<messages::found_cycle> cycle) {
          // The call's own answer, if there was one, came first on the same connection.
          if (cycle && cycle->is_stuck && !wait.waiting->is_settled()) {
            found(wait, std::move(*cycle));
          }
        });
  }
}

} // namespace gpubridge::actors
