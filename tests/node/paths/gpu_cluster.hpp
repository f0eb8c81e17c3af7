#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include <gpubridge/cluster.hpp>
#include <gpubridge/collective.hpp>

#include "messages/observation.hpp"
#include "tests/support/processes.hpp"

namespace gpubridge::test {

/// Each member has an input and a result of one size.
using collective = std::function<void(const group_recorder&, const std::vector<any_buffer>& inputs,
                                      const std::vector<any_buffer>& results)>;

struct collective_case {
  std::string name;
  collective record;
};

/// Every kind, in place and not, with unequal parts where those are allowed.
std::vector<collective_case> all_collectives(reduce_op op);
collective all_reduce_in_place(reduce_op op);

/// Each member's input and then its result, after a run on random bits.
std::vector<bytes> outcome_of(const std::vector<queue>& queues, dtype type, std::size_t count,
                              const collective& record);

messages::device_statistics statistics_of(const cluster& client, const device& gpu);
messages::path_report report_of(const cluster& client, const device& gpu, messages::fast_path path);

/// Nodes with a GPU in a process each.
struct gpu_cluster {
  ~gpu_cluster();

  void add_gpu(const std::string& name = "cuda:0", const words& environment = {},
               const words& flags = {});

  std::vector<queue> gpu_queues() const;
  /// Whether the GPUs give the bits that as many queues of one GPU give, which go through the host.
  bool agrees_with_host(dtype type, std::size_t count, const collective& record) const;
  messages::path_report report(std::size_t gpu, messages::fast_path path) const {
    return report_of(client, gpus.at(gpu), path);
  }
  pid_t process_of(std::size_t gpu) const;
  /// What the command prints.
  std::string output_of(const std::string& command) const;

  std::list<running_program> nodes;
  std::string address;
  /// It fails all work until the first node is there.
  cluster client = connect("");
  std::vector<device> gpus;
};

} // namespace gpubridge::test
