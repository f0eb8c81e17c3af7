#pragma once

namespace gpubridge::bench {

/// A node joins three whose 30,000 grains are called without a pause.
void joining();

} // namespace gpubridge::bench
