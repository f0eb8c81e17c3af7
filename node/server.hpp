#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include <gpubridge/node.hpp>

#include "cluster/store/etcd_store.hpp"

namespace gpubridge::net {
class link;
}

namespace gpubridge::node {

class platform;

/// What a node that does not listen goes by.
inline constexpr const char* embedded_address = "embedded";
/// Within the 30 s that process managers commonly allow between SIGTERM and SIGKILL.
inline constexpr std::chrono::seconds default_drain_time{20};

struct server_options {
  /// A device named here that is missing or unusable fails the start.
  embedded_options resources;
  /// HOST:PORT; empty for a node that only its own process reaches.
  std::string listen;
  /// If the port of `listen` is taken, the following ones are tried up to this one.
  std::uint16_t last_port = 0;
  /// HOST or HOST:PORT, where others reach it if that is not `listen`.
  std::string advertise;
  /// The certificates for mutual TLS; empty for none.
  std::filesystem::path tls_dir;
  /// Allows listening on an address other than loopback without them.
  bool insecure = false;
  /// Moves bulk data over UCX, with each client that has it too.
  bool offers_ucx = false;
  /// Any node of the cluster to join. With neither this nor `etcd`, it is the first node, which
  /// holds the cluster store.
  std::string join;
  net::etcd_settings etcd;
  /// How long to keep trying either.
  std::chrono::milliseconds join_time{};
  /// A first node without grains keeps its store as if it had some, for nodes that join with
  /// theirs.
  bool expects_grains = false;
  /// How long a drain may go without progress.
  std::chrono::milliseconds drain_time = default_drain_time;
  /// The files that clients in other processes may have it read; empty for none.
  std::filesystem::path read_dir;
  /// The folder in which they may have it write arrays, and read them again; empty for none.
  std::filesystem::path write_dir;
  /// How long a peer may stay silent before it counts as lost.
  std::chrono::milliseconds node_timeout = client_options{}.node_timeout;
  /// Called on some thread of the node when a device can do no more work in this process.
  std::function<void(const error&)> on_device_lost;
  /// Likewise when a cancelled kernel outlasts `node_limits::cancel_time`. The device serves until
  /// `give_up` is called, which loses it. Without this, that happens once its idle grains are
  /// saved.
  std::function<void(std::function<void()> give_up)> on_device_overdue;
  /// For a node with one CUDA GPU: the card to open, whatever number the driver now gives it.
  std::string gpu_uuid;
  /// As in `node_info`. A node that is starting says so until `report_started`.
  std::string parent;
  bool is_starting = false;
};

/// One node in this process: its devices, grains, compiler pool and membership, wired together.
/// Destroying it saves its grains, leaves the cluster, fails the other work in flight and ends its
/// threads and workers.
class server {
public:
  /// Returns once the node serves and has joined.
  static result<std::unique_ptr<server>> start(const server_options& options);
  static result<std::unique_ptr<server>> start(const server_options& options,
                                               std::unique_ptr<platform> machine);

  server(const server&) = delete;
  server& operator=(const server&) = delete;
  virtual ~server() = default;

  /// HOST:PORT, as the other nodes and the clients are given it.
  virtual const std::string& address() const = 0;
  /// Where it listens, with the port that was bound.
  virtual std::string bound_address() const = 0;

  /// Replaces what `node_info::problems` says of devices that other processes should serve.
  virtual void report_problems(std::vector<std::string> problems) = 0;
  virtual void report_started() = 0;

  /// A client's end of a new link within this process, not yet started.
  virtual std::shared_ptr<net::link> connect_locally() = 0;

  /// A client of the cluster that reaches this node in process, and does not outlive it.
  virtual cluster open_client() = 0;

  /// Refuses new work, and saves the grains and hands them over, for as long as that makes
  /// progress. Other work gets `drain_time`. The first node then stays while others that drain need
  /// it. It calls `on_progress` on this thread whenever the `drain_time` starts anew, and fails if
  /// a grain could not be saved.
  virtual result<void> drain(const std::function<void()>& on_progress) = 0;

  /// For a node that does not listen: saves the grains, logs a failure, and removes the files of a
  /// store in memory. Any threads may call it, and all return when the first has finished.
  virtual void stop_grains() = 0;

  /// For a simulated node that has been killed: its grains end with no hook and no save, even
  /// during `drain`.
  virtual void abandon() = 0;

protected:
  server() = default;
};

} // namespace gpubridge::node
