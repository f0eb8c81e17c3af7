#pragma once

#include <gpubridge/grain_type.hpp>

#include "messages/grains.hpp"

namespace gpubridge::actors {

/// The answer to one of the calls that `method` has run together, with the outcome `whole`. A
/// failure has no origin yet, unless it arose elsewhere.
messages::grain_answer answer_to(detail::invocation call, const detail::grain_method& method,
                                 const result<void>& whole, std::uint64_t limit_bytes);

} // namespace gpubridge::actors
