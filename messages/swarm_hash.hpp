#pragma once

// For the host and the device alike, so it includes nothing. Stored swarms depend on it.

namespace gpubridge::messages::swarm {

/// Each bit of the result depends on all of `key`.
constexpr unsigned long long scrambled(unsigned long long key) {
  key = (key ^ (key >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  key = (key ^ (key >> 27U)) * 0x94d049bb133111ebULL;
  return key ^ (key >> 31U);
}

/// By the upper half, as a partition's table goes by the lower.
constexpr unsigned partition_of(unsigned long long key, unsigned partitions) {
  return static_cast<unsigned>(((scrambled(key) >> 32U) * partitions) >> 32U);
}

} // namespace gpubridge::messages::swarm
