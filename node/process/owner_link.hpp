#pragma once

// How a process that starts a node (its owner) talks to it. The two share a packet socket, which
// is the node's descriptor 3, and a variable in the node's environment says that it is there.
//
//   owner -> node   one `orders`, which replace flags, variables and the config file
//   node -> owner   one `report` when it serves or fails to; another if its GPU is lost or its
//                   drain fails; and while it stops, one whenever it has made progress
//
// The end of the socket tells the node to stop, and tells the owner that the node has died. The
// kernel closes it even after SIGKILL. PR_SET_PDEATHSIG would not do: it fires when the thread
// that started the node ends, not the process.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "node/process/node_settings.hpp"
#include "os/unique_fd.hpp"

namespace gpubridge::node {

enum class role : std::uint8_t {
  parent, ///< As `gpubridge node` from a shell.
  gpu,    ///< Serves the devices of its settings itself.
  probe,  ///< Lists the GPUs and exits.
};

/// Every `count`-th GPU, starting with the `index`-th.
struct gpu_share {
  std::uint32_t index = 0;
  std::uint32_t count = 1;
};

struct orders {
  role part = role::parent;
  node_settings settings{};
  gpu_share share{};
  /// As `server_options` has it; true for a node that a user started.
  bool expects_grains = false;
  /// As `server_options` has them.
  std::string gpu_uuid{};
  std::string parent{};
};

struct report {
  /// Where the node serves.
  std::string address{};
  /// What a probe found, by ordinal; or the one CUDA GPU that a child serves.
  std::vector<std::string> gpu_uuids{};
  /// Empty without --http.
  std::string http_address{};
  /// It says only that the node is stopping, and that its grace starts anew.
  bool is_progress = false;
};

/// Either end of the socket.
class owner_link {
public:
  static constexpr int node_descriptor = 3;
  static constexpr const char* variable = "GPUBRIDGE_OWNER_LINK";

  explicit owner_link(os::unique_fd socket) : socket_(std::move(socket)) {}

  /// The node's end, if this process has an owner. Processes that it starts inherit nothing of it.
  static std::optional<owner_link> inherit();

  int descriptor() const { return socket_.get(); }

  // None of these blocks.

  result<void> send(const orders& message) const;
  result<orders> receive_orders() const;

  /// From any thread. If the owner has gone, the end of the socket stops the node anyway.
  void send(const result<report>& message) const;
  /// Nothing if the node has closed its end.
  std::optional<result<report>> receive_report() const;

  /// Tells the node to stop; its reports can still be read.
  void hang_up() const;

private:
  os::unique_fd socket_;
};

} // namespace gpubridge::node
