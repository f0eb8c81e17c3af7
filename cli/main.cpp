#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "cli/commands/command.hpp"
#include "cli/console.hpp"
#include "cli/interruption.hpp"
#include "cli/version.hpp"
#include "node/process/json_failure.hpp"
#include "node/process/suggestion.hpp"
#include "node/server.hpp"

namespace gpubridge::cli {

namespace {

using words = std::span<const std::string>;

struct subcommand {
  std::string_view name;
  std::string_view summary;
  std::unique_ptr<command> (*make)();
};

constexpr std::array<subcommand, 13> subcommands{{
    {"status", "Show the nodes and their devices", make_status_command},
    {"compile", "Compile kernels and show what they need of a device", make_compile_command},
    {"run", "Run a kernel on .npy files", make_run_command},
    {"reduce", "Reduce an array to one value on all devices", make_reduce_command},
    {"cache", "List or clear the compiled kernels", make_cache_command},
    {"call", "Call a method of a grain", make_call_command},
    {"subscribe", "Print the messages of a topic as they come", make_subscribe_command},
    {"grains", "List, show or delete grains, or find the busiest", make_grains_command},
    {"swarm", "Load a swarm, send to its actors, or reduce their states", make_swarm_command},
    {"backup", "Copy the grains' state of a running cluster to a folder", make_backup_command},
    {"restore", "Put the grains of a backup into a running cluster", make_restore_command},
    {"certs", "Make an authority and certificates for mutual TLS", make_certs_command},
    {"doctor", "Check this machine and its cluster, and say what to mend", make_doctor_command},
}};

std::string overview() {
  std::string text = "Compiles CUDA source and runs it on the GPUs or CPUs of a cluster.\n"
                     "Usage: gpubridge COMMAND [OPTIONS]\n\n"
                     "Commands:\n"
                     "  node       Serve this machine's devices to a cluster\n";
  for (const auto& each : subcommands) {
    text += fmt::format("  {:<11}{}\n", each.name, each.summary);
  }
  return text + "\nOptions:\n"
                "  -h,--help   Print this help; after a command, that command's\n"
                "  --version   Print the version, the back ends and the libraries\n\n"
                "Examples:\n"
                "  gpubridge doctor\n"
                "  gpubridge compile scale.cu --arch sm_90\n"
                "  gpubridge reduce values.npy --op sum --nodes 3\n\n"
                "The exit status is 0, 1 where the work failed, and 2 for misuse.\n";
}

std::string hint_for(const std::string& unknown) {
  std::vector<std::string> names{"node", "--help", "--version"};
  for (const auto& each : subcommands) {
    names.emplace_back(each.name);
  }
  const auto nearest = node::suggestion(unknown, names);
  return nearest.empty() && unknown.starts_with('-') ? "; options come after the command" : nearest;
}

/// Turns one invocation's outcome into messages and an exit status.
class invocation {
public:
  explicit invocation(words arguments) : json_(node::asks_for_json(arguments)) {}

  int dispatch(words arguments) {
    if (arguments.empty()) {
      print_aside(overview());
      return node::exit_misuse;
    }
    const auto& first = arguments.front();
    if (first == "--help" || first == "-h" || first == "help") {
      return finish(print_result(overview()));
    }
    if (first == "--version") {
      return finish(print_result(version_text()));
    }
    const auto* chosen = std::ranges::find(subcommands, first, &subcommand::name);
    if (chosen == subcommands.end()) {
      const auto hint = hint_for(first);
      return misuse(fail(errc::invalid_argument, "unknown command '" + first + "'" + hint).value());
    }
    name_ += " " + first;
    return execute(*chosen, arguments.subspan(1));
  }

  int finish(const result<void>& outcome) const {
    if (outcome) {
      return EXIT_SUCCESS;
    }
    print_failure(outcome.error());
    return node::exit_failed;
  }

private:
  int execute(const subcommand& chosen, words arguments) {
    session work;
    const auto task = chosen.make();
    node::command_line line(name_, std::string(chosen.summary) + ".");
    task->declare(line);
    work.declare_output(line);
    if (task->connects()) {
      work.declare_nodes(line);
    }
    const auto asked = line.parse(arguments);
    if (!asked) {
      return misuse(asked.error());
    }
    if (*asked == node::command_line::request::help) {
      return finish(print_result(line.help()));
    }
    json_ = work.wants_json();
    const auto settled = (task->connects() ? work.settle(line) : result<void>()).and_then([&] {
      return task->check(work);
    });
    if (!settled) {
      return misuse(settled.error());
    }
    watch_for_interruption();
    const auto found = task->execute(work);
    const auto traced = work.finish_trace();
    int status = finish(found.and_then(
        [&](const report& news) { return task->streams() ? result<void>() : work.print(news); }));
    if (!traced) {
      // Standard output has its one result already.
      print_aside(name_ + ": no trace was written: " + to_string(traced.error()) + "\n");
      status = node::exit_failed;
    }
    const auto* const checked = found ? std::get_if<doctor_report>(&*found) : nullptr;
    return checked != nullptr && !checked->is_healthy() ? node::exit_failed : status;
  }

  int misuse(const error& failure) const {
    print_failure(failure);
    print_aside("See '" + name_ + " --help'.\n");
    return node::exit_misuse;
  }

  /// The command's own node has no address that would tell the user anything.
  static error without_own_address(error failure) {
    const auto suffix = " at " + std::string(node::embedded_address);
    if (failure.origin == node::embedded_address) {
      failure.origin.clear();
    } else if (failure.origin.ends_with(suffix)) {
      failure.origin.resize(failure.origin.size() - suffix.size());
    }
    return failure;
  }

  void print_failure(const error& failure) const {
    print_aside(name_ + ": " + to_string(without_own_address(failure)) + "\n");
    if (json_) {
      // If this fails too, the message above and the exit status still tell.
      print_result(node::to_json(failure));
    }
  }

  std::string name_ = "gpubridge";
  bool json_;
};

} // namespace

} // namespace gpubridge::cli

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  if (!arguments.empty() && arguments.front() == "node") {
    return gpubridge::node_main(argc - 1, argv + 1);
  }
  gpubridge::cli::invocation call(arguments);
  const auto console = gpubridge::cli::open_console();
  return console ? call.dispatch(arguments) : call.finish(console);
}
