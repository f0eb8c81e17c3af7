#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "gpu/cuda/kernel_launcher.hpp"
#include "gpu/cuda/module_loader.hpp"

namespace gpubridge::gpu::cuda {

using list_steps = std::span<const std::shared_ptr<const list_step>>;

/// Why a step cannot be a node of a graph; empty if it can.
std::string_view obstacle_to_graph(const list_step& step);

/// Steps of a list as a chain of nodes, and one instance of that. It keeps their code loaded, but
/// not their buffers. One thread uses it at a time, and any may destroy it.
class graph : public resource {
public:
  /// `charge` is kept until the driver has been told to destroy it.
  graph(context& gpu, module_loader& loader, std::shared_ptr<void> charge)
      : gpu_(gpu), loader_(loader), launcher_(gpu), charge_(std::move(charge)) {}
  ~graph() override;

  /// Called once. It may be slow.
  result<void> build(list_steps steps);

  /// False if code that these steps use has been loaded anew since then.
  bool has_code_of(list_steps steps) const;

  /// Takes the same steps with any values, and updates the nodes whose values have changed. After a
  /// failure none of them runs.
  result<void> launch(list_steps steps, CUstream stream);

private:
  struct varying_node {
    std::size_t step = 0;
    CUgraphNode handle = nullptr;
    /// A launch's arguments or a fill's pattern, as the instance has them.
    bytes values;
    const loaded_code* code = nullptr;
  };

  result<CUgraphNode> add(const operation& work, CUgraphNode previous);
  result<void> update(CUgraphNode node, const operation& work);

  context& gpu_;
  module_loader& loader_;
  kernel_launcher launcher_;
  std::shared_ptr<void> charge_;
  /// Updates name its nodes, so it lasts as long as the instance.
  CUgraph graph_ = nullptr;
  CUgraphExec instance_ = nullptr;
  std::vector<varying_node> varying_;
  std::vector<std::shared_ptr<loaded_code>> code_;
};

/// Runs a small graph twice, with an update in between, and checks what it wrote. It waits for the
/// device.
result<void> prove_graphs(context& gpu, module_loader& loader);

} // namespace gpubridge::gpu::cuda
