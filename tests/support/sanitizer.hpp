#pragma once

#include "cluster/runtime/seam/thread_sanitizer.hpp"

namespace gpubridge::test {

#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool is_address_sanitized = true;
#elif defined(__has_feature)
inline constexpr bool is_address_sanitized = __has_feature(address_sanitizer);
#else
inline constexpr bool is_address_sanitized = false;
#endif

#ifdef GPUBRIDGE_THREAD_SANITIZER
inline constexpr bool is_thread_sanitized = true;
#else
inline constexpr bool is_thread_sanitized = false;
#endif

/// A sanitizer has memory of its own, so a process's size says nothing. AddressSanitizer finds
/// leaks itself.
inline constexpr bool is_sanitized = is_address_sanitized || is_thread_sanitized;

} // namespace gpubridge::test
