#pragma once

#include "actors/swarms/round_runner.hpp"

namespace gpubridge::actors::swarms {

/// Gives each topic its messages, in their order. A topic that has had them from that `piece` drops
/// them, so this may be done again after any failure.
task<void> publish(cluster client, std::uint64_t piece, std::vector<publication> all);

} // namespace gpubridge::actors::swarms
