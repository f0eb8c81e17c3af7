#include "node/http/survey.hpp"

#include <algorithm>
#include <future>

#include <fmt/core.h>

#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::node::http {

namespace {

using client::handle_access;
using messages::node_statistics;

constexpr std::chrono::milliseconds answer_patience{1000};

/// A future's deadline would not do, as the thread of the timers may be what is stuck.
result<node_statistics> get_by(future<node_statistics>& answer,
                               std::chrono::steady_clock::time_point deadline) {
  const auto outcome = std::make_shared<std::promise<result<node_statistics>>>();
  answer.on_ready(
      [outcome](result<node_statistics> given) { outcome->set_value(std::move(given)); });
  auto awaited = outcome->get_future();
  if (awaited.wait_until(deadline) == std::future_status::ready) {
    return awaited.get();
  }
  answer.cancel();
  return fail(errc::timed_out, fmt::format("timed out after {} ms", answer_patience.count()));
}

std::vector<process_report> filled_in(client::cluster_state& state,
                                      std::vector<process_report> reports) {
  std::vector<future<node_statistics>> answers;
  answers.reserve(reports.size());
  for (const auto& report : reports) {
    answers.push_back(report.statistics
                          ? state.connection_to(report.node)
                                ->ask_for<node_statistics>(messages::query_statistics{})
                          : future<node_statistics>(report.statistics));
  }
  const auto deadline = std::chrono::steady_clock::now() + answer_patience;
  for (auto answer = answers.begin(); auto& report : reports) {
    report.statistics = get_by(*answer++, deadline);
    if (report.statistics && report.statistics->devices.size() != report.node.devices.size()) {
      report.statistics = fail(errc::protocol, "its statistics do not fit its devices");
    }
  }
  return reports;
}

} // namespace

std::vector<process_report> survey_cluster(const cluster& client) {
  auto& state = *handle_access::state(client);
  std::vector<process_report> reports;
  for (auto& member : state.members()) {
    reports.push_back({{}, std::move(member)});
  }
  return filled_in(state, std::move(reports));
}

std::vector<process_report> survey_family(const cluster& client, const std::string& address,
                                          const child_addresses& children) {
  auto& state = *handle_access::state(client);
  const auto members = state.members();
  const auto report_on = [&](const std::string& process, const std::string& at) -> process_report {
    const auto member = std::ranges::find(members, at, &node_info::address);
    if (member == members.end()) {
      return {process, {}, fail(errc::unavailable, "it is not in the cluster")};
    }
    return {process, *member};
  };
  std::vector reports{report_on("main", address)};
  for (const auto& [gpu, at] : children) {
    reports.push_back(report_on(gpu, at));
  }
  return filled_in(state, std::move(reports));
}

} // namespace gpubridge::node::http
