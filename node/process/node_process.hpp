#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "node/process/owner_link.hpp"
#include "node/process/stop_flag.hpp"
#include "os/child_process.hpp"

namespace gpubridge::node {

/// How long a process in the role `gpu` or `probe` may take to report. Without persistence mode,
/// a driver spends seconds on each GPU of the machine.
inline constexpr std::chrono::seconds gpu_start_patience{120};

/// How long a process in a role may go on stopping without progress before it gives up and
/// exits. A parent waits for its children within its own.
constexpr std::chrono::milliseconds stop_grace(role part, std::chrono::milliseconds drain_time) {
  return std::chrono::seconds(part == role::parent ? 10 : 3) +
         (part == role::probe ? std::chrono::milliseconds() : drain_time);
}

/// The owner's handle on a process that runs `node_main`. Destroying it stops the process, and
/// kills one that overstays its grace.
class node_process {
public:
  static result<node_process> start(const std::vector<std::string>& command, const orders& wanted);

  node_process(node_process&&) noexcept = default;
  node_process& operator=(node_process&&) = delete;
  ~node_process();

  pid_t id() const { return process_.id(); }

  /// The next report but for those of progress, or why none came: the process ended, `patience`
  /// passed, or `stop` was set.
  result<report> next_report(std::chrono::milliseconds patience, const stop_flag* stop = nullptr);

  /// Lets several processes stop at the same time.
  void ask_to_stop() const;

  /// Asks it to stop, and waits for as long as it reports progress. It fails unless the process
  /// stopped cleanly.
  result<void> stop(const std::function<void()>& on_progress = [] {});

  /// Sends SIGKILL and waits until the process is gone.
  void kill();

private:
  node_process(os::child_process process, owner_link link, std::chrono::milliseconds grace);

  os::child_process process_;
  owner_link link_;
  std::chrono::milliseconds exit_patience_;
};

/// The command that started this process. Running it again reaches the same call of `node_main`,
/// whatever `main` does with its arguments on the way there.
result<std::vector<std::string>> own_command();

} // namespace gpubridge::node
