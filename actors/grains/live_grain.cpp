#include "actors/grains/live_grain.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "client/device_state.hpp"
#include "client/handle_access.hpp"
#include "cluster/timers.hpp"

namespace gpubridge::actors {

namespace {

using client::handle_access;
using std::chrono::steady_clock;

enum class queue_health : std::uint8_t { idle, working, crowded, failed_in_sight, failed_unseen };

queue_health health_of(const queue& commands) {
  auto health = queue_health::idle;
  handle_access::state(commands)->update([&](const client::queue_flow& flow) {
    if (flow.has_failed()) {
      health =
          flow.was_failure_seen() ? queue_health::failed_in_sight : queue_health::failed_unseen;
    } else if (!flow.has_room_for(true)) {
      health = queue_health::crowded;
    } else if (!flow.is_idle()) {
      health = queue_health::working;
    }
  });
  return health;
}

steady_clock::time_point from_now(std::chrono::milliseconds delay) {
  return steady_clock::now() + net::bounded(delay);
}

} // namespace

task<void> live_grain::restore() {
  grain_contents saved;
  if (state_ != nullptr) {
    saved = unwrap(co_await state_->load(seat_.handle));
  }
  buffers_ = std::move(saved.buffers);
  has_used_device_ = !buffers_.empty();
  object_ = type_.behaviour.create(*this);
  if (saved.fields.empty()) {
    co_return;
  }
  if (type_.behaviour.restore_fields == nullptr) {
    throw bad_result(
        {errc::corrupt, "it has saved fields, but its type no longer converts from JSON", {}});
  }
  unknown_fields_ = unwrap(type_.behaviour.restore_fields(object_.get(), saved.fields));
}

task<void> live_grain::run_hook(task<void> (*hook)(void*, grain_context&)) {
  if (hook != nullptr) {
    unwrap(co_await hook(object_.get(), *this));
  }
}

task<void> live_grain::run_method(const detail::grain_method& method,
                                  std::span<detail::invocation> calls) {
  save_failure_.reset();
  unwrap(co_await method.run(object_.get(), *this, calls));
  if (save_failure_) {
    throw bad_result(*save_failure_);
  }
}

task<void> live_grain::save_if_changed() {
  if (state_ != nullptr && can_have_state() && !is_erased_) {
    unwrap(co_await change_state(change::save_if_changed));
  }
}

task<void> live_grain::change_state(change wanted) {
  result<void> outcome;
  if (state_ == nullptr) {
    outcome = fail(errc::unsupported, "it is a stateless worker");
  } else if (std::exchange(is_saving_, true)) {
    outcome = fail(errc::invalid_argument, "its save before has not ended");
  } else {
    outcome = co_await write_state(wanted);
    is_saving_ = false;
  }
  save_failure_.reset();
  if (!outcome) {
    outcome.error().message = "cannot save the grain: " + outcome.error().message;
    save_failure_ = std::make_unique<error>(outcome.error());
  }
  unwrap(std::move(outcome));
}

task<void> live_grain::write_state(change wanted) {
  if (wanted == change::erase) {
    unwrap(co_await state_->erase());
    is_erased_ = wants_to_leave_ = true;
    co_return;
  }
  if (!object_) {
    throw bad_result({errc::invalid_argument, "its factory has not returned yet", {}});
  }
  if (!can_have_state()) {
    throw bad_result(
        {errc::invalid_argument, "it has no buffers, and its type does not convert to JSON", {}});
  }
  grain_contents contents{.buffers = buffers_};
  if (type_.behaviour.save_fields != nullptr) {
    contents.fields = unwrap(type_.behaviour.save_fields(object_.get(), unknown_fields_));
  }
  std::optional<gpubridge::queue> commands;
  if (queue_ || !buffers_.empty()) {
    commands.emplace(queue());
    auto flushed = co_await commands->flush();
    if (!flushed) { // The grain's own code has not seen it.
      spoilt_by_ = std::make_unique<error>(flushed.error());
    }
  }
  if (spoilt_by_) {
    throw bad_result(*spoilt_by_);
  }
  if (seat_.is_lost) {
    throw bad_result({errc::device_lost, "its device is lost", {}});
  }
  auto saving = state_->save(std::move(contents), std::move(commands),
                             wanted == change::save ? grain_state::when::always
                                                    : grain_state::when::if_changed);
  unwrap(co_await std::move(saving));
}

live_grain::time_point live_grain::next_timer() const {
  return timers_.empty() ? time_point::max()
                         : std::ranges::min_element(timers_, {}, &running_timer::due)->due;
}

task<void> live_grain::run_next_timer() {
  const auto first = std::ranges::min_element(timers_, {}, &running_timer::due);
  first->due = time_point::max();
  const auto name = first->name;
  const auto action = first->action;
  auto outcome = co_await (*action)();
  // Unless it has replaced or cancelled itself.
  if (const auto same = std::ranges::find(timers_, action, &running_timer::action);
      same != timers_.end()) {
    if (same->pause) {
      same->due = from_now(*same->pause);
    } else {
      timers_.erase(same);
    }
  }
  if (!outcome) {
    outcome.error().message =
        fmt::format("the timer '{}' failed: {}", name, outcome.error().message);
  }
  unwrap(std::move(outcome));
}

void live_grain::set_timer(const std::string& timer, std::chrono::milliseconds delay, bool repeats,
                           step action) {
  cancel_timer(timer);
  timers_.push_back({timer, from_now(delay), repeats ? std::optional(delay) : std::nullopt,
                     std::make_shared<step>(std::move(action))});
}

void live_grain::cancel_timer(const std::string& timer) {
  std::erase_if(timers_, [&](const running_timer& each) { return each.name == timer; });
}

gpubridge::queue live_grain::queue() {
  if (queue_ && health_of(*queue_) == queue_health::failed_in_sight) {
    queue_.reset();
    doubts_buffers_ = true;
  }
  has_used_device_ = true;
  return queue_ ? *queue_ : queue_.emplace(seat_.handle.queue());
}

bool live_grain::queue_needs_tending() const {
  return spoilt_by_ || doubts_buffers_ || (queue_ && health_of(*queue_) > queue_health::working);
}

task<void> live_grain::tend_queue() {
  if (spoilt_by_) {
    throw bad_result(*spoilt_by_);
  }
  const auto commands = queue();
  // A failure that the grain has not seen comes out here.
  unwrap(co_await commands.credit());
  if (std::exchange(doubts_buffers_, false)) {
    for (const auto& named : buffers_) {
      unwrap(co_await named.second.ready());
    }
  }
}

void live_grain::close_queue_if_idle() {
  if (queue_ && health_of(*queue_) == queue_health::idle) {
    queue_.reset();
  }
}

task<void> live_grain::close_queue() {
  if (queue_) {
    auto flushed = queue_->flush();
    unwrap(co_await flushed);
    queue_.reset();
  }
}

any_kernel live_grain::shared_kernel(const source& code, const std::string& entry) {
  return seat_.kernel(type_.name, code, entry);
}

std::optional<any_buffer> live_grain::kept(const std::string& name, dtype type,
                                           std::size_t element_bytes, std::size_t count) const {
  const auto found = buffers_.find(name);
  if (found == buffers_.end()) {
    return std::nullopt;
  }
  if (found->second.type() != type) {
    throw bad_result({errc::argument_mismatch,
                      fmt::format("the buffer '{}' holds {}, not {}", name,
                                  to_string(found->second.type()), to_string(type)),
                      {}});
  }
  if (const auto held = found->second.size_bytes() / element_bytes; held < count) {
    throw bad_result({errc::argument_mismatch,
                      fmt::format("the buffer '{}' holds {} elements, and {} were asked for; to "
                                  "grow it, copy it into a larger one and keep() that",
                                  name, held, count),
                      {}});
  }
  return found->second;
}

void live_grain::keep(const std::string& name, const any_buffer& memory) {
  if (!handle_access::state(memory)->is_on(*handle_access::state(seat_.handle))) {
    throw bad_result({errc::invalid_argument,
                      fmt::format("the buffer '{}' is not on the grain's device", name),
                      {}});
  }
  has_used_device_ = true;
  buffers_.insert_or_assign(name, memory);
}

std::uint64_t live_grain::named_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [name, memory] : buffers_) {
    total += memory.size_bytes();
  }
  return total;
}

} // namespace gpubridge::actors
