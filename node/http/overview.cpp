#include "node/http/overview.hpp"

#include <nlohmann/json.hpp>

#include "node/http/health.hpp"

namespace gpubridge::node::http {

namespace {

using nlohmann::json;

std::int64_t in_milliseconds(std::chrono::nanoseconds span) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(span).count();
}

json describe(const device_info& device, const messages::device_statistics& counts) {
  return {{"name", device.name},
          {"model", device.model},
          {"lost", device.is_lost},
          {"memory_bytes", device.memory_bytes},
          {"free_bytes", counts.free_bytes},
          {"queues", counts.queues},
          {"queued_commands", counts.queued_commands},
          {"launches", counts.launches},
          {"moved_bytes", counts.uploaded_bytes + counts.downloaded_bytes},
          {"grains", counts.grains},
          {"waiting_calls", counts.waiting_calls}};
}

json describe(const process_report& report) {
  json node{{"address", report.node.address},
            {"run", std::to_string(report.node.incarnation)},
            {"draining", report.node.is_draining},
            {"holds_store", report.node.holds_store},
            {"ailments", ailments_of(report)},
            {"answers", report.statistics.has_value()},
            {"devices", json::array()},
            {"grains", json::array()},
            {"notable_grains", json::array()},
            {"errors", json::array()}};
  if (!report.statistics) {
    return node;
  }
  const auto& counts = *report.statistics;
  node["uptime_ms"] = in_milliseconds(counts.uptime);
  node["connections"] = counts.connections;
  node["compilers"] = {{"all", counts.compilers.workers},
                       {"busy", counts.compilers.busy_workers},
                       {"waiting", counts.compilers.waiting_jobs}};
  node["cache"]["failed"] = counts.cache.failures;
  for (std::uint8_t level = 0; const auto answers : counts.cache.answers) {
    node["cache"][std::string(to_string(cache_level{level++}))] = answers;
  }
  for (auto next = counts.devices.begin(); const auto& device : report.node.devices) {
    node["devices"].push_back(describe(device, *next++));
  }
  for (const auto& each : counts.grains) {
    node["grains"].push_back({{"type", each.type},
                              {"active", each.active},
                              {"calls", each.calls},
                              {"failed_calls", each.failed_calls}});
  }
  for (const auto& each : counts.notable_grains) {
    node["notable_grains"].push_back({{"name", each.name},
                                      {"device", report.node.devices.at(each.device).name},
                                      {"load", each.load},
                                      {"calls_per_second", each.calls_per_second},
                                      {"bytes", each.held_bytes}});
  }
  for (const auto& [time, kind, message] : counts.log.recent) {
    node["errors"].push_back({{"time_ms", in_milliseconds(time.time_since_epoch())},
                              {"kind", kind},
                              {"message", message}});
  }
  return node;
}

} // namespace

std::string to_overview(const std::vector<process_report>& members) {
  auto nodes = json::array();
  for (const auto& report : members) {
    nodes.push_back(describe(report));
  }
  return json{{"nodes", std::move(nodes)}}.dump(-1, ' ', false, json::error_handler_t::replace);
}

} // namespace gpubridge::node::http
