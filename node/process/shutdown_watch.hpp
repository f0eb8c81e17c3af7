#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "node/process/stop_flag.hpp"

namespace gpubridge::node {

/// Turns SIGINT, SIGTERM, SIGHUP and the end of the owner's link into one request to stop, and sees
/// that the process then really ends: if this object lives on for the grace without progress, as
/// when a driver hangs in its teardown, the process exits on the spot. One a process at a time.
class shutdown_watch {
public:
  /// Hears on the watch's thread, a few times a second at most, that the grace starts now.
  using listener = std::function<void(std::chrono::milliseconds grace)>;

  /// `owner` is the link's descriptor, borrowed, or -1.
  static result<std::unique_ptr<shutdown_watch>> start(int owner, listener on_grace);

  shutdown_watch(stop_flag requested, stop_flag finished, int owner, listener on_grace);
  shutdown_watch(const shutdown_watch&) = delete;
  shutdown_watch& operator=(const shutdown_watch&) = delete;
  ~shutdown_watch();

  /// Setting it is a request like the others.
  const stop_flag& requested() const { return requested_; }

  /// There is no grace at first: a node that is still starting has nothing to wind down, and may
  /// be in a call that cannot be interrupted.
  void set_grace(std::chrono::milliseconds grace) { grace_ = grace; }

  /// Starts the grace anew. From any thread.
  void note_progress() { has_progressed_ = true; }

  /// Is logged if the grace runs out, since nobody else can report it then.
  void note_failure(std::string message);

  /// From here on, running out of grace is not logged as an error.
  void expect_hang() { hang_expected_ = true; }

private:
  static constexpr std::array signals{SIGINT, SIGTERM, SIGHUP, SIGPIPE};

  void watch(int owner);

  stop_flag requested_;
  stop_flag finished_;
  const listener on_grace_;
  std::atomic<std::chrono::milliseconds> grace_{};
  std::atomic<bool> has_progressed_ = true;
  std::atomic<bool> hang_expected_ = false;
  std::mutex mutex_;
  std::string failure_;
  std::array<struct sigaction, signals.size()> previous_actions_{};
  std::thread thread_;
};

} // namespace gpubridge::node
