#include "node/http/metrics.hpp"

#include <algorithm>

#include <prometheus/text_serializer.h>

#include "node/http/health.hpp"

namespace gpubridge::node::http {

namespace {

using labels = std::vector<prometheus::ClientMetric::Label>;

double in_seconds(std::chrono::nanoseconds span) {
  return std::chrono::duration<double>(span).count();
}

class metric_sheet {
public:
  /// For the values that follow.
  void label(labels chosen) { labels_ = std::move(chosen); }

  /// A name that ends in _total is a counter's, and any other a gauge's.
  void add(std::string_view name, auto value, const char* help) {
    using enum prometheus::MetricType;
    auto& metric = next_of(name, help, name.ends_with("_total") ? Counter : Gauge);
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  void add_times(std::string_view name, const messages::time_counts& times, const char* help) {
    auto& histogram = next_of(name, help, prometheus::MetricType::Histogram).histogram;
    histogram.sample_sum = in_seconds(times.sum);
    for (std::size_t index = 0; index < messages::time_bounds.size(); ++index) {
      histogram.sample_count += times.counts.at(index);
      histogram.bucket.push_back(
          {histogram.sample_count, in_seconds(messages::time_bounds.at(index))});
    }
    histogram.sample_count += times.counts.back(); // The serializer adds that bucket.
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

private:
  prometheus::ClientMetric& next_of(std::string_view name, const char* help,
                                    prometheus::MetricType type) {
    const auto full_name = "gpubridge_" + std::string(name);
    auto family = std::ranges::find(families_, full_name, &prometheus::MetricFamily::name);
    if (family == families_.end()) {
      family = families_.insert(family, {full_name, help, type, {}});
    }
    auto& metric = family->metric.emplace_back();
    for (const auto& [key, text] : labels_) {
      metric.label.push_back({key, os::printable(text)});
    }
    return metric;
  }

  labels labels_;
  std::vector<prometheus::MetricFamily> families_;
};

void add_device(metric_sheet& out, const device_info& device,
                const messages::device_statistics& counts) {
  out.label({{"device", device.name}, {"model", device.model}});
  out.add("device_info", 1, "The device's model");
  out.label({{"device", device.name}});
  out.add("device_lost", device.is_lost, "Whether the device can do no more work");
  out.add("device_memory_bytes", device.memory_bytes, "All of the device's memory");
  out.add("device_free_bytes", counts.free_bytes, "What can still be allocated");
  out.add("device_pooled_bytes", counts.pooled_bytes, "The part of that which is kept for reuse");
  out.add("device_queues", counts.queues, "Open queues");
  out.add("device_queued_commands", counts.queued_commands, "Commands that wait or run");
  out.add("device_launches_total", counts.launches, "Kernels launched");
  out.add("device_uploaded_bytes_total", counts.uploaded_bytes, "Data written to the device");
  out.add("device_downloaded_bytes_total", counts.downloaded_bytes, "Data read from the device");
  out.add("device_failed_queues_total", counts.failed_queues, "Queues that failed, uncancelled");
  out.add("device_grains", counts.grains, "Grains on the device");
  out.add("device_waiting_calls", counts.waiting_calls, "Calls that wait for those grains");
  out.add("device_grain_load", counts.grain_load, "The time that they take, in seconds a second");
  out.add("device_grain_bytes", counts.grain_bytes, "Their named buffers, and shared data");
  for (std::size_t path = 0; !device.machine.empty() && path < counts.paths.size(); ++path) {
    const auto& report = counts.paths.at(path);
    out.label({{"device", device.name}, {"path", messages::fast_path_names.at(path)}});
    out.add("device_path_uses_total", report.uses, "Work that took a fast path of a GPU");
    out.add("device_path_fallbacks_total", report.fallbacks, "Work that could not take it");
  }
}

void add_process(metric_sheet& out, const std::string& process,
                 const messages::node_statistics& counts) {
  out.add("uptime_seconds", in_seconds(counts.uptime), "Time since the process began to serve");
  out.add("lease_held", counts.holds_lease, "Whether it holds its lease in the cluster store");
  out.add("connections", counts.connections, "Connections from clients and other nodes");
  out.add("log_warnings_total", counts.log.warnings, "Warnings, whatever the log's level");
  out.add("log_errors_total", counts.log.errors, "Errors, whatever the log's level");
  out.add("log_dropped_lines_total", counts.log.dropped_lines, "Lines that stderr had no room for");
  out.add("compilers", counts.compilers.workers, "The most compiles that run at once");
  out.add("compilers_busy", counts.compilers.busy_workers, "Compiles that run");
  out.add("compiles_waiting", counts.compilers.waiting_jobs, "Compiles that wait for a compiler");
  out.add("compiles_total", counts.compilers.jobs, "Compiles that ran here, for any node");
  out.add("compile_seconds_total", in_seconds(counts.compilers.busy_time), "The time they took");
  out.add("cache_memory_bytes", counts.cache.memory_bytes, "Compiled code kept in memory");
  out.add("cache_failures_total", counts.cache.failures, "Requests for code that failed");
  for (std::uint8_t level = 0; const auto answers : counts.cache.answers) {
    out.label({{"process", process}, {"found", std::string(to_string(cache_level{level++}))}});
    out.add("cache_requests_total", answers, "Requests for code, by where it was found");
  }
  for (std::size_t path = 0; const auto size_bytes : counts.bulk_bytes) {
    out.label({{"process", process}, {"path", messages::bulk_path_names.at(path++)}});
    out.add("bulk_bytes_total", size_bytes, "Large transfers in and out, by what carried them");
  }
  for (const auto& grains : counts.grains) {
    out.label({{"process", process}, {"type", grains.type}});
    out.add("grains", grains.active, "Grains that are here");
    out.add("grain_activations_total", grains.activations, "Grains that were placed here");
    out.add("grain_calls_total", grains.calls, "Calls that were run");
    out.add("grain_failed_calls_total", grains.failed_calls, "Those of them that failed");
    out.add("grain_saves_total", grains.saves, "Records that were committed");
    out.add("grain_failed_saves_total", grains.failed_saves, "Saves and checkpoints that failed");
    out.add("grains_unsaved", grains.unsaved, "Grains with a change that is not saved yet");
    out.add("grain_oldest_unsaved_seconds", in_seconds(grains.oldest_unsaved),
            "The age of the oldest such change");
    out.add("grain_moves_total", grains.moves, "Grains that were handed to another node");
    for (const auto& method : grains.methods) {
      out.label({{"process", process}, {"type", grains.type}, {"method", method.name}});
      out.add_times("grain_call_seconds", method.until_answer,
                    "From a call's arrival to its answer");
      out.add_times("grain_call_wait_seconds", method.until_start, "From its arrival to its start");
    }
  }
}

} // namespace

std::string to_metrics(const std::vector<process_report>& family, std::size_t cluster_size) {
  metric_sheet out;
  out.add("cluster_nodes", cluster_size, "The members that this node knows of, children too");
  for (const auto& report : family) {
    out.label({{"process", report.process}});
    out.add("healthy", ailments_of(report).empty(), "Whether the process passes /healthz");
    if (!report.statistics) {
      continue;
    }
    out.add("draining", report.node.is_draining, "Whether it is about to stop");
    add_process(out, report.process, *report.statistics);
    for (auto counts = report.statistics->devices.begin();
         const auto& device : report.node.devices) {
      add_device(out, device, *counts++);
    }
  }
  return out.text();
}

} // namespace gpubridge::node::http
