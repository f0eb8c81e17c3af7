#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace gpubridge::messages {

/// The ways of a GPU that have an ordinary one to fall back on.
enum class fast_path : std::uint8_t { pinned_memory, graphs, peer_copies, cuda_ipc, nccl };
inline constexpr std::array fast_path_names{"pinned_memory", "graphs", "peer_copies", "cuda_ipc",
                                            "nccl"};

/// Its counts are of transfers, replays or exchanges.
struct path_report {
  std::uint64_t uses = 0;
  std::uint64_t fallbacks = 0;
  /// For the latest fallback.
  std::string reason{};
};

using path_reports = std::array<path_report, fast_path_names.size()>;

} // namespace gpubridge::messages
