#include "actors/grains/saving/reminder_table.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "cluster/runtime/timers.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

// All of them fit in a record, beside the largest fields that it holds.
constexpr std::size_t max_reminders = 64;
constexpr std::size_t max_name_bytes = 256;
constexpr std::size_t max_argument_bytes = 4096;

milliseconds pause_after(std::uint32_t failures) {
  return std::min<milliseconds>(1s * (1 << std::min(failures - 1, 10U)), 10min);
}

result<void> check(const std::string& name, reminder_schedule when, const bytes& arguments) {
  if (name.size() > max_name_bytes) {
    return fail(errc::limit_exceeded,
                fmt::format("a reminder's name of {} bytes is over the limit of {}", name.size(),
                            max_name_bytes));
  }
  if (arguments.size() > max_argument_bytes) {
    return fail(errc::limit_exceeded,
                fmt::format("the reminder '{}' has arguments of {} bytes, over the limit of {}",
                            name, arguments.size(), max_argument_bytes));
  }
  if (when.every < 0ms) {
    return fail(errc::invalid_argument,
                fmt::format("the reminder '{}' cannot come every {} ms", name, when.every.count()));
  }
  return {};
}

} // namespace

net::reminder_time reminder_now() {
  return std::chrono::floor<milliseconds>(os::wall_time());
}

void reminder_table::restore(std::vector<saved_reminder> saved) {
  for (auto& each : saved) {
    insert(std::move(each));
  }
}

std::vector<reminder_info> reminder_table::describe() const {
  std::vector<reminder_info> listed;
  listed.reserve(all_.size());
  for (const auto& each : all_) {
    listed.push_back(
        {each.name, each.method, each.due(), milliseconds(each.every_ms), each.failures});
  }
  return listed;
}

result<void> reminder_table::set(const std::string& name, reminder_schedule when,
                                 const std::string& method, bytes arguments, bool keeps_time) {
  if (auto sound = check(name, when, arguments); !sound) {
    return sound;
  }
  const auto earlier = std::ranges::find(all_, name, &saved_reminder::name);
  if (earlier == all_.end() && all_.size() >= max_reminders) {
    return fail(errc::limit_exceeded, fmt::format("the reminder '{}' is over a grain's limit of {}",
                                                  name, max_reminders));
  }
  const auto due = std::chrono::ceil<milliseconds>(os::wall_time()) + net::bounded(when.first);
  const auto due_ms = due.time_since_epoch().count();
  saved_reminder added{name,   method, std::move(arguments),
                       due_ms, due_ms, net::bounded(when.every).count()};
  if (earlier != all_.end() && keeps_time) {
    if (earlier->method == method && earlier->arguments == added.arguments &&
        earlier->every_ms == added.every_ms) {
      return {};
    }
    added.due_ms = earlier->due_ms;
    added.planned_ms = earlier->planned_ms;
    added.failures = earlier->failures;
  }
  cancel(name);
  begin_edit();
  insert(std::move(added));
  return {};
}

void reminder_table::cancel(const std::string& name) {
  if (const auto found = std::ranges::find(all_, name, &saved_reminder::name);
      found != all_.end()) {
    begin_edit();
    all_.erase(found);
  }
}

void reminder_table::on_run(const saved_reminder& run, bool has_failed) {
  const auto found = std::ranges::find(all_, run.serial, &saved_reminder::serial);
  if (found == all_.end()) {
    return;
  }
  auto next = std::move(*found);
  all_.erase(found);
  accept_edits();
  has_changed_ = true;
  if (!has_failed && next.every_ms == 0) {
    return;
  }
  const auto now_ms = reminder_now().time_since_epoch().count();
  auto regular_ms = INT64_MAX;
  if (next.every_ms != 0) { // This run stands for all that were missed.
    const auto missed = std::max<std::int64_t>(now_ms - next.planned_ms, 0) / next.every_ms;
    regular_ms = next.planned_ms + ((missed + 1) * next.every_ms);
  }
  next.failures = has_failed ? next.failures + 1 : 0;
  if (has_failed) {
    next.due_ms = std::min(regular_ms, now_ms + pause_after(next.failures).count());
  } else {
    next.due_ms = next.planned_ms = regular_ms;
  }
  insert(std::move(next));
}

void reminder_table::undo_edits() {
  if (const auto before = std::move(before_edits_)) {
    all_ = std::move(*before);
  }
}

void reminder_table::begin_edit() {
  if (!before_edits_) {
    before_edits_ = std::make_unique<std::vector<saved_reminder>>(all_);
  }
  has_changed_ = true;
}

void reminder_table::insert(saved_reminder added) {
  added.serial = ++last_serial_;
  const auto place = std::ranges::upper_bound(all_, added.due_ms, {}, &saved_reminder::due_ms);
  all_.insert(place, std::move(added));
}

} // namespace gpubridge::actors
