#pragma once

// What a remote device is measured against. Each peer's server is this program, run again.

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "os/child_process.hpp"

namespace gpubridge::bench {

/// This program with one argument, which serves on a loopback port until it is destroyed.
class peer_process {
public:
  explicit peer_process(const std::string& role);

  std::uint16_t port() const { return port_; }

private:
  os::pipe_ends lifeline_;
  os::pipe_ends output_;
  os::child_process process_;
  std::uint16_t port_ = 0;
};

/// In the server: tells the parent its port. The process ends when its parent does.
void announce_port(std::uint16_t port);

inline constexpr std::size_t transfer_bytes = std::size_t{64} << 20U;

/// Blocking sockets, with no framing.
class raw_tcp {
public:
  static constexpr const char* role = "--serve-tcp";
  static void serve();

  raw_tcp();
  void round_trip() const;
  /// The mean seconds of round trips whose two ends share a core, so that none has to be woken.
  static double round_trip_on_one_core();
  /// Between a buffer of `transfer_bytes` on each side.
  void upload(std::span<const std::byte> data) const;
  void download(std::span<std::byte> data) const;

private:
  peer_process server_{role};
  os::unique_fd socket_;
};

/// An actor that echoes an integer, with the work-sharing scheduler and no middleman workers.
class plain_caf {
public:
  static constexpr const char* role = "--serve-caf";
  static void serve();

  plain_caf();
  ~plain_caf();
  void round_trip() const;
  /// With 128 in flight.
  void pipeline(int requests) const;

private:
  struct client;

  peer_process server_{role};
  std::unique_ptr<client> client_;
};

/// An empty OpenCL kernel on PoCL's remote driver.
class pocl_remote {
public:
  /// Null unless GPUBRIDGE_POCL_REMOTE names the folder where it is installed.
  static std::unique_ptr<pocl_remote> start();

  virtual ~pocl_remote() = default;
  virtual void launch_and_wait(int launches) const = 0;
};

} // namespace gpubridge::bench
