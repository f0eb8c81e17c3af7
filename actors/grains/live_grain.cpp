#include "actors/grains/live_grain.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "actors/grains/commands/turn_log.hpp"
#include "client/hosting/hosting.hpp"
#include "client/hosting/open_calls.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

namespace hosting = client::hosting;

/// Refusals come in runs, as while memory is short or a caller repeats its mistake.
constexpr std::chrono::minutes wary_time{1};

error cannot_save(error cause) {
  cause.message = "cannot save the grain: " + cause.message;
  return cause;
}

} // namespace

live_grain::live_grain(const grain_type& type, type_tally& tally, grain_device& home_device,
                       grain_saver* saver, grain_strand& strand, grain_inbox::taker& owner,
                       const std::shared_ptr<const net::lease_term>& term)
    : type_(type), tally_(tally), home_device_(home_device), saver_(saver), strand_(strand),
      owner_(owner), term_(term), key_(saver != nullptr ? messages::key_in(strand.name()) : ""),
      queue_(home_device, strand.meter()), fields_(type.behaviour) {}

live_grain::~live_grain() {
  cancel_tasks(); // Their variables may refer to the object.
}

task<void> live_grain::restore() {
  grain_contents saved;
  if (is_saved()) {
    saved = unwrap(co_await saver_->state().load(home_device_.handle));
    was_rolled_back_ = saver_->history().take_loss();
  }
  buffers_.restore(saved.buffers);
  if (!saved.buffers.empty()) {
    note_device_use();
  }
  const bool has_reminders = !saved.reminders.empty();
  reminders_.restore(std::move(saved.reminders));
  object_ = type_.behaviour.create(*this);
  if (!saved.fields.empty()) {
    fields_.restore(object_.get(), saved.fields);
  } else if (is_saved()) {
    is_fresh_ = saved.buffers.empty() && !has_reminders;
    // If they cannot be read, the first call hears of it.
    if (const auto made = fields_.take(object_.get()); made && !made->content.empty()) {
      tally_.factory.note(type_, key_, fields_.last_digest());
    }
  }
}

task<void> live_grain::run_hook(task<void> (*hook)(void*, grain_context&)) {
  prepare_to_undo(false, false);
  if (hook != nullptr) {
    unwrap(co_await hook(object_.get(), *this));
  }
}

task<void> live_grain::run_method(const detail::grain_method& method,
                                  std::span<detail::invocation> calls) {
  save_failure_.reset();
  was_called_ = true;
  // A mistake in a launch mostly shows in its method's first run.
  prepare_to_undo(!method.is_const, (tally_.proven_methods & bit_of(method)) == 0);
  unwrap(co_await method.run(object_.get(), *this, calls));
  if (save_failure_) {
    throw bad_result(*save_failure_);
  }
}

task<void> live_grain::run_interleaved(const detail::grain_method& method,
                                       std::span<detail::invocation> calls) {
  return method.run(object_.get(), *this, calls);
}

void live_grain::refuse_if_interleaved(const char* deed) {
  if (const auto* const home = client::task_home::current();
      home != nullptr && home->only_reads()) {
    throw bad_result({errc::unsupported,
                      fmt::format("an interleaved method cannot {}, since another may be in the "
                                  "middle of its work",
                                  deed)});
  }
}

void live_grain::note_unfinished_change() {
  if (is_saved()) {
    saver_->note_change();
    saver_->schedule(saved_bytes());
  }
}

void live_grain::prepare_to_undo(bool may_change_fields, bool is_unproven) {
  if (tasks_ && tasks_->is_empty() && queue_.is_idle()) {
    queue_.set_shared(false);
  }
  queue_.begin_turn();
  reminders_.accept_edits();
  may_need_undoing_ = saver_ != nullptr && may_change_fields;
  if (may_need_undoing_ && (is_unproven || tally_.uses_device)) {
    const auto wary_until = tally_.wary_until.load();
    const bool is_likely = is_unproven || (wary_until != time_point() && os::now() < wary_until);
    fields_.remember(object_.get(), is_likely);
    if (is_likely) {
      backup_ = std::make_unique<buffer_backup>(buffers_, queue_);
    }
  }
}

