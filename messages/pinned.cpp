#include <gpubridge/pinned.hpp>

#include <cstdint>

#include <fmt/core.h>

#include "os/host_range.hpp"

namespace gpubridge::detail {

result<std::shared_ptr<void>> allocate_pinned(std::size_t count, std::size_t element_bytes) {
  if (count == 0) {
    return nullptr;
  }
  if (count > PTRDIFF_MAX / element_bytes) {
    return fail(errc::out_of_memory,
                fmt::format("cannot allocate {} elements of {} bytes in host memory", count,
                            element_bytes));
  }
  return os::host_range::allocate(count * element_bytes).map([](const auto& use) {
    return std::shared_ptr<void>(use, use->pages().data());
  });
}

void check_pinned_slice(std::size_t offset, std::size_t count, std::size_t size) {
  if (offset > size || count > size - offset) {
    throw bad_result(
        {errc::out_of_range,
         fmt::format("{} elements from {} lie outside a pinned array of {}", count, offset, size)});
  }
}

} // namespace gpubridge::detail
