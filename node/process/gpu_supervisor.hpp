#pragma once

#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "node/process/node_process.hpp"

namespace gpubridge::node {

/// Keeps one child node running for each GPU. Each has a thread here, so that a child which hangs
/// in the driver, even beyond SIGKILL, holds up no other. A child that is started again gets the
/// card that its name first stood for.
class gpu_supervisor {
public:
  struct options {
    std::vector<std::string> command;
    /// For every child, except that each gets one GPU as its devices.
    node_settings settings;
    /// The address of this node.
    std::string parent;
    /// GPUs that the user asked for. One that fails its first start fails the node.
    std::vector<std::string> named;
    /// The answer of `probe_gpus`, which is asked again for as long as it fails. Of these GPUs,
    /// one that does not start is only reported and retried.
    result<std::vector<std::string>> probed;
    /// The part of the probed GPUs that this node serves.
    gpu_share share;
    /// Gets the GPUs that are out of service, with the reasons, whenever that list changes.
    std::function<void(std::vector<std::string>)> on_problems;
    /// Called whenever a child that is stopping has made progress.
    std::function<void()> on_progress;
  };

  /// Runs until `stop` is set, which the destructor does if nobody else has.
  gpu_supervisor(options chosen, const stop_flag& stop);
  gpu_supervisor(const gpu_supervisor&) = delete;
  gpu_supervisor& operator=(const gpu_supervisor&) = delete;
  ~gpu_supervisor();

  /// Returns once each child serves or has failed to start. Call it once.
  result<void> await_first_starts();

  /// By GPU; empty for a child that is down. From any thread.
  std::map<std::string, std::string> addresses() const;

  /// Once `stop` is set: returns when all have ended, and fails if one could not save its grains.
  result<void> await_stops();

private:
  std::future<result<void>> supervise(const std::string& gpu, const std::string& uuid);
  std::vector<std::future<result<void>>> supervise_share(const std::vector<std::string>& uuids);
  void keep_probing();
  void keep_running(const std::string& gpu, std::string uuid,
                    std::promise<result<void>> first_start);
  /// Fills in `uuid` if that is empty.
  result<node_process> start_child(const std::string& gpu, std::string& uuid);
  void watch_child(const std::string& gpu, node_process& child);
  void mark_serving(const std::string& gpu);
  void mark_down(const std::string& gpu, const error& cause);
  void publish_problems() const;

  options options_;
  const stop_flag& stop_;
  mutable std::mutex mutex_;
  std::map<std::string, std::string> addresses_;
  std::map<std::string, std::string> problems_;
  result<void> last_words_;
  std::vector<std::future<result<void>>> first_starts_;
  std::vector<std::jthread> threads_;
  /// It adds to `threads_`, and so ends first.
  std::jthread prober_;
};

} // namespace gpubridge::node