task<void> live_grain::undo(error refusal) {
  tally_.wary_until = os::now() + wary_time;
  reminders_.undo_edits();
  const auto backup = std::move(backup_);
  const auto is_beyond_backup = [&](const auto& named) {
    return !(backup && backup->has(named.first)) && queue_.log() != nullptr &&
           queue_.log()->has_written(hosting::range_of(named.second.memory).buffer);
  };
  bool is_undone =
      std::ranges::none_of(buffers_.all(), is_beyond_backup) && fields_.go_back(object_.get());
  if (is_undone && backup) {
    const auto restored = co_await backup->put_back(queue_);
    is_undone = restored.has_value();
  }
  if (!is_undone) {
    is_past_undoing_ = true;
    queue_.spoil(refusal);
  }
}

std::uint64_t live_grain::bit_of(const detail::grain_method& method) const {
  return std::uint64_t{1} << ((&method - type_.behaviour.methods.data()) % 64);
}

void live_grain::end_turn(const detail::grain_method* method, bool has_failed) {
  fields_.forget();
  backup_.reset();
  if (method != nullptr && !has_failed && (tally_.proven_methods & bit_of(*method)) == 0) {
    tally_.proven_methods |= bit_of(*method);
  }
}

void live_grain::note_device_use() {
  if (!std::exchange(has_used_device_, true)) {
    tally_.uses_device = true;
  }
}

task<void> live_grain::check_commands(bool has_code_failed) {
  result<void> outcome;
  if (queue_.has_unchecked_commands()) {
    outcome = co_await queue_.check_commands();
  }
  // What was to fill the new buffers may have been dropped.
  if (queue_.take_seen_failure() && (has_code_failed || !outcome)) {
    buffers_.undo_edits();
  }
  for (const auto& named : buffers_.newly_kept()) {
    if (auto made = co_await named.second.ready(); !made) {
      buffers_.undo_edit(named.first);
      made.error().message =
          fmt::format("cannot make the buffer '{}': {}", named.first, made.error().message);
      outcome = outcome ? std::move(made) : outcome;
    }
  }
  if (auto sound = buffers_.check_overlaps().and_then([this] { return check_sources(); }); !sound) {
    buffers_.undo_edits();
    outcome = outcome ? std::move(sound) : outcome;
  }
  if (!outcome) {
    queue_.note_refusal(outcome.error());
  }
  // Within a save, its code is about to see the refusal, and may yet make up for it.
  if (queue_.refusal() != nullptr && (has_code_failed || !outcome) && !is_saving_ &&
      may_need_undoing_) {
    buffers_.undo_edits();
    unwrap(co_await undo(*queue_.refusal()));
  }
  buffers_.accept_edits();
  unwrap(std::move(outcome));
}

/// Growing a buffer from a misspelt name would leave zeros in its place.
result<void> live_grain::check_sources() const {
  const auto* const log = queue_.log();
  for (const auto& [name, memory] : buffers_.newly_kept()) {
    const auto source =
        log != nullptr ? log->missing_source_of(hosting::range_of(memory).buffer) : std::nullopt;
    if (source && buffers_.replaces_data(name)) {
      return fail(errc::argument_mismatch,
                  fmt::format("the grain has no buffer '{}', so a copy of that cannot replace '{}'",
                              *source, name));
    }
  }
  return {};
}

bool live_grain::take_change_beside_fields() {
  const bool reminders_differ = reminders_.take_change();
  return buffers_.take_change(queue_.launches()) || reminders_differ;
}

result<void> live_grain::note_changes(bool is_const) {
  if (!is_saved() || is_past_undoing_) {
    return {};
  }
  const bool rest_differs = take_change_beside_fields();
  const bool is_known = rest_differs || !saver_->is_captured();
  const bool compares = fields_.are_unreadable() || (!is_known && fields_.is_cheap_to_compare());
  // A const method could change them too, through a pointer. The checkpoint finds out.
  const auto fields_differ = compares ? fields_.have_changed(object_.get()) : !is_const;
  is_fresh_ &= !rest_differs;
  if (rest_differs || fields_differ.value_or(true) || (is_fresh_ && tally_.factory.varies())) {
    saver_->note_change();
  }
  if (!compares || is_exposed() || !saver_->history().is_complete()) {
    saver_->schedule(saved_bytes());
  }
  return fields_differ.map([](bool) {}).map_error(cannot_save);
}

