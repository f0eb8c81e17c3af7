#pragma once

// How nodes with one command line come to form one cluster, through the file of
// cluster/store/rendezvous_file.hpp.
//
// A node binds its port and reads the file. If the first node that it names answers as that very
// run, the node joins it. If there is no record, the node proposes itself, and the one whose
// proposal lands is the first node.
//
// A first node that does not answer may be dead, or only out of this node's reach. So the first
// node keeps touching the file, and while it is away the other members do. A record is replaced
// only when nobody has touched it for a while; or, by the node that now has its address, when only
// those others have, since they wait for the store at that address. No clocks are compared.

#include <filesystem>
#include <memory>
#include <thread>

#include "cluster/store/rendezvous_file.hpp"
#include "node/process/stop_flag.hpp"
#include "node/server.hpp"

namespace gpubridge::node {

/// The default of --join-time with a rendezvous file: schedulers start machines some way apart.
inline constexpr std::chrono::seconds rendezvous_join_time{60};

/// A node that has found its cluster through the file, and keeps the file while it lives.
class rendezvous {
public:
  /// Returns once the node serves, as `server::start` does.
  static result<std::unique_ptr<rendezvous>> start(const std::filesystem::path& given,
                                                   server_options options);

  rendezvous(std::filesystem::path file, net::rendezvous_record first, bool is_first,
             stop_flag ended);
  rendezvous(const rendezvous&) = delete;
  rendezvous& operator=(const rendezvous&) = delete;
  ~rendezvous();

  server& node() const { return *node_; }

private:
  void keep_file();
  bool waits_for_first_node() const;
  result<void> touch_file() const;

  const std::filesystem::path file_;
  const net::rendezvous_record first_;
  const bool is_first_;
  const stop_flag ended_;
  std::unique_ptr<server> node_;
  std::jthread keeper_;
};

} // namespace gpubridge::node
