#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <gpubridge/compiled_code.hpp>
#include <gpubridge/launch.hpp>

namespace gpubridge {

/// A device as its node last described it.
struct device_info {
  /// Its name on its machine: "cpu", "cuda:0".
  std::string name;
  /// As the maker calls it: "NVIDIA H100".
  std::string model;
  /// The address of the node that serves it.
  std::string node;
  compile_target target;
  std::uint64_t memory_bytes = 0;
  /// Multiprocessors of a GPU, threads of the CPU device.
  std::uint32_t compute_units = 0;
  std::uint32_t max_threads_per_block = 0;
  /// Static and dynamic together, a block.
  std::uint32_t max_shared_bytes = 0;
  extent max_block;
  extent max_grid;
  /// It can do no more work until its process restarts, and nothing picks it.
  bool is_lost = false;
  /// A CUDA GPU's, as nvidia-smi prints it.
  std::string uuid{};
  /// The same for the CUDA GPUs of one machine, and empty for other devices.
  std::string machine{};
  /// It is a CUDA GPU, and its node has `collectives::nccl`.
  bool uses_nccl = false;

  /// OpenCL devices take OpenCL C, and all others the rest.
  bool speaks(language written_in) const {
    return target.is_opencl() == (written_in == language::opencl);
  }

  friend bool operator==(const device_info&, const device_info&) = default;
};

/// The answer of `device::memory`.
struct memory_statistics {
  /// What anyone can still allocate.
  std::uint64_t free_bytes = 0;
  /// The part of that which the device's pool keeps for reuse.
  std::uint64_t pooled_bytes = 0;
  /// The buffers that this client made, from their first use until all have let go of them.
  std::uint64_t own_bytes = 0;
  std::uint64_t own_buffers = 0;
  std::uint64_t own_peak_bytes = 0;
  /// The bound on `own_bytes`; 0 for none.
  std::uint64_t quota_bytes = 0;
};

/// A member of the cluster, as `cluster::nodes` found it.
struct node_info {
  /// HOST:PORT, or "embedded" for a node that does not listen.
  std::string address;
  /// Drawn anew each time a node starts.
  std::uint64_t incarnation = 0;
  std::uint32_t process_id = 0;
  /// Its compiler's versions; empty where it has no toolkit.
  std::string compiler;
  std::vector<device_info> devices;
  /// Devices that are present but cannot be used, each with the reason.
  std::vector<std::string> problems;
  /// The names of the grain types that it runs.
  std::vector<std::string> grain_types{};
  /// It has the embedded cluster store.
  bool holds_store = false;
  /// It is about to stop, and nothing picks it.
  bool is_draining = false;
  /// For the process of one GPU, the address of the node that started it; otherwise empty.
  std::string parent{};
  /// It has joined, and is still starting the processes of its GPUs.
  bool is_starting = false;

  friend bool operator==(const node_info&, const node_info&) = default;
};

} // namespace gpubridge
