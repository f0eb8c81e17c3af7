#pragma once

// The two built-in types of messages/swarms.hpp, for one node.

#include <gpubridge/grain_type.hpp>

namespace gpubridge::actors::swarms {

grain_type coordinator_grain();
grain_type partition_grain();

} // namespace gpubridge::actors::swarms
