#pragma once

#include <memory>
#include <optional>
#include <string>

#include <gpubridge/testing.hpp>

#include "node/simulation/compiler.hpp"
#include "node/simulation/file_system.hpp"
#include "node/simulation/network.hpp"

namespace gpubridge::gpu {
class device;
}

namespace gpubridge::testing {

/// What all the nodes of a simulation share.
struct world {
  const options chosen;
  const std::shared_ptr<scheduler> steps;
  const std::unique_ptr<gpu::device> real_device;
  real_compiler compiler;
  file_system files{};
  network wires{};
};

/// A simulated machine, on which one run of a node follows another. Functions that wait are for the
/// application's threads.
class node_slot {
public:
  enum class death : std::uint8_t { kill, power_cut };

  node_slot(world& shared, std::size_t index);

  static std::string address_of(std::size_t index);

  bool is_running() const;
  /// Waits until it serves.
  result<void> start();
  /// Waits until it has ended.
  result<void> stop();
  void end(death how);
  void end_after_writes(death how, unsigned count);

  void set_paused(bool is_paused);
  void set_disk_full(bool is_full);
  void lose_device();

  /// For its next start.
  std::vector<grain_type> grains;

private:
  class run;

  world& shared_;
  const std::size_t index_;
  bool is_disk_full_ = false;
  /// The latest.
  std::shared_ptr<run> run_;
};

} // namespace gpubridge::testing
