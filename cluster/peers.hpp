#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "cluster/transport/channel.hpp"

namespace gpubridge::net {

/// A node's view of the cluster, itself included, with a direct channel to each member on demand.
/// Safe to use from any thread.
class peers {
public:
  /// Makes a link, not yet started, to a member.
  using dialer = std::function<std::shared_ptr<link>(const node_info&)>;

  peers(node_info self, dialer dial);

  /// As the node started; `members` has its current entry.
  const node_info& self() const { return self_; }

  std::vector<node_info> members() const;
  void set_members(std::vector<node_info> members);

  std::shared_ptr<channel> channel_to(const node_info& member);

  /// Closes the channels, whose pending requests fail.
  void close();

private:
  const node_info self_;
  const dialer dial_;
  mutable std::mutex mutex_;
  std::vector<node_info> members_;
  std::map<std::uint64_t, std::shared_ptr<channel>> channels_;
};

/// A hash that, unlike std::hash, is the same in every build.
std::uint64_t affinity(std::string_view key, std::uint64_t seed);

/// The member that answers for `key`. All who see the same members pick the same one, and a
/// member's coming or going moves only its own keys. `members` is not empty.
const node_info& home_of(std::string_view key, const std::vector<node_info>& members);

} // namespace gpubridge::net
