#include "actors/grains/reminder_scanner.hpp"

#include <algorithm>

#include "client/hosting/hosting.hpp"
#include "os/log.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;

constexpr auto round_interval = 1s;
constexpr std::uint32_t page_size = 1000;
constexpr unsigned max_late_wakes = 1000;
constexpr unsigned max_late_pages = 8;
/// Half of what a client looks for at a time, so that the node's grains can still call new ones.
constexpr std::size_t max_calls = 256;
/// Longer than a lost node keeps its grains by default.
constexpr auto call_patience = 5s;
/// Time for a run and its checkpoint.
constexpr std::chrono::milliseconds first_pause = 2s;
constexpr std::chrono::milliseconds longest_pause = 30s;
/// One that could have been woken again for so long has left the list.
constexpr auto forgetting_time = 10s;

} // namespace

void reminder_scanner::start(const cluster& own) {
  client_ = client::hosting::as_caller(own, std::hash<std::string>{}("reminders"));
  end_round();
}

void reminder_scanner::stop() {
  client_.reset();
  net::cancel_timer(timer_);
  for (auto& [number, call] : std::exchange(calls_, {})) {
    call.cancel();
  }
}

bool reminder_scanner::may_wake() const {
  return client_ && node_.store == store_phase::open;
}

void reminder_scanner::begin_round() {
  began_at_ = reminder_now();
  std::erase_if(woken_, [this](const auto& entry) {
    return entry.second.not_before + forgetting_time < began_at_;
  });
  if (may_wake()) {
    node_.directory.list_due({}, began_at_ + reminder_lead, 1,
                             self_.callback(&reminder_scanner::on_probed));
  } else {
    end_round();
  }
}

void reminder_scanner::on_probed(const listing& found) {
  if (!found || found->empty()) {
    end_round();
    return;
  }
  early_cursor_ = {began_at_};
  is_at_late_ones_ = false;
  late_pages_ = late_wakes_ = 0;
  read_page();
}

void reminder_scanner::read_page() {
  late_pages_ += is_at_late_ones_ ? 1 : 0;
  node_.directory.list_due(is_at_late_ones_ ? late_cursor_ : early_cursor_,
                           is_at_late_ones_ ? began_at_ : began_at_ + reminder_lead, page_size,
                           self_.callback(&reminder_scanner::on_page));
}

void reminder_scanner::on_page(listing found) {
  if (!found) {
    end_round();
    return;
  }
  is_last_page_ = found->size() < page_size;
  page_.assign(std::make_move_iterator(found->begin()), std::make_move_iterator(found->end()));
  work_through_page();
}

void reminder_scanner::work_through_page() {
  for (; !page_.empty(); page_.pop_front()) {
    if (!may_wake() || late_wakes_ >= max_late_wakes) {
      end_round();
      return;
    }
    if (calls_.size() >= max_calls) {
      return;
    }
    if (is_own(page_.front()) && note_attempt(page_.front())) {
      late_wakes_ += is_at_late_ones_ ? 1 : 0;
      wake(page_.front().name);
    }
    (is_at_late_ones_ ? late_cursor_ : early_cursor_) = std::move(page_.front());
  }
  if (is_last_page_ && std::exchange(is_at_late_ones_, true)) {
    late_cursor_ = {};
    end_round();
  } else if (late_pages_ >= max_late_pages) {
    end_round();
  } else {
    read_page();
  }
}

void reminder_scanner::end_round() {
  page_.clear();
  members_by_type_.clear();
  if (client_) {
    timer_ = net::start_timer(round_interval, self_.callback(&reminder_scanner::begin_round));
  }
}

bool reminder_scanner::is_own(const net::due_grain& grain) {
  const auto type = messages::type_in(grain.name);
  auto able = members_by_type_.find(type);
  if (able == members_by_type_.end()) {
    const auto all = view_.members();
    able = members_by_type_.try_emplace(std::string(type)).first;
    std::ranges::copy_if(all, std::back_inserter(able->second), [&](const node_info& member) {
      // One with only the built-in type does not scan.
      return !member.is_draining && member.grain_types.size() > 1 &&
             net::has_type(member, type, all);
    });
  }
  return !able->second.empty() &&
         net::home_of(grain.name, able->second).incarnation == view_.self().incarnation;
}

bool reminder_scanner::note_attempt(const net::due_grain& grain) {
  const auto now = reminder_now();
  auto& [not_before, pause] = woken_[grain];
  // Unless the clock has been set back.
  if (now < not_before && not_before <= now + reminder_lead + longest_pause) {
    return false;
  }
  pause = std::clamp(2 * pause, first_pause, longest_pause);
  not_before = std::max(now, grain.due) + pause;
  return true;
}

void reminder_scanner::wake(const std::string& name) {
  const auto grain =
      client_->grain(std::string(messages::type_in(name)), std::string(messages::key_in(name)));
  const auto number = ++last_call_;
  calls_.emplace(number, grain.call_by_name({}, {}).within(call_patience))
      .first->second.on_ready(self_.callback(&reminder_scanner::on_woken, number));
}

void reminder_scanner::on_woken(std::uint64_t call, const result<bytes>& outcome) {
  calls_.erase(call);
  if (!outcome && outcome.error().code != errc::cancelled &&
      outcome.error().code != errc::timed_out && !is_loss(outcome.error().code) &&
      node_.checkpoints->may_log_failure()) {
    os::log_warning("cannot wake a grain for its reminder, and will try again: " +
                    to_string(outcome.error()));
  }
  if (!page_.empty()) {
    work_through_page();
  }
}

} // namespace gpubridge::actors
