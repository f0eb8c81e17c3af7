#pragma once

// Links that behave as those over TCP do. Messages are encoded, arrive in order and after a delay,
// and wait out a cut in the network. Heartbeats are not sent: an end closes once it could have had
// none for its limit of silence.

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "cluster/transport/link.hpp"
#include "node/simulation/process.hpp"

namespace gpubridge::testing {

/// A node or a client, as the network knows it.
struct host {
  enum class fate : std::uint8_t { alive, ended, vanished };

  /// Of its machine, and so the same for each run of a node.
  std::string address;
  std::shared_ptr<process> owner;
  std::chrono::milliseconds silence_limit{};
  std::uint64_t max_message_bytes = 0;
  bool is_client = false;

  /// Empty while a node starts.
  std::function<void(std::shared_ptr<net::link>)> accept{};
  fate state = fate::alive;
};

class network {
public:
  /// The address is this node's until it is removed. Whoever has a link to an earlier run that
  /// vanished now learns that it is gone.
  void bind(const std::shared_ptr<host>& node);
  /// It makes links that are not yet started. Once `from` is removed, it may outlive the network.
  std::function<std::shared_ptr<net::link>(const std::string&)>
  dialer_for(std::shared_ptr<host> from);
  /// Its links close. Their other ends hear of it unless it has `vanished`.
  void remove(host& gone, host::fate how);

  void cut(const std::string& one, const std::string& other);
  void heal();
  /// After a cut, a pause or a change to a host, has each link see what that means for it.
  void review();

  std::uint64_t fingerprint() const { return fingerprint_; }

private:
  class link_end;

  bool is_cut(const std::string& one, const std::string& other) const;
  std::shared_ptr<link_end> make_end(std::shared_ptr<host> own, std::string peer_address);
  void note_arrival(process::time_point when, std::span<const std::byte> frame);

  /// The latest run at each address.
  std::map<std::string, std::shared_ptr<host>> nodes_;
  std::set<std::pair<std::string, std::string>> cuts_;
  /// The ends that are open, in the order of their making.
  std::map<std::uint64_t, std::shared_ptr<link_end>> ends_;
  std::uint64_t last_end_ = 0;
  std::uint64_t fingerprint_ = 0;
};

} // namespace gpubridge::testing
