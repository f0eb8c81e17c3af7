#include "actors/grains/saving/grain_state.hpp"

#include <algorithm>
#include <deque>

#include <fmt/core.h>

#include "client/hosting/hosting.hpp"
#include "cluster/runtime/timers.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;
namespace hosting = client::hosting;

/// etcd takes 1.5 MiB in a request.
constexpr std::size_t max_inline_field_bytes = 512 << 10;
constexpr std::size_t max_record_bytes = 1 << 20;
/// Up to this size, a record is written again only to bring its mark up to date.
constexpr std::size_t max_marked_record_bytes = 32 << 10;
/// Long enough for etcd to elect a leader.
constexpr auto commit_patience = 10s;
constexpr auto commit_retry_interval = 100ms;
constexpr auto store_patience = 60s;
constexpr std::size_t parts_written_at_once = 4;

const std::optional<std::string> no_record;

bool lacks_parts(const saved_buffer& plan, std::size_t count) {
  return count * plan.part_bytes < plan.size_bytes;
}

saved_buffer in_the_record(captured_buffer& small) {
  return {small.name, small.type, small.size_bytes, 0, {}, std::move(*small.content)};
}

shared_bytes counted(shared_bytes data, part_allowance::grant room) {
  const auto range = data.span();
  return {std::make_shared<std::pair<shared_bytes, part_allowance::grant>>(std::move(data),
                                                                           std::move(room)),
          range};
}

} // namespace

grain_state::grain_state(const net::directory& store, state_files& files, const std::string& name,
                         messages::revision epoch, net::saved_record acquired, bool was_interrupted)
    : store_(store), files_(files), name_(name), epoch_(epoch),
      acquired_(std::make_unique<std::string>(std::move(acquired.content))),
      version_(acquired.version), changed_at_(version_),
      first_reminder_(first_reminder_in(*acquired_)), history_(epoch, was_interrupted) {
  if (version_ == 0) {
    history_.open({});
  }
}

task<void> grain_state::reacquire(messages::lease_id lease) {
  const client::promise<net::grain_listing> answer;
  store_.reacquire(name_, epoch_, lease, answer);
  const auto found = unwrap(co_await answer.get_future(store_patience));
  is_superseded_ |= !found.applied;
}

bool grain_state::has_undone(messages::change_mark mark) {
  if (!history_.is_open() && acquired_) {
    if (const auto saved = from_record(*acquired_)) {
      history_.open(saved->history);
    }
  }
  return history_.has_undone(mark);
}

std::unique_ptr<grain_state::stored_parts>
grain_state::parts_of(const saved_state& saved, std::span<const captured_buffer> captured) {
  auto names = saved.all_parts();
  if (names.empty()) {
    return nullptr;
  }
  auto parts = std::make_unique<stored_parts>(
      stored_parts{saved.folder, saved.large_fields, {}, std::move(names)});
  for (std::size_t index = 0; index < saved.buffers.size(); ++index) {
    if (const auto& plan = saved.buffers[index]; !plan.parts.empty()) {
      parts->buffers.emplace(plan.name,
                             stored_buffer{plan, index < captured.size() ? captured[index].version
                                                                         : buffer_version{}});
    }
  }
  return parts;
}

bool grain_state::has_in_files(const std::string& name, buffer_version version) const {
  if (!stored_ || stored_->folder != files_.cluster()) {
    return false;
  }
  const auto found = stored_->buffers.find(name);
  return found != stored_->buffers.end() && found->second.version == version;
}

