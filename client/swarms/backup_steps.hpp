#pragma once

// A swarm's grains are copied one by one, and must still be of one cut. All of this blocks, and
// throws `bad_result`.

#include <map>

#include <gpubridge/cluster.hpp>

namespace gpubridge::client {

/// While it lasts, the partitions of each swarm keep the cut that was its last at the start.
class swarm_holds {
public:
  swarm_holds(cluster client, std::chrono::milliseconds patience);
  swarm_holds(const swarm_holds&) = delete;
  swarm_holds& operator=(const swarm_holds&) = delete;
  ~swarm_holds();

  /// The records of the coordinators as of those cuts, by their grains' names.
  std::map<std::string, std::string> release();

private:
  cluster client_;
  std::uint64_t token_;
  /// By the swarm's name.
  std::map<std::string, std::string> records_;
};

/// Finds nodes for these swarms. If it `replaces` them, it removes those that the cluster has,
/// which would otherwise go on with some of the restored partitions.
void prepare_to_restore(const cluster& client, const std::vector<std::string>& names,
                        bool replaces);

} // namespace gpubridge::client
