#pragma once

#include <gpubridge/grain_type.hpp>

namespace gpubridge::actors {

/// The type of messages/shared_data.hpp.
grain_type shared_data_grain();

} // namespace gpubridge::actors
