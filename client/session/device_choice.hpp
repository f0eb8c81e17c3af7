#pragma once

#include <set>
#include <vector>

#include <gpubridge/cluster.hpp>

namespace gpubridge::client {

/// How often one piece of work moves to another device before it fails.
inline constexpr unsigned max_moves = 8;

/// The devices that share a job: the GPUs that match, or the CPUs where there is none. Its handles
/// hold no anchor. Not thread-safe.
class device_choice {
public:
  device_choice(const cluster& owner, device_filter filter);

  /// Never empty: with no device, there is one whose work fails and says why.
  std::vector<device> current() const;

  /// Leaves it out for as long as there are others, as the member list may have it for a while yet.
  void mark_lost(const device& lost, const error& cause);

  static bool is_same(const device& one, const device& other);

private:
  using identity = std::pair<std::uint64_t, std::uint32_t>;

  static identity identity_of(const device& each);

  cluster owner_;
  device_filter filter_;
  std::set<identity> lost_;
};

} // namespace gpubridge::client