task<std::optional<grain_snapshot>> live_grain::capture(save_purpose purpose) {
  std::optional<grain_snapshot> snapshot;
  if (!is_saved()) {
    co_return snapshot;
  }
  if (const auto* const cause = queue_.spoilt_by()) {
    co_return fail(*cause);
  }
  if (home_device_.is_lost && !has_side_queue_) { // Such a grain has no named buffers.
    co_return fail(errc::device_lost, "its device is lost");
  }
  reminded_at_ = time_point::max();
  auto fields = fields_.take(object_.get());
  if (take_change_beside_fields() || !fields || fields->has_changed ||
      (is_fresh_ && tally_.factory.varies())) {
    is_fresh_ = false;
    saver_->note_change();
  }
  auto content = unwrap(std::move(fields)).content;
  const bool is_requested = purpose == save_purpose::request;
  if (is_requested && may_need_undoing_) {
    fields_.remember(content);
    backup_.reset();
    queue_.begin_turn();
    reminders_.accept_edits();
  }
  // A kernel may have cast its const away, and the copy in memory may be the last sound one.
  const bool reads_again =
      purpose >= save_purpose::departure && !is_fresh_ &&
      (queue_.launches() != launches_at_capture_ || has_large_buffers(buffers_));
  const bool is_owed =
      purpose == save_purpose::answer ? !saver_->is_captured() : !saver_->history().is_complete();
  if (!is_requested && !reads_again && !is_owed && !is_exposed()) {
    co_return snapshot;
  }
  is_fresh_ &= !is_requested;
  launches_at_capture_ = queue_.launches();
  snapshot.emplace();
  snapshot->fields = is_fresh_ ? bytes() : std::move(content);
  snapshot->reminders = reminders_.all();
  snapshot->shelf = saver_->state().shelf();
  snapshot->mark = saver_->history().current();
  snapshot->is_requested = is_requested;
  snapshot->releases_grain = purpose == save_purpose::stop;
  snapshot->is_fresh = is_fresh_;
  unwrap(co_await capture_buffers(*snapshot, buffers_, queue_, saver_->state(), purpose));
  co_return snapshot;
}

task<void> live_grain::save_for(save_purpose purpose) {
  // A drain waits for the calls itself.
  if (purpose != save_purpose::stop && reminded_at_ != time_point::max()) {
    unwrap(co_await await_reminder_calls());
  }
  auto captured = co_await capture(purpose);
  result<void> outcome = captured.map([](const auto&) {});
  if (captured && *captured) {
    auto& snapshot = **captured;
    if (purpose == save_purpose::answer && !snapshot.holds_grain) {
      saver_->save_in_background(std::move(snapshot));
      // If it has failed already, nothing holds the answer back, so this call waits for the cause.
      if (!saver_->is_busy() && saver_->history().has_unsaved_change()) {
        unwrap(co_await save_for(save_purpose::request));
      }
      co_return;
    }
    auto saving = saver_->save(std::move(snapshot));
    outcome = co_await saving;
  }
  if (!outcome && queue_.has_failed_unseen()) { // The grain's own code has not seen that.
    queue_.spoil(outcome.error());
  }
  unwrap(std::move(outcome).map_error(cannot_save));
}

task<void> live_grain::change_state(bool erases) {
  refuse_if_interleaved(erases ? "erase the grain" : "save the grain");
  if (dynamic_cast<background_tasks::job*>(client::task_home::current()) != nullptr) {
    auto within_this_turn = start(change_state(erases)); // No call may come between its steps.
    co_return unwrap(co_await within_this_turn);
  }
  result<void> outcome;
  if (saver_ == nullptr) {
    outcome = fail(cannot_save({errc::unsupported, "it is a stateless worker"}));
  } else if (std::exchange(is_saving_, true)) {
    outcome = fail(cannot_save({errc::invalid_argument, "its save before has not ended"}));
  } else {
    auto changing = erases ? erase_state() : save_on_request();
    outcome = co_await std::move(changing);
    is_saving_ = false;
  }
  save_failure_ = outcome ? nullptr : std::make_unique<error>(outcome.error());
  unwrap(std::move(outcome));
}

