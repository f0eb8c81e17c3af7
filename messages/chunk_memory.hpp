#pragma once

#include <cstddef>
#include <memory>

namespace gpubridge::messages {

/// Uninitialised memory for data in transit. Blocks of about a chunk's size are recycled: malloc
/// would hand them back to the kernel, and faulting them in again costs more than the copy. The
/// first 64 of them lie in an `os::host_range`, so a GPU copies from and to them by itself.
std::shared_ptr<std::byte[]> allocate_chunk(std::size_t size_bytes);

} // namespace gpubridge::messages
