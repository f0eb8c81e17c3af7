// The arithmetic of an exchange on a GPU. GPUBRIDGE_STORED is the type of the elements, and
// GPUBRIDGE_RULE the `rule`. GPUBRIDGE_MEAN says whether it ends in a division.

#include "arithmetic.hpp"

using namespace gpubridge::actors::arithmetic;
using stored = GPUBRIDGE_STORED;
#if GPUBRIDGE_MEAN
using partial = widened<stored>;
#else
using partial = stored;
#endif

/// A thread takes four elements, a block apart, so that it has as many loads in flight.
template <class From, class To, class Make>
__device__ void generate(const From* __restrict__ from, To* __restrict__ to, std::uint64_t count,
                         Make make) {
  const std::uint64_t first = (std::uint64_t{blockIdx.x} * blockDim.x * 4) + threadIdx.x;
  To made[4];
#pragma unroll
  for (unsigned turn = 0; turn < 4; ++turn) {
    if (const auto index = first + (turn * blockDim.x); index < count) {
      made[turn] = make(from[index], to + index);
    }
  }
#pragma unroll
  for (unsigned turn = 0; turn < 4; ++turn) {
    if (const auto index = first + (turn * blockDim.x); index < count) {
      to[index] = made[turn];
    }
  }
}

extern "C" __global__ void combine_partials(const partial* left, partial* right,
                                            std::uint64_t count, std::uint64_t) {
  generate(left, right, count, [](partial one, const partial* other) {
    return combined<rule::GPUBRIDGE_RULE>(one, *other);
  });
}

#if GPUBRIDGE_MEAN
extern "C" __global__ void begin_mean(const stored* from, partial* to, std::uint64_t count,
                                      std::uint64_t) {
  generate(from, to, count, [](stored each, const partial*) -> partial { return value_of(each); });
}

extern "C" __global__ void conclude_mean(const partial* from, stored* to, std::uint64_t count,
                                         std::uint64_t members) {
  generate(from, to, count, [members](partial total, const stored*) {
    return mean_of<stored>(total, static_cast<std::uint32_t>(members));
  });
}
#endif
