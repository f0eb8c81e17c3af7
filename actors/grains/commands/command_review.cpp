#include "actors/grains/commands/command_review.hpp"

#include <algorithm>

#include "actors/device/function_table.hpp"
#include "actors/device/launch_check.hpp"
#include "client/hosting/hosting.hpp"

namespace gpubridge::actors {

namespace {

namespace hosting = client::hosting;
using messages::buffer_range;

/// Beyond this, waiting for the queue costs less than keeping track.
constexpr std::size_t max_pending = 1024;
constexpr std::size_t max_pattern_bytes = 4096;

bool is_bad_slice(const buffer_range& range) {
  return range.offset == UINT64_MAX;
}

bool is_bad_copy(const messages::copy_step& copy) {
  const auto [low, high] = std::minmax(copy.from.offset, copy.to.offset);
  return is_bad_slice(copy.from) || is_bad_slice(copy.to) ||
         copy.from.size_bytes > copy.to.size_bytes ||
         (copy.from.buffer == copy.to.buffer && high - low < copy.from.size_bytes);
}

bool is_bad_fill(const messages::fill_step& fill) {
  const auto width = fill.pattern.size();
  return is_bad_slice(fill.to) || width == 0 || width > max_pattern_bytes ||
         fill.to.size_bytes % width != 0;
}

bool is_bad_call(const messages::call_step& call, const function_table& functions) {
  return std::ranges::any_of(call.arguments, is_bad_slice, &messages::launch_argument::range) ||
         functions.would_refuse(call);
}

/// Without `kernel`, it may be written.
void note_use(client::buffer_use& buffer, const kernel_facts* kernel, std::size_t position) {
  if (kernel != nullptr && kernel->only_reads(position)) {
    buffer.note_read();
  } else {
    buffer.lend();
  }
}

} // namespace

void command_review::raise_alarm() {
  const std::scoped_lock lock(mutex_);
  has_alarm_ = is_pending_ = true;
}

void command_review::on_refusal() {
  log_.add_refused();
  raise_alarm();
}

void command_review::on_allocate(const any_buffer& made) {
  std::unique_lock lock(mutex_);
  is_pending_ = true;
  has_alarm_ |= allocations_.size() >= max_pending;
  if (has_alarm_) {
    return;
  }
  lock.unlock();
  // The device tells of a failure, if a command comes to use the buffer.
  auto is_made = hosting::is_allocated(made);
  lock.lock();
  allocations_.emplace_back(hosting::range_of(made).buffer, std::move(is_made));
}

void command_review::on_launch(const any_kernel& code, const messages::launch_step& step,
                               std::span<const argument> arguments) {
  const auto kernel = home_device_.facts->find(step.kernel);
  const auto place = log_.current();
  if (kernel && would_refuse(*kernel, step)) {
    log_.note_refusal(place);
    raise_alarm();
  }
  if (const std::scoped_lock lock(mutex_); !kernel) {
    is_pending_ = true;
    if (step.kernel != 0 && early_launches_.size() < max_pending) {
      auto& early = early_launches_.emplace_back(early_launch{code, step, place});
      for (const auto& given : arguments) {
        early.buffers.emplace_back(hosting::use_of(given));
      }
      return;
    }
    has_alarm_ = true;
  }
  log_.add_launch(place, step, kernel.get());
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    if (const auto memory = hosting::use_of(arguments[position])) {
      note_use(*memory, kernel.get(), position);
    }
  }
}

void command_review::on_step(const messages::queue_step& step) {
  const auto* const replay = std::get_if<messages::replay_step>(&step);
  const auto* const copy = std::get_if<messages::copy_step>(&step);
  const auto* const fill = std::get_if<messages::fill_step>(&step);
  const auto* const call = std::get_if<messages::call_step>(&step);
  if (replay != nullptr || std::holds_alternative<messages::launch_step>(step) ||
      std::holds_alternative<messages::native_step>(step) ||
      std::holds_alternative<messages::repeat_step>(step)) {
    ++launches_;
  }
  if ((copy != nullptr && is_bad_copy(*copy)) || (fill != nullptr && is_bad_fill(*fill)) ||
      (call != nullptr && is_bad_call(*call, *home_device_.functions))) {
    log_.note_refusal(log_.current());
    raise_alarm();
  }
  log_.add(step);
  if (call != nullptr) {
    raise_alarm(); // A function may also fail once it runs, as for the lack of its library.
  }
  if (replay != nullptr) {
    // Only the device has a list's commands, so its first replay is waited for.
    const std::scoped_lock lock(mutex_);
    if (!home_device_.has_replayed(replay->list)) {
      untried_lists_.push_back(replay->list);
      has_alarm_ = is_pending_ = true;
    }
  }
}

bool command_review::would_refuse(const kernel_facts& kernel,
                                  const messages::launch_step& step) const {
  return std::ranges::any_of(step.arguments, is_bad_slice, &messages::launch_argument::range) ||
         !check_arguments(kernel.info, step) ||
         !plan_geometry(kernel.info, home_device_.handle.info(), step.shape);
}

task<bool> command_review::finish() {
  std::unique_lock lock(mutex_);
  auto allocations = std::exchange(allocations_, {});
  const auto launches = std::exchange(early_launches_, {});
  bool has_alarm = std::exchange(has_alarm_, false);
  is_pending_ = false;
  lock.unlock();
  std::vector<messages::resource_id> unmade;
  for (auto& allocation : allocations) {
    if (const auto is_made = co_await allocation.second; !is_made.value_or(false)) {
      unmade.push_back(allocation.first);
    }
  }
  messages::resource_id last_id = 0;
  kernel_fact_table::facts kernel;
  for (const auto& launch : launches) {
    if (std::exchange(last_id, launch.step.kernel) != launch.step.kernel) {
      kernel = home_device_.facts->find(last_id);
      if (!kernel) {
        auto learning = home_device_.facts->learn(launch.code, last_id, home_device_.handle);
        const auto learnt = co_await learning;
        kernel = learnt.value_or(nullptr);
      }
    }
    log_.add_launch(launch.place, launch.step, kernel.get());
    if (!kernel || would_refuse(*kernel, launch.step)) {
      log_.note_refusal(launch.place);
      has_alarm = true;
    }
    for (std::size_t position = 0; position < launch.buffers.size(); ++position) {
      if (const auto memory = launch.buffers[position].lock()) {
        note_use(*memory, kernel.get(), position);
      }
    }
  }
  for (const auto buffer : unmade) {
    log_.note_failed_allocation(buffer);
  }
  co_return has_alarm || !unmade.empty();
}

void command_review::on_passed() {
  const std::scoped_lock lock(mutex_);
  for (const auto list : std::exchange(untried_lists_, {})) {
    home_device_.note_replayed(list);
  }
}

void command_review::on_failed() {
  log_.note_new_queue();
  const std::scoped_lock lock(mutex_);
  untried_lists_.clear();
}

} // namespace gpubridge::actors