task<grain_contents> grain_state::load(device where) {
  auto record = std::exchange(acquired_, nullptr);
  if (!record) {
    auto found = unwrap(co_await read_listing());
    check_epoch(found);
    record = std::make_unique<std::string>(std::move(found.state.content));
    first_reminder_ = first_reminder_in(*record);
    if (std::exchange(version_, found.state.version) != found.state.version) {
      changed_at_ = std::max(changed_at_, version_);
    }
  }
  grain_contents contents;
  stored_.reset();
  shelf_.reset();
  if (version_ == 0) {
    co_return contents;
  }
  auto saved = unwrap(from_record(*record));
  history_.open(saved.history);
  const auto content = digest_of(saved);
  contents.fields = std::move(saved.fields);
  contents.reminders = std::move(saved.reminders);
  if (saved.large_fields.size_bytes != 0) {
    contents.fields = unwrap(co_await load_bytes(saved.folder, saved.large_fields));
  }
  if (!saved.buffers.empty()) {
    const auto commands = where.queue();
    for (auto& plan : saved.buffers) {
      if (is_shelved(plan)) {
        unwrap(co_await restore_shelved(saved, plan));
        continue;
      }
      auto memory = unwrap(co_await load_buffer(saved, plan, commands));
      contents.buffers.emplace(plan.name, std::move(memory));
    }
    unwrap(co_await commands.flush());
  }
  digest_ = content;
  stored_ = parts_of(saved, {});
  co_return contents;
}

future<net::grain_listing> grain_state::read_listing() const {
  const client::promise<net::grain_listing> answer;
  store_.read_state(name_, answer);
  return answer.get_future(store_patience);
}

void grain_state::check_epoch(const net::grain_listing& found) {
  if (found.epoch != epoch_) {
    is_superseded_ = true;
    throw bad_result({errc::superseded, "the grain is no longer this node's"});
  }
}

task<bytes> grain_state::load_bytes(const std::string& folder, const saved_buffer& plan) {
  bytes content;
  content.reserve(plan.size_bytes);
  for (std::size_t index = 0; index < plan.parts.size(); ++index) {
    const auto part = unwrap(co_await load_part(folder, plan, index));
    content.insert(content.end(), part.span().begin(), part.span().end());
  }
  co_return content;
}

task<any_buffer> grain_state::load_buffer(const saved_state& saved, saved_buffer& plan,
                                          queue commands) {
  const auto raw = commands.allocate(dtype::u8, plan.size_bytes);
  if (plan.parts.empty()) {
    hosting::enqueue_write(commands, raw, shared_bytes(std::exchange(plan.content, {})));
  } else { // Before taking any allowance, which the saves of an eviction may need.
    unwrap(co_await raw.ready());
  }
  for (std::size_t index = 0; index < plan.parts.size(); ++index) {
    auto part = unwrap(co_await load_part(saved.folder, plan, index));
    const auto place = raw.slice_bytes(index * plan.part_bytes, part.size());
    hosting::enqueue_write(commands, place, std::move(part));
  }
  co_return hosting::retyped(raw, plan.type);
}

task<shared_bytes> grain_state::load_part(const std::string& folder, const saved_buffer& plan,
                                          std::size_t index) {
  auto room = unwrap(co_await files_.make_room(size_of_part(plan, index)));
  auto part = unwrap(co_await files_.read(folder, name_, plan.parts[index]));
  if (part.size() != size_of_part(plan, index)) {
    co_return fail(errc::corrupt, "its file " + plan.parts[index] + " has the wrong size");
  }
  co_return counted(std::move(part), std::move(room));
}

task<void> grain_state::write(grain_snapshot& snapshot) {
  auto outcome = co_await try_write(snapshot);
  const bool knows_record = !is_in_doubt_ && (version_ == 0 || digest_ != digest{});
  if (!outcome && knows_record && !is_superseded_) {
    // Or the parts of failed saves would fill the disk. In a folder that a copy of the store has
    // taken, those of other activations may be that copy's.
    auto sweeping = sweep(outcome.error().code == errc::superseded ? epoch_ : 0);
    std::ignore = co_await sweeping;
  }
  unwrap(std::move(outcome));
}

std::vector<std::string> grain_state::stored_names() const {
  return stored_ ? stored_->names : std::vector<std::string>();
}

future<void> grain_state::sweep(messages::revision first) {
  if (files_.cluster().empty()) {
    return future<void>(result<void>());
  }
  return files_.sweep(name_, first, epoch_, stored_names());
}

