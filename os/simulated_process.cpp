#include "os/simulated_process.hpp"

namespace gpubridge::os {

constinit thread_local simulated_process* simulated = nullptr;

} // namespace gpubridge::os
