// How a `pipeline` runs a list: as graphs where it has them, and otherwise step by step.
//
// Nothing within a graph can be held back or cancelled. So one is launched only if none of its
// steps has to wait, and if its kernels have been timed and together fit the lookahead.

#include <algorithm>

#include "gpu/cuda/module.hpp"
#include "gpu/cuda/pipeline.hpp"

namespace gpubridge::gpu::cuda {

result<pipeline::step> pipeline::add(segment& next, const list_operation& list) {
  if (!list_.graphs) {
    list_.graphs = graphs_.find(list, queue_);
  }
  const list_steps steps = *list.steps;
  for (std::size_t& index = list_.next_step; index < steps.size(); ++index) {
    const operation& due = steps[index]->work;
    if (index >= list_.graph_end &&
        (!has_room(next) || try_graph(next, steps) == step::needs_new_segment)) {
      return step::needs_new_segment;
    }
    result<step> added = step::done;
    if (index >= list_.graph_end) {
      added = take(next, due);
    } else if (const auto* copy = std::get_if<copy_operation>(&due);
               copy != nullptr && copy->from->is_guarded()) {
      owed_check_ = copy->from.get();
      added = add_owed_check(next);
    }
    if (added != step::done) {
      return added;
    }
  }
  end_list(list);
  return step::done;
}

pipeline::step pipeline::try_graph(segment& next, list_steps steps) {
  auto& parts = list_.graphs->parts;
  const auto part = std::ranges::lower_bound(parts, list_.next_step, {}, &graph_part::first);
  // The step itself may have been begun, when the graph could not be used.
  const bool is_begun = owed_check_ != nullptr || ready_buffers_ > 0 || overwritten_ != nullptr;
  if (part == parts.end() || part->first != list_.next_step || is_begun) {
    return step::done;
  }
  if (expected_in_flight_ >= lookahead_time || admitted_ == admitted_launches::none ||
      (next.slot != nullptr && staging_.reserve_in_use())) {
    return step::needs_new_segment;
  }
  steps = steps.subspan(part->first, part->count);
  const auto measured = time_as_graph(steps);
  if (!measured) {
    return step::done;
  }
  if (expected_in_flight_ + *measured > lookahead_time) {
    return step::needs_new_segment;
  }
  if (auto launched = part->built->launch(steps, stream_); !launched) {
    list_.graphs->refuse(std::move(launched.error().message));
    return step::done;
  }
  next.calls += std::min(steps.size(), max_calls_per_segment);
  for (const auto& each : steps) {
    if (const auto* launch = std::get_if<launch_operation>(&each->work)) {
      count_launch(next, next.timed.add(time_of(*launch)));
    }
  }
  list_.graph_end = part->first + part->count;
  list_.steps_in_graphs += part->count;
  return step::done;
}

std::optional<std::chrono::nanoseconds> pipeline::time_as_graph(list_steps steps) {
  std::chrono::nanoseconds total{};
  for (const auto& each : steps) {
    const auto* const launch = std::get_if<launch_operation>(&each->work);
    total += launch != nullptr ? time_of(*launch).measured() : std::chrono::nanoseconds();
    if (total >= lookahead_time ||
        (launch != nullptr && time_of(*launch).expected() >= lookahead_time)) {
      list_.obstacle = "its kernels are not known to be short, and a graph cannot be cancelled";
      return std::nullopt;
    }
    if (uses_uncleared(each->work) || cancels_.holds_up(each->work)) {
      list_.obstacle = "a buffer was being cleared, or was held by cancelled work";
      return std::nullopt;
    }
  }
  return total;
}

void pipeline::end_list(const list_operation& list) {
  const list_progress ended = std::exchange(list_, {});
  if (ended.steps_in_graphs > 0) {
    gpu_.paths().note_use(messages::fast_path::graphs);
  } else if (ended.graphs->is_fallback) {
    gpu_.paths().note_fallback(messages::fast_path::graphs, ended.graphs->reason);
  }
  if (list.report) {
    *list.report = {ended.steps_in_graphs,
                    ended.obstacle.empty() ? ended.graphs->reason : std::string(ended.obstacle)};
  }
}

} // namespace gpubridge::gpu::cuda
