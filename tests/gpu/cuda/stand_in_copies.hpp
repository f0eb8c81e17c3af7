#pragma once

// What the stand-in driver counts of the host's memory, and its two settings for that:
//
//   GPUBRIDGE_STAND_IN_HOST_COUNTS=FILE   the counts are kept in this file, for another process
//   GPUBRIDGE_STAND_IN_REGISTERED=stale   copies from registered memory succeed, and bring zeros
//
// Memory that is not portable is pageable for other contexts. It aborts if registered memory has
// been unmapped, or its context released.

#include <cstdint>

namespace gpubridge::test::stand_in {

/// By where the host's end of a copy lies.
struct copied_bytes {
  std::uint64_t pageable = 0;
  /// From cuMemHostAlloc, as the staging slots are.
  std::uint64_t allocated = 0;
  std::uint64_t registered = 0;
};

struct host_counts {
  copied_bytes up;
  copied_bytes down;
  /// At present.
  std::uint64_t registered_bytes = 0;
};

} // namespace gpubridge::test::stand_in

extern "C" void stand_in_host_counts(gpubridge::test::stand_in::host_counts* copy);
