#pragma once

// How a command list reaches the back end whole.
//
// Its launches, copies and fills form runs, between its calls and exchanges. A run's steps are
// checked and turned into operations once. Only those that vary go through that at each replay: the
// steps with slots, and those that reach buffers through a program's variables.

#include <optional>
#include <vector>

#include "actors/device/resources.hpp"

namespace gpubridge::actors {

std::vector<list_run> find_runs(const list_record& list);

/// Null unless one starts at that step.
list_run* run_at(list_record& list, std::size_t index);

/// Nothing if one of its steps has to wait or is flawed, or if none has anything to do. The caller
/// then takes them one by one, and so meets that in its place.
std::optional<gpu::list_operation> prepare_run(const list_record& list, list_run& run,
                                               const bytes& scalars, resource_table& resources,
                                               const device_context& device);

} // namespace gpubridge::actors
