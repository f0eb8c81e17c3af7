#pragma once

#include <string>

namespace gpubridge::net {

/// The version of CAF that this was built with, as in "0.17.6".
std::string caf_release();

} // namespace gpubridge::net