task<void> grain_state::try_write(grain_snapshot& snapshot) {
  if (snapshot.taken) {
    unwrap(co_await *snapshot.taken);
  }
  saved_state saved;
  saved.reminders = std::move(snapshot.reminders);
  if (snapshot.fields.size() <= max_inline_field_bytes && snapshot.shelf.empty() &&
      std::ranges::all_of(snapshot.buffers,
                          [](const auto& each) { return each.content != nullptr; })) {
    saved.fields = std::move(snapshot.fields);
    std::ranges::transform(snapshot.buffers, std::back_inserter(saved.buffers), in_the_record);
  } else {
    unwrap(co_await write_files(snapshot, saved));
  }
  const auto content = digest_of(saved);
  const auto record = record_if_needed(snapshot, saved, content);
  if (record) {
    const bool changes_files = saved.all_parts() != stored_names();
    unwrap(co_await commit(record, snapshot.releases_grain, changes_files));
    if (std::exchange(digest_, content) != content && !snapshot.is_fresh) {
      changed_at_ = version_;
    }
    has_committed_ = true;
  }
  history_.on_saved(snapshot.mark, record.has_value());
  if (auto parts = parts_of(saved, snapshot.buffers); record && (stored_ || parts)) {
    auto replacing = replace_parts(std::move(parts));
    unwrap(co_await std::move(replacing));
  } else {
    stored_ = std::move(parts);
  }
  release_shelved();
}

task<void> grain_state::write_files(grain_snapshot& snapshot, saved_state& saved) {
  saved.folder = files_.cluster();
  if (snapshot.fields.size() <= max_inline_field_bytes) {
    saved.fields = std::move(snapshot.fields);
  } else {
    const shared_bytes fields(std::move(snapshot.fields));
    auto saving = save_bytes({}, fields, stored_ ? &stored_->large_fields : nullptr);
    saved.large_fields = unwrap(co_await std::move(saving));
  }
  for (auto& each : snapshot.buffers) {
    if (each.content) {
      saved.buffers.push_back(in_the_record(each));
    } else if (each.source) {
      auto written = unwrap(co_await save_buffer(each, snapshot.is_requested));
      saved.buffers.push_back(std::move(written));
      each.source.reset();
    } else if (has_in_files(each.name, each.version)) {
      saved.buffers.push_back(stored_->buffers.at(each.name).plan);
    } else {
      throw bad_result({errc::unavailable, "the save before has moved its buffer " + each.name});
    }
  }
  unwrap(co_await write_shelf(snapshot, saved));
}

std::optional<std::string> grain_state::record_if_needed(const grain_snapshot& snapshot,
                                                         saved_state& saved,
                                                         const digest& content) const {
  saved.history = history_.to_save(snapshot.mark);
  auto record = to_record(saved);
  if (record.size() > max_record_bytes) {
    throw bad_result({errc::limit_exceeded,
                      fmt::format("the record of its {} buffers has {} bytes, over the limit of {}",
                                  saved.buffers.size(), record.size(), max_record_bytes)});
  }
  // Without a later mark in the record, a crash would be taken to have undone these calls.
  const bool moves_mark = version_ != 0 && history_.is_beyond_record(snapshot.mark) &&
                          record.size() <= max_marked_record_bytes;
  const bool is_needed = snapshot.is_requested || is_in_doubt_ || history_.owes_record() ||
                         moves_mark || (version_ == 0 ? !snapshot.is_fresh : content != digest_);
  return is_needed ? std::optional(std::move(record)) : std::nullopt;
}

task<void> grain_state::replace_parts(std::unique_ptr<stored_parts> parts) {
  stored_ = std::move(parts);
  auto sweeping = sweep();
  unwrap(co_await sweeping);
}

task<saved_buffer> grain_state::save_bytes(std::string name, shared_bytes content,
                                           const saved_buffer* earlier) {
  auto plan = plan_parts(std::move(name), dtype::u8, content.size());
  for (std::size_t index = 0; lacks_parts(plan, index); ++index) {
    auto writing = files_.write(name_, epoch_,
                                content.slice(index * plan.part_bytes, size_of_part(plan, index)),
                                earlier_part(earlier, index));
    auto part = unwrap(co_await writing);
    plan.parts.push_back(std::move(part));
  }
  co_return plan;
}

