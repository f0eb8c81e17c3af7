#pragma once

#include <cstdint>

#include <gpubridge/bytes.hpp>

#include "messages/exchange.hpp"

namespace gpubridge::actors {

/// The arithmetic of a reducing exchange. It runs on the host, for the pieces that pass it anyway,
/// and so needs no compiler.
///
/// `messages::can_combine` holds for its type and operation, and `messages::widening_of` tells how
/// long a partial result is.
struct combination {
  dtype type = dtype::u8;
  messages::combiner op = messages::combiner::sum;
  std::uint32_t members = 1;

  /// One member's elements as a partial result.
  shared_bytes begin(const shared_bytes& elements) const;
  /// The two are equally long.
  shared_bytes combine(const shared_bytes& left, const shared_bytes& right) const;
  shared_bytes conclude(const shared_bytes& partial) const;
};

} // namespace gpubridge::actors
