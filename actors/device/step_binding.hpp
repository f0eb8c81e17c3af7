#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "actors/device/resources.hpp"

namespace gpubridge::actors {

using memories = std::vector<std::shared_ptr<gpu::memory>>;

/// The step itself, a loop's vote, or else null.
const messages::exchange_step* exchange_in(const messages::queue_step& step);

bound_step bind_step(messages::queue_step step, const resource_table& resources);

/// The step at `index` of a list, with a replay's scalars in its slots.
result<bound_step> instantiate(const list_record& list, std::size_t index, const bytes& scalars,
                               bool is_in_loop);

/// Those of `bound.buffers`, once they all exist and the step's ranges are found to fit them.
eventually<memories> resolve_buffers(const bound_step& bound, resource_table& resources);

/// Checks a step that stands for one operation of the device, and turns it into that, or
/// into none where it has nothing to do. It can be asked again until it gives an operation. A read
/// with no destination gets memory of its own.
eventually<std::optional<gpu::operation>> prepare(bound_step& bound, resource_table& resources,
                                                  const device_context& device);

} // namespace gpubridge::actors
