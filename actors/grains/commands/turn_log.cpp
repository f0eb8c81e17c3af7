#include "actors/grains/commands/turn_log.hpp"

#include <algorithm>

#include "messages/exchange.hpp"
#include "messages/function_names.hpp"

namespace gpubridge::actors {

namespace {

/// Each use of a buffer searches them.
constexpr std::size_t max_buffers = 256;
constexpr messages::resource_id any_buffer_id = 0;

} // namespace

void turn_log::clear() {
  const std::scoped_lock lock(mutex_);
  uses_.clear();
  any_ = {};
  missing_.clear();
  missing_sources_.clear();
  refused_at_ = resumed_at_ = never;
}

turn_log::place turn_log::current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

void turn_log::add_use(messages::resource_id buffer, place at, bool writes) {
  auto* entry = &any_;
  if (const auto known = std::ranges::find(uses_, buffer, &use::buffer); known != uses_.end()) {
    entry = &*known;
  } else if (buffer != any_buffer_id && uses_.size() < max_buffers) {
    entry = &uses_.emplace_back(use{buffer});
  }
  entry->first = std::min(entry->first, at);
  if (writes) {
    entry->first_write = std::min(entry->first_write, at);
    entry->last_write = std::max(entry->last_write, at);
  }
}

void turn_log::add(const messages::queue_step& step) {
  const std::scoped_lock lock(mutex_);
  const auto at = current_++;
  if (const auto* write = std::get_if<messages::write_step>(&step)) {
    add_use(write->to.buffer, at, true);
  } else if (const auto* fill = std::get_if<messages::fill_step>(&step)) {
    add_use(fill->to.buffer, at, true);
  } else if (const auto* assign = std::get_if<messages::assign_step>(&step)) {
    add_use(assign->to.buffer, at, true);
  } else if (const auto* read = std::get_if<messages::read_step>(&step)) {
    add_use(read->from.buffer, at, false);
  } else if (const auto* copy = std::get_if<messages::copy_step>(&step)) {
    add_use(copy->from.buffer, at, false);
    add_use(copy->to.buffer, at, true);
    if (const auto source = missing_.find(copy->from.buffer); source != missing_.end()) {
      missing_sources_.emplace(copy->to.buffer, source->second);
    }
  } else if (const auto* exchange = std::get_if<messages::exchange_step>(&step)) {
    const auto& part = *exchange->part;
    for (std::size_t index = 0; index < part.ranges.size(); ++index) {
      add_use(part.ranges[index].buffer, at,
              part.legs.empty() ? index == 1 : !part.legs[index].is_outgoing);
    }
  } else if (const auto* call = std::get_if<messages::call_step>(&step)) {
    for (std::size_t position = 0; position < call->arguments.size(); ++position) {
      if (const auto buffer = call->arguments[position].range.buffer; buffer != 0) {
        add_use(buffer, at, messages::may_write(call->function, position));
      }
    }
  } else if (std::holds_alternative<messages::replay_step>(step) ||
             std::holds_alternative<messages::repeat_step>(step) ||
             std::holds_alternative<messages::native_step>(step)) {
    add_use(any_buffer_id, at, true);
  }
}

void turn_log::add_refused() {
  const std::scoped_lock lock(mutex_);
  refused_at_ = std::min(refused_at_, current_++);
}

void turn_log::add_launch(place at, const messages::launch_step& step, const kernel_facts* kernel) {
  const std::scoped_lock lock(mutex_);
  for (std::size_t position = 0; position < step.arguments.size(); ++position) {
    const auto& given = step.arguments[position];
    if (given.range.buffer != 0) {
      add_use(given.range.buffer, at, kernel == nullptr || !kernel->only_reads(position));
    }
    if (given.form == messages::argument_form::has_pointers) {
      add_use(any_buffer_id, at, true);
    }
  }
}

void turn_log::note_refusal(place at) {
  const std::scoped_lock lock(mutex_);
  refused_at_ = std::min(refused_at_, at);
}

void turn_log::note_failed_allocation(messages::resource_id buffer) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = std::ranges::find(uses_, buffer, &use::buffer); known != uses_.end()) {
    refused_at_ = std::min(refused_at_, known->first);
  }
}

void turn_log::note_new_queue() {
  const std::scoped_lock lock(mutex_);
  resumed_at_ = std::min(resumed_at_, current_);
}

bool turn_log::has_written(messages::resource_id buffer) const {
  const std::scoped_lock lock(mutex_);
  const auto has_run = [this](const use& each) {
    return each.first_write < refused_at_ || each.last_write >= resumed_at_;
  };
  const auto known = std::ranges::find(uses_, buffer, &use::buffer);
  return has_run(any_) || (known != uses_.end() && has_run(*known));
}

void turn_log::note_missing(messages::resource_id buffer, const std::string& name) {
  const std::scoped_lock lock(mutex_);
  missing_.emplace(buffer, name);
}

std::optional<std::string> turn_log::missing_source_of(messages::resource_id buffer) const {
  const std::scoped_lock lock(mutex_);
  const auto found = missing_sources_.find(buffer);
  return found != missing_sources_.end() ? std::optional(found->second) : std::nullopt;
}

} // namespace gpubridge::actors
