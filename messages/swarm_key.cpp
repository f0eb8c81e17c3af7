// Stored swarms depend on this mapping.

#include <charconv>

#include <gpubridge/swarm.hpp>

#include "os/sha256.hpp"

namespace gpubridge {

std::uint64_t key_of(std::string_view text) {
  const auto digits = os::sha256_hex(text);
  std::uint64_t key = 0;
  std::from_chars(digits.data(), digits.data() + (2 * sizeof key), key, 16);
  return key;
}

} // namespace gpubridge
