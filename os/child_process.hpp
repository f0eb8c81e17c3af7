#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <sys/types.h>

#include <gpubridge/error.hpp>

#include "os/unique_fd.hpp"

namespace gpubridge::os {

struct process_options {
  /// The program, found on PATH if it has no slash, and its arguments. No shell sees them.
  std::vector<std::string> command;
  /// "NAME=VALUE" entries that add to or replace this process's environment.
  std::vector<std::string> environment{};
  /// The child's descriptors 0, 1, 2 and so on, borrowed; -1 stands for /dev/null. All others
  /// are closed.
  std::vector<int> descriptors{-1, STDOUT_FILENO, STDERR_FILENO};
};

struct exit_status {
  int code = 0;
  /// The signal that ended the process, or 0.
  int signal = 0;

  bool success() const { return code == 0 && signal == 0; }
};

/// "exited with status 3", "was killed by signal 9 (Killed)".
std::string to_string(exit_status status);

/// A program started by exec, in a process group of its own so that a terminal's Ctrl-C reaches
/// only its parent. Destroying this kills that group and reaps the child.
class child_process {
public:
  static result<child_process> start(const process_options& options);

  child_process(child_process&& other) noexcept;
  child_process& operator=(child_process&& other) noexcept;
  ~child_process();

  pid_t id() const { return id_; }

  /// Signals the child alone; does nothing once it has been reaped.
  void signal(int number) const;

  /// How the child ended, or nothing if it still runs after `patience`.
  std::optional<exit_status> wait(std::chrono::milliseconds patience);

private:
  explicit child_process(pid_t id) : id_(id) {}
  void reap(int wait_flags);

  pid_t id_;
  std::optional<exit_status> status_;
};

struct pipe_ends {
  unique_fd read;
  unique_fd write;
};

result<pipe_ends> make_pipe();

/// A variable of this process's environment; empty if it is not set.
std::string_view variable(const char* name);

/// The program that this process runs.
std::filesystem::path own_executable();

} // namespace gpubridge::os
