#include "os/child_process.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "os/system_error.hpp"

namespace gpubridge::os {

namespace {

std::vector<std::string> merged_environment(const std::vector<std::string>& overrides) {
  std::vector<std::string> merged = overrides;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    const auto name = text.substr(0, text.find('=') + 1);
    if (std::ranges::none_of(overrides, [&](const auto& own) { return own.starts_with(name); })) {
      merged.emplace_back(text);
    }
  }
  return merged;
}

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (auto& text : strings) {
    pointers.push_back(text.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

/// Goes through spare numbers, since one descriptor's place may be another's source.
void arrange_descriptors(posix_spawn_file_actions_t& actions, const std::vector<int>& sources) {
  const int count = static_cast<int>(sources.size());
  int first_spare = count;
  for (const int source : sources) {
    first_spare = std::max(first_spare, source + 1);
  }
  for (int spare = first_spare; const int source : sources) {
    if (source < 0) {
      posix_spawn_file_actions_addopen(&actions, spare++, "/dev/null", O_RDWR, 0);
    } else {
      posix_spawn_file_actions_adddup2(&actions, source, spare++);
    }
  }
  for (int place = 0; place < count; ++place) {
    posix_spawn_file_actions_adddup2(&actions, first_spare + place, place);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, count);
}

void detach_signals(posix_spawnattr_t& attributes) {
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
}

} // namespace

std::string to_string(exit_status status) {
  if (status.signal == 0) {
    return "exited with status " + std::to_string(status.code);
  }
  const char* name = sigdescr_np(status.signal);
  return "was killed by signal " + std::to_string(status.signal) +
         (name != nullptr ? std::string(" (") + name + ")" : "");
}

result<child_process> child_process::start(const process_options& options) {
  auto command = options.command;
  auto environment = merged_environment(options.environment);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  arrange_descriptors(actions, options.descriptors);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  detach_signals(attributes);
  pid_t id = 0;
  const int failure = posix_spawnp(&id, command.at(0).c_str(), &actions, &attributes,
                                   c_strings(command).data(), c_strings(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) {
    return system_failure("cannot start " + command.front(), failure);
  }
  return child_process(id);
}

child_process::child_process(child_process&& other) noexcept
    : id_(other.id_), status_(std::exchange(other.status_, exit_status{})) {}

child_process& child_process::operator=(child_process&& other) noexcept {
  child_process taken(std::move(other));
  std::swap(id_, taken.id_);
  std::swap(status_, taken.status_);
  return *this;
}

child_process::~child_process() {
  if (!status_) {
    ::kill(-id_, SIGKILL);
    reap(0);
  }
}

void child_process::signal(int number) const {
  if (!status_) {
    ::kill(id_, number);
  }
}

std::optional<exit_status> child_process::wait(std::chrono::milliseconds patience) {
  using namespace std::chrono_literals;
  // Polls, because pidfd_open is missing from older kernels and from some sandboxes.
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (auto pause = 100us; !status_; pause = std::min<std::chrono::microseconds>(pause * 2, 10ms)) {
    reap(WNOHANG);
    if (status_ || std::chrono::steady_clock::now() >= deadline) {
      break;
    }
    std::this_thread::sleep_for(pause);
  }
  return status_;
}

void child_process::reap(int wait_flags) {
  int raw = 0;
  const auto reaped = TEMP_FAILURE_RETRY(::waitpid(id_, &raw, wait_flags));
  if (reaped < 0) {
    status_ = exit_status{.code = -1}; // The application ignores SIGCHLD, or reaped it itself.
  } else if (reaped > 0) {
    status_ = WIFSIGNALED(raw) ? exit_status{.signal = WTERMSIG(raw)}
                               : exit_status{.code = WEXITSTATUS(raw)};
  }
}

result<pipe_ends> make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    return system_failure("cannot make a pipe");
  }
  return pipe_ends{unique_fd(ends[0]), unique_fd(ends[1])};
}

std::string_view variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::filesystem::path own_executable() {
  std::error_code unreadable;
  return std::filesystem::read_symlink("/proc/self/exe", unreadable);
}

} // namespace gpubridge::os
