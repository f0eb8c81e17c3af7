#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "actors/device/resources.hpp"

namespace gpubridge::actors {

bound_step bind_step(messages::queue_step step, const resource_table& resources);

/// The step at `index` of a list, with a replay's scalars in its slots.
result<bound_step> instantiate(const list_record& list, std::size_t index, const bytes& scalars);

/// Checks a step that is neither a mark nor a replay, and turns it into the device's operation, or
/// into none where it has nothing to do. It can be asked again until it gives an operation. A read
/// with no destination gets memory of its own.
eventually<std::optional<gpu::operation>> prepare(bound_step& bound, resource_table& resources,
                                                  const device_info& device);

} // namespace gpubridge::actors
