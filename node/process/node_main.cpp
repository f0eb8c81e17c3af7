#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include <sys/resource.h>

#include <fmt/core.h>

#include <gpubridge/node.hpp>

#include "node/process/json_failure.hpp"
#include "node/process/rendezvous.hpp"
#include "node/process/roles.hpp"
#include "node/process/service_manager.hpp"

namespace gpubridge {

namespace {

using namespace node;

/// So that a node that gives up does so by itself, and says why, before systemd kills it.
constexpr std::chrono::seconds exit_margin{5};

/// "myapp", or "gpubridge node" where `main` passed on the arguments from "node" onwards.
std::string command_name(std::span<const std::string> words) {
  const std::string program = program_invocation_short_name;
  const bool whole = words.empty() || words.front() == program_invocation_name;
  return whole ? program : program + " " + words.front();
}

/// The usual soft limit, 1,024, would allow 256 connections.
void raise_open_files_limit() {
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

result<void> run(const orders& wanted, int owner, const announcer& announce,
                 shutdown_watch::listener on_grace) {
  os::configure_log(wanted.settings.log);
  raise_open_files_limit();
  return shutdown_watch::start(owner, std::move(on_grace)).and_then([&](const auto& shutdown) {
    return play_role(wanted, *shutdown, announce);
  });
}

std::string announcement(const report& serving, bool json) {
  const auto& http = serving.http_address;
  if (json) {
    return fmt::format(R"({{"address": "{}"{}}})", serving.address,
                       http.empty() ? "" : R"(, "http": ")" + http + "\"");
  }
  return "listening on " + serving.address + (http.empty() ? "" : "\nwatch it at http://" + http);
}

/// Returns the exit status.
int report_failure(const std::string& name, const error& failure, bool json) {
  const bool is_misuse = failure.code == errc::invalid_argument;
  std::cerr << name + ": " + to_string(failure) + "\n" +
                   (is_misuse ? "See '" + name + " --help'.\n" : "");
  if (json) {
    std::cout << to_json(failure) << std::flush;
  }
  return is_misuse ? exit_misuse : exit_failed;
}

int run_for_user(std::span<const std::string> words, embedded_options own) {
  const auto name = command_name(words);
  const auto arguments = words.subspan(words.empty() ? 0 : 1);
  command_line line(name, "Runs a node of a cluster until SIGINT, SIGTERM or SIGHUP.");
  bool json = asks_for_json(arguments);
  line.option("--json", json, "Print the address, or the failure, as one JSON object");
  orders wanted{.expects_grains = true};
  wanted.settings.resources = std::move(own);
  add_node_settings(line, wanted.settings);
  line.footer(fmt::format("Examples:\n"
                          "  {0} --data-dir /var/lib/gpubridge --http 9400\n"
                          "  {0} --listen 10.0.0.6:7400 --join 10.0.0.5:7400 --tls-dir tls",
                          name));
  const auto outcome = line.parse(arguments).and_then([&](command_line::request asked) {
    if (asked == command_line::request::help) {
      std::cout << line.help() << std::flush;
      return result<void>();
    }
    if (auto sound = check_node_settings(wanted.settings); !sound) {
      return sound;
    }
    const auto& join_time =
        *std::ranges::find(line.parameters(), "--join-time", &command_line::parameter::names);
    if (!wanted.settings.rendezvous.empty() && join_time.given_by == command_line::origin::preset) {
      wanted.settings.join_time = rendezvous_join_time;
    }
    const service_manager manager;
    return run(
        wanted, -1,
        [&](const result<report>& serving) {
          manager.tell_ready();
          std::cout << announcement(*serving, json) + "\n" << std::flush;
        },
        [&](std::chrono::milliseconds grace) { manager.tell_stopping(grace + exit_margin); });
  });
  return outcome ? EXIT_SUCCESS : report_failure(name, outcome.error(), json);
}

int run_for_owner(const owner_link& owner, embedded_options own) {
  auto wanted = owner.receive_orders();
  if (!wanted) {
    std::cerr << wanted.error().message + "\n";
    return exit_failed;
  }
  wanted->settings.resources.grains = std::move(own.grains);
  wanted->settings.resources.functions = std::move(own.functions);
  const auto outcome = run(
      *wanted, owner.descriptor(), [&](const result<report>& news) { owner.send(news); },
      [&](std::chrono::milliseconds) { owner.send(report{.is_progress = true}); });
  if (!outcome) {
    owner.send(fail(outcome.error()));
  }
  const int status = outcome ? EXIT_SUCCESS : exit_failed;
  if (wanted->part != role::parent) {
    // The rest of the application's main is not for its children to run, and the exit handlers
    // of a failed driver may hang.
    std::fflush(nullptr);
    os::flush_log(std::chrono::seconds(1));
    std::_Exit(status);
  }
  return status;
}

} // namespace

int node_main(int argc, char** argv, std::vector<grain_type> grains,
              std::vector<native_function> functions) {
  embedded_options own{.grains = std::move(grains), .functions = std::move(functions)};
  if (const auto owner = owner_link::inherit()) {
    return run_for_owner(*owner, std::move(own));
  }
  return run_for_user(std::vector<std::string>(argv, argv + argc), std::move(own));
}

} // namespace gpubridge