task<void> live_grain::save_on_request() {
  const auto refuse = [](errc code, const char* reason) {
    throw bad_result(cannot_save({code, reason, {}}));
  };
  if (saver_->policy() == saving::never) {
    refuse(errc::unsupported, "its type has saving::never");
  }
  if (!object_) {
    refuse(errc::invalid_argument, "its factory has not returned yet");
  }
  if (type_.behaviour.save_fields == nullptr && !has_used_device_ && !reminders_.was_used()) {
    refuse(errc::invalid_argument, "it has no buffers, and its type does not convert to JSON");
  }
  if (has_unchecked_commands()) {
    auto checked = co_await check_commands(false);
    unwrap(std::move(checked).map_error(cannot_save));
  }
  is_erased_ = false;
  fields_.forget();
  unwrap(co_await save_for(save_purpose::request));
}

task<void> live_grain::erase_state() {
  const bool was_erased = std::exchange(is_erased_, true);
  auto outcome = co_await saver_->erase();
  is_erased_ = outcome || was_erased;
  wants_to_leave_ |= is_erased_;
  unwrap(std::move(outcome).map_error(cannot_save));
}

const cluster& live_grain::cluster() const {
  if (!client_) {
    // By its name, so that its next activation here hears what became of this one's calls.
    const auto caller = saver_ != nullptr ? std::hash<std::string>{}(type_.name + "/" + key_)
                                          : std::hash<const void*>{}(this);
    client_ = std::make_unique<gpubridge::cluster>(
        hosting::as_grain(home_device_.client, caller, strand_.name(), home_device_.handle));
    const auto& calls = hosting::tally_of_calls(*client_);
    calls->is_marking = is_reminding_;
    if (saver_ != nullptr) {
      saver_->follow(calls);
    }
  }
  return *client_;
}

bool live_grain::has_open_calls() const {
  return client_ && hosting::open_calls_of(*client_) != 0;
}

messages::revision live_grain::revision_heard_of() const {
  return client_ ? hosting::revision_heard_of(*client_) : 0;
}

gpubridge::queue live_grain::queue() {
  refuse_if_interleaved("use the grain's queue");
  if (tasks_ && dynamic_cast<background_tasks::job*>(client::task_home::current()) != nullptr) {
    queue_.set_shared(true);
  }
  note_device_use();
  return queue_.get();
}

any_kernel live_grain::shared_kernel(const source& code, const std::string& entry) {
  return home_device_.kernel(type_.name, code, entry);
}

std::optional<any_buffer> live_grain::kept(const std::string& name, dtype type,
                                           std::size_t element_bytes, std::size_t count) const {
  return buffers_.find(name, type, element_bytes, count);
}

void live_grain::note_missing(const std::string& name, const any_buffer& empty) const {
  if (auto* const log = queue_.log()) {
    log->note_missing(hosting::range_of(empty).buffer, name);
  }
  hosting::mark_as_missing(
      empty,
      {errc::argument_mismatch,
       fmt::format("the grain has no buffer '{}'; to make one, give self.buffer its count", name)});
}

void live_grain::keep(const std::string& name, const any_buffer& memory) {
  refuse_if_interleaved("keep a buffer");
  if (memory.is_null() || !hosting::is_on(memory, home_device_.handle)) {
    throw bad_result(
        {errc::invalid_argument,
         fmt::format("the buffer '{}' is {}", name,
                     memory.is_null() ? "null, and cannot be kept; self.forget drops a name"
                                      : "not on the grain's device")});
  }
  unwrap(hosting::keep_savable(memory));
  note_device_use();
  buffers_.keep(name, memory, was_called_);
}

void live_grain::forget(const std::string& name) {
  refuse_if_interleaved("forget a buffer");
  buffers_.forget(name);
}

void live_grain::deactivate() {
  refuse_if_interleaved("deactivate the grain");
  wants_to_leave_ = true;
}

} // namespace gpubridge::actors
