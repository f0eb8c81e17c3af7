#pragma once

// A simulated cluster, for testing an application's grains and kernels. It needs the library
// gpubridge::node, and docs/testing.md is its manual.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/cluster.hpp>
#include <gpubridge/grain_type.hpp>
#include <gpubridge/limits.hpp>
#include <gpubridge/native_function.hpp>

namespace gpubridge::testing {

/// The shape of a simulated cluster.
struct options {
  /// Each has one device. The first holds the cluster store.
  std::size_t nodes = 3;
  /// Decides every delay, order and random number. The variable GPUBRIDGE_SEED replaces it; without
  /// either, one is drawn and printed on stderr.
  std::optional<std::uint64_t> seed{};
  /// Made by `host`.
  std::vector<grain_type> grains{};
  node_limits limits{};
  std::uint64_t device_memory_bytes = std::uint64_t{4} << 30U;
  /// The real files that the nodes may load, as `--read-dir`.
  std::filesystem::path read_dir{};
  /// The real time after which a kernel fails its queue with `errc::timed_out`.
  std::chrono::milliseconds kernel_time = std::chrono::seconds(60);
  /// The virtual time after which a wait of the application's that has no deadline counts as a
  /// hang, which ends the program.
  std::chrono::milliseconds hang_time = std::chrono::hours(24);
  /// The real folder in which the nodes may save arrays, as `--write-dir`.
  std::filesystem::path write_dir{};
  /// What clients may `call` on every node, beside `gemm`.
  std::vector<native_function> functions{};
};

/// Real nodes and clients in this process, on virtual time, links and disks.
///
/// The thread that makes it is simulated until it destroys it: time passes only while that thread
/// waits. Only that thread, and those that `spawn` starts, may use it or its clients. A mistake,
/// such as a node that does not exist, throws `bad_result`.
class cluster {
public:
  /// Returns once all nodes serve.
  explicit cluster(const options& chosen = {});
  cluster(const cluster&) = delete;
  cluster& operator=(const cluster&) = delete;
  /// Waits for the threads of `spawn`, and kills the nodes. If an exception is passing, it prints
  /// the seed, and those threads never run again. Handles that outlive it give errors.
  ~cluster();

  /// A new client, on a machine of its own, that asks `node` first.
  gpubridge::cluster connect(std::size_t node = 0, const client_options& settings = {});

  std::size_t size() const;
  /// As in `device_info::node` and `placement::pinned`.
  std::string address(std::size_t node) const;
  /// The node at an address.
  std::size_t node_at(const std::string& address) const;
  /// False from its end until `restart` succeeds. A node that is paused or cut off is running.
  bool is_running(std::size_t node) const;

  /// Lets this much virtual time pass.
  void advance(std::chrono::nanoseconds span);
  /// The virtual time since the cluster was made.
  std::chrono::nanoseconds now() const;
  /// Runs `body` on a simulated thread, which takes turns with the others. The future has what it
  /// throws.
  future<void> spawn(std::function<void()> body);

  /// As SIGKILL. With `after_writes` it returns at once, and the node dies in place of the write to
  /// its disk that follows that many more.
  void kill(std::size_t node, std::optional<unsigned> after_writes = {});
  /// The same, but its peers hear nothing, and its disk may drop any write that was not synced.
  void power_cut(std::size_t node, std::optional<unsigned> after_writes = {});
  /// As SIGTERM. It waits for the node's end, and fails where the node would exit with status 1.
  /// For one that is down it does nothing.
  result<void> stop(std::size_t node);
  /// Stops the node if it is running, starts it, and waits until it serves.
  result<void> restart(std::size_t node);
  /// The same with other grain types from now on, as for an upgrade.
  result<void> restart(std::size_t node, std::vector<grain_type> grains);

  /// As SIGSTOP, until `resume`.
  void pause(std::size_t node);
  void resume(std::size_t node);

  /// Cuts these nodes off from the other nodes, until `heal`. Clients still reach them.
  void partition(const std::vector<std::size_t>& nodes);
  /// Cuts a client off from these nodes.
  void partition(const gpubridge::cluster& client, const std::vector<std::size_t>& nodes);
  void heal();

  /// Ends a client as if its process were killed.
  void kill(const gpubridge::cluster& client);

  /// As a fault that costs a GPU all its memory. The device is back after `restart`.
  void lose_device(std::size_t node);

  /// The node's writes fail for want of space, until `free_disk`.
  void fill_disk(std::size_t node);
  void free_disk(std::size_t node);

  std::uint64_t seed() const;
  /// A number below `bound` that the seed decides, for the test's own choices.
  std::uint64_t random(std::uint64_t bound);
  /// A hash of every message so far, with its time. Two runs that agree in it did the same.
  std::uint64_t fingerprint() const;

private:
  friend result<void> explore(const options& chosen, unsigned runs,
                              const std::function<bool(cluster&)>& test);

  class state;
  std::unique_ptr<state> state_;
};

/// Runs `test` on `runs` new clusters, whose seeds count up from that of `chosen`. It stops at the
/// first for which `test` throws or gives false, or a thread of `spawn` throws, with an error that
/// names the seed. With GPUBRIDGE_SEED set, it runs that seed alone.
result<void> explore(const options& chosen, unsigned runs,
                     const std::function<bool(cluster&)>& test);

} // namespace gpubridge::testing
