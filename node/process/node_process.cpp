#include "node/process/node_process.hpp"

#include <array>
#include <csignal>
#include <sstream>

#include <fmt/core.h>
#include <sys/socket.h>

#include "os/files.hpp"
#include "os/system_error.hpp"

namespace gpubridge::node {

namespace {

std::vector<std::string> environment_for(role part) {
  std::vector<std::string> added{std::string(owner_link::variable) + "=1"};
  // Streams that share one of a GPU's hardware queues wait for each other's kernels. The driver
  // opens 8 by default, and 32 at most.
  if (part == role::gpu && os::variable("CUDA_DEVICE_MAX_CONNECTIONS").empty()) {
    added.emplace_back("CUDA_DEVICE_MAX_CONNECTIONS=32");
  }
  return added;
}

} // namespace

result<node_process> node_process::start(const std::vector<std::string>& command,
                                         const orders& wanted) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return os::system_failure("cannot make a socket pair");
  }
  owner_link link{os::unique_fd(ends[0])};
  const os::unique_fd node_end(ends[1]);
  return link.send(wanted)
      .and_then([&] {
        return os::child_process::start(
            {.command = command,
             .environment = environment_for(wanted.part),
             .descriptors = {-1, STDOUT_FILENO, STDERR_FILENO, node_end.get()}});
      })
      .map([&](os::child_process process) {
        return node_process(std::move(process), std::move(link),
                            stop_grace(wanted.part, wanted.settings.drain_time));
      });
}

node_process::node_process(os::child_process process, owner_link link,
                           std::chrono::milliseconds grace)
    : process_(std::move(process)), link_(std::move(link)),
      exit_patience_(grace + std::chrono::seconds(2)) {}

node_process::~node_process() {
  std::ignore = stop();
}

result<report> node_process::next_report(std::chrono::milliseconds patience,
                                         const stop_flag* stop) {
  while (true) {
    const auto ready = os::wait_readable(
        {stop != nullptr ? stop->descriptor() : -1, link_.descriptor()}, patience);
    if (!ready) {
      return fail(errc::timed_out, fmt::format("its process did not answer within {} s",
                                               patience / std::chrono::seconds(1)));
    }
    if (*ready != link_.descriptor()) {
      return fail(errc::cancelled, "the node is stopping");
    }
    auto heard = link_.receive_report();
    if (!heard) {
      break;
    }
    if (!*heard || !(*heard)->is_progress) {
      return std::move(*heard);
    }
  }
  const auto status = process_.wait(exit_patience_);
  return fail(errc::node_lost,
              "its process " + (status ? to_string(*status) : "closed the link to its owner"));
}

void node_process::ask_to_stop() const {
  link_.hang_up();
  process_.signal(SIGCONT); // A suspended process would sit out its whole grace.
}

result<void> node_process::stop(const std::function<void()>& on_progress) {
  ask_to_stop();
  result<void> outcome;
  bool is_silent = false;
  while (true) {
    const auto patience = process_.wait({}) ? std::chrono::milliseconds() : exit_patience_;
    is_silent = !os::wait_readable({link_.descriptor()}, patience);
    const auto heard = is_silent ? std::nullopt : link_.receive_report();
    if (!heard) {
      break;
    }
    if (*heard) {
      on_progress();
    } else if (outcome) {
      outcome = fail(heard->error());
    }
  }
  const auto status = process_.wait(is_silent ? std::chrono::milliseconds() : exit_patience_);
  if (!status) {
    kill();
  }
  // The code is negative where the application has reaped the process itself.
  if (outcome && (!status || status->signal != 0 || status->code > 0)) {
    return fail(errc::node_lost,
                fmt::format("its process {}, so its grains may not have been saved",
                            status ? to_string(*status) : "hung while stopping"));
  }
  return outcome;
}

void node_process::kill() {
  process_.signal(SIGKILL);
  process_.wait(exit_patience_);
}

result<std::vector<std::string>> own_command() {
  return os::read_file("/proc/self/cmdline", 16 << 20).map([](const std::string& text) {
    std::istringstream words(text);
    std::string word;
    // The first word is whatever the caller of exec chose, and may name no file.
    std::getline(words, word, '\0');
    std::vector<std::string> command{os::own_executable()};
    while (std::getline(words, word, '\0')) {
      command.push_back(word);
    }
    return command;
  });
}

} // namespace gpubridge::node
