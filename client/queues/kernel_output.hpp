#pragma once

#include <string>

namespace gpubridge::client {

/// Puts what a kernel printed on the standard output, ahead of what the application prints later.
/// If that blocks, only the text waits. From any thread.
void print_kernel_output(std::string text);

} // namespace gpubridge::client
