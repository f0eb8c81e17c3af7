#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>

#include <gpubridge/node.hpp>

#include "node/process/command_line.hpp"
#include "node/server.hpp"
#include "os/log.hpp"

namespace gpubridge::node {

/// Both ends count; 0 to 0 stands for any free port.
struct port_range {
  std::uint16_t first = 0;
  std::uint16_t last = 0;
};

/// What `gpubridge node` can be told.
struct node_settings {
  std::string listen = "127.0.0.1:7400";
  std::string advertise{};
  std::string join{};
  std::filesystem::path rendezvous{};
  net::etcd_settings etcd{};
  std::filesystem::path tls_dir{};
  bool insecure = false;
  bool offers_ucx = false;
  port_range child_ports{};
  std::chrono::milliseconds node_timeout = client_options{}.node_timeout;
  std::chrono::milliseconds join_time = std::chrono::seconds(5);
  std::chrono::milliseconds drain_time = default_drain_time;
  std::filesystem::path read_dir{};
  std::filesystem::path write_dir{};
  embedded_options resources{};
  /// HOST:PORT; empty for none.
  std::string http{};
  bool insecure_http = false;
  os::log_settings log = os::current_log_settings();
};

void add_node_settings(command_line& line, node_settings& settings);

/// Those that contradict each other.
result<void> check_node_settings(const node_settings& settings);

} // namespace gpubridge::node