task<saved_buffer> grain_state::save_buffer(const captured_buffer& captured, bool is_requested) {
  const saved_buffer* earlier = nullptr;
  if (stored_) {
    const auto found = stored_->buffers.find(captured.name);
    earlier = found != stored_->buffers.end() ? &found->second.plan : nullptr;
  }
  auto plan = plan_parts(captured.name, captured.type, captured.size_bytes);
  const auto& memory = *captured.source;
  const auto commands = memory.device().queue();
  std::deque<future<std::string>> writing;
  for (std::size_t index = 0; lacks_parts(plan, plan.parts.size());) {
    if (lacks_parts(plan, index) && writing.size() < parts_written_at_once) {
      const buffer<std::byte> range(
          memory.slice_bytes(index * plan.part_bytes, size_of_part(plan, index)));
      auto room = unwrap(co_await files_.make_room(range.size()));
      auto data = unwrap(co_await commands.download(range));
      writing.push_back(files_.write(name_, epoch_,
                                     counted(shared_bytes(std::move(data)), std::move(room)),
                                     earlier_part(earlier, index++)));
    } else {
      auto part = unwrap(co_await writing.front());
      plan.parts.push_back(std::move(part));
      writing.pop_front();
      // A method that saves in a loop would keep a drain going for ever.
      files_.saved_parts += is_requested ? 0 : 1;
    }
  }
  co_return plan;
}

std::string grain_state::earlier_part(const saved_buffer* earlier, std::size_t index) const {
  return earlier != nullptr && stored_->folder == files_.cluster() && index < earlier->parts.size()
             ? earlier->parts[index]
             : "";
}

task<void> grain_state::erase() {
  unwrap(co_await commit(no_record, false, stored_ != nullptr));
  digest_ = {};
  history_.on_saved(history_.current(), true);
  unwrap(co_await replace_parts(nullptr));
}

task<void> grain_state::commit(const std::optional<std::string>& record, bool releases,
                               bool changes_files) {
  const auto deadline = net::running_time() + commit_patience;
  for (bool is_committed = false; !is_committed;) {
    auto tried = co_await try_commit(record, releases, changes_files);
    if (!tried && tried.error().code == errc::unavailable && net::running_time() < deadline) {
      unwrap(co_await gpubridge::sleep(commit_retry_interval));
    } else {
      is_committed = unwrap(std::move(tried));
    }
  }
}

task<bool> grain_state::try_commit(const std::optional<std::string>& record, bool releases,
                                   bool changes_files) {
  if (changes_files) {
    unwrap(co_await files_.renew_mark());
  }
  const client::promise<net::grain_listing> answer;
  const net::reminder_move reminder{first_reminder_,
                                    record ? first_reminder_in(*record) : net::no_reminder};
  store_.write_state(name_, epoch_, version_, record, reminder, releases, answer);
  const auto written = co_await answer.get_future(store_patience);
  if (!written) {
    is_in_doubt_ |= written.error().work == outcome::unknown;
    co_return fail(written.error());
  }
  if (written->applied) {
    version_ = record ? written->state.version : 0;
    changed_at_ = record ? changed_at_ : written->state.version;
    first_reminder_ = reminder.to;
    is_in_doubt_ = false;
    is_released_ = releases;
    co_return true;
  }
  const auto& last_record = releases ? record : no_record;
  co_return co_await look_into_refusal(last_record);
}

task<bool> grain_state::look_into_refusal(const std::optional<std::string>& last_record) {
  const auto found = unwrap(co_await read_listing());
  if (is_in_doubt_ && found.epoch != epoch_ && found.state.content == last_record) {
    is_in_doubt_ = false;
    is_released_ = true; // By an attempt that got no answer.
    co_return true;
  }
  check_epoch(found);
  if (!std::exchange(is_in_doubt_, false)) {
    is_superseded_ = true;
    co_return fail(errc::superseded,
                   "something other than this activation has changed the saved state");
  }
  version_ = found.state.version;
  first_reminder_ = first_reminder_in(found.state.content);
  digest_ = {};
  co_return false;
}

} // namespace gpubridge::actors
