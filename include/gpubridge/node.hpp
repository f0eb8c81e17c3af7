#pragma once

// The part of the API that needs the library gpubridge::node.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <gpubridge/cluster.hpp>
#include <gpubridge/grain_type.hpp>
#include <gpubridge/limits.hpp>
#include <gpubridge/native_function.hpp>

namespace gpubridge {

/// What runs the collectives of a node's GPUs. NCCL's traffic is outside TLS, and its sums have
/// other last bits.
enum class collectives : std::uint8_t { built_in, nccl };

/// The settings of a node in this process, as docs/nodes.md has them for `gpubridge node`.
struct embedded_options {
  /// Such as "cpu" and "cuda:0"; empty for every GPU and the CPU device.
  std::vector<std::string> devices{};
  /// The disk cache; empty for GPUBRIDGE_CACHE_DIR, or else gpubridge under the XDG cache folder.
  std::filesystem::path cache_dir{};
  /// Compiler processes; 0 for one a core.
  unsigned compilers = 0;
  node_limits limits{};
  /// Made by `host`.
  std::vector<grain_type> grains{};
  /// The cluster store, with the grains' saves; empty for a folder named after the program, under
  /// the XDG state folder. A node without grains needs none.
  std::filesystem::path data_dir{};
  /// The grains' large buffers; empty for a folder within `data_dir`.
  std::filesystem::path state_dir{};
  /// Keeps the saves only while the node runs, in place of `data_dir`.
  bool in_memory = false;
  /// What clients may `call`, beside `gemm`.
  std::vector<native_function> functions{};
  /// Shared libraries with more of those, made with `GPUBRIDGE_PLUGIN`.
  std::vector<std::filesystem::path> plugins{};
  gpubridge::collectives collectives = gpubridge::collectives::built_in;
};

/// A cluster of one node inside this process, which opens no port. A GPU that it loses stays
/// lost until the application restarts. Its grains are saved when its last handle goes, or the
/// program exits. It blocks while the devices open; if the node cannot start, `cluster::ready` and
/// all work give the cause.
cluster embedded(const embedded_options& node = {}, const client_options& options = {});

/// Runs this process as `gpubridge node` does, with the same flags, until SIGINT, SIGTERM or
/// SIGHUP, and returns the exit status. It starts the program again for each GPU, so call it first
/// in `main`.
int node_main(int argc, char** argv, std::vector<grain_type> grains = {},
              std::vector<native_function> functions = {});

} // namespace gpubridge
