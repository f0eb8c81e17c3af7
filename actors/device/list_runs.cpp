#include "actors/device/list_runs.hpp"

#include <algorithm>

#include "actors/device/step_binding.hpp"
#include "messages/entry_lookup.hpp"

namespace gpubridge::actors {

namespace {

/// A longer list goes in several parts, so that what a queue has in flight stays bounded.
constexpr std::size_t max_run_steps = 256;

bool belongs_in_run(const messages::queue_step& step) {
  return std::holds_alternative<messages::launch_step>(step) ||
         std::holds_alternative<messages::copy_step>(step) ||
         std::holds_alternative<messages::fill_step>(step);
}

/// The step has been prepared.
bool reaches_variables(const bound_step& step) {
  return step.kernel &&
         (messages::first_used_variable(*(*step.kernel->program->built)->code) != nullptr ||
          std::ranges::any_of(step.buffers,
                              [](const auto& each) { return each->program != nullptr; }));
}

/// False unless the step is ready and sound. `work` is left empty if it has nothing to do.
bool try_step(const list_record& list, std::size_t index, const bytes& scalars,
              resource_table& resources, const device_context& device,
              std::optional<gpu::operation>& work) {
  auto bound = instantiate(list, index, scalars, false);
  if (!bound) {
    return false;
  }
  auto prepared = prepare(*bound, resources, device);
  if (!prepared || !*prepared) {
    return false;
  }
  work = std::move(**prepared);
  return true;
}

} // namespace

std::vector<list_run> find_runs(const list_record& list) {
  std::vector<list_run> runs;
  for (std::size_t first = 0; first < list.steps.size();) {
    const std::size_t limit = std::min(first + max_run_steps, list.steps.size());
    std::size_t end = first;
    while (end < limit && belongs_in_run(list.steps[end].first.step)) {
      ++end;
    }
    if (end - first > 1) {
      runs.push_back({first, end});
    }
    first = std::max(end, first + 1);
  }
  return runs;
}

list_run* run_at(list_record& list, std::size_t index) {
  const auto found = std::ranges::lower_bound(list.runs, index, {}, &list_run::first);
  return found != list.runs.end() && found->first == index ? &*found : nullptr;
}

std::optional<gpu::list_operation> prepare_run(const list_record& list, list_run& run,
                                               const bytes& scalars, resource_table& resources,
                                               const device_context& device) {
  std::optional<gpu::operation> work;
  for (; run.next_unprepared < run.end; ++run.next_unprepared) {
    if (!try_step(list, run.next_unprepared, scalars, resources, device, work)) {
      return std::nullopt;
    }
    const auto& [step, slots] = list.steps[run.next_unprepared];
    const bool varies = !slots.empty() || reaches_variables(step);
    if (varies) {
      run.varying.push_back(run.next_unprepared);
    }
    if (work) {
      run.launches += std::holds_alternative<gpu::launch_operation>(*work) ? 1 : 0;
      run.prepared->push_back(
          varies ? nullptr : std::make_shared<gpu::list_step>(gpu::list_step{std::move(*work)}));
    }
  }
  if (run.prepared->empty()) {
    return std::nullopt;
  }
  if (run.varying.empty()) {
    return gpu::list_operation{run.identity, run.prepared};
  }
  auto steps = std::make_shared<decltype(run.prepared)::element_type>(*run.prepared);
  auto place = steps->begin();
  for (const std::size_t index : run.varying) {
    if (!try_step(list, index, scalars, resources, device, work)) {
      return std::nullopt;
    }
    // No scalar decides whether a step has anything to do.
    if (work) {
      place = std::find(place, steps->end(), nullptr);
      *place = std::make_shared<gpu::list_step>(gpu::list_step{std::move(*work), true});
    }
  }
  return gpu::list_operation{run.identity, std::move(steps)};
}

} // namespace gpubridge::actors
