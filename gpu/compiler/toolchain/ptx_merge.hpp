#pragma once

#include <string>
#include <vector>

namespace gpubridge::gpu::compiler {

/// One PTX module with the contents of several, as a linker would join them: private names are
/// kept apart, and of a weak definition one copy stays. Of debug information only the lines stay.
std::string merge_ptx(const std::vector<std::string>& modules);

} // namespace gpubridge::gpu::compiler
