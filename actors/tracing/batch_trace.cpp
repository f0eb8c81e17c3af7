#include "actors/tracing/batch_trace.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace gpubridge::actors {

namespace {

constexpr const char* kernels_row = " kernels";

std::string to_text(const extent& size) {
  return fmt::format("{}x{}x{}", size.x, size.y, size.z);
}

messages::trace_span describe(const gpu::operation& work, const bound_step& step,
                              const std::string& device) {
  const auto transfer = [&](const char* name, std::uint64_t size_bytes) {
    return messages::trace_span{
        .row = device + " transfers", .name = name, .size_bytes = size_bytes};
  };
  if (const auto* launch = std::get_if<gpu::launch_operation>(&work)) {
    return {.row = device + kernels_row,
            .name = step.kernel ? step.kernel->definition.entry : "combine, for a collective",
            .detail =
                fmt::format("grid {}, block {}", to_text(launch->grid), to_text(launch->block)) +
                (launch->cluster != extent{} ? ", cluster " + to_text(launch->cluster) : "")};
  }
  if (const auto* list = std::get_if<gpu::list_operation>(&work)) {
    return {.row = device + kernels_row,
            .name = fmt::format("list of {} commands", list->steps->size())};
  }
  if (const auto* write = std::get_if<gpu::write_operation>(&work)) {
    return transfer("upload", write->data.size());
  }
  if (const auto* read = std::get_if<gpu::read_operation>(&work)) {
    return transfer("download", read->destination.size());
  }
  if (const auto* copy = std::get_if<gpu::copy_operation>(&work)) {
    return transfer("copy", copy->size_bytes);
  }
  if (const auto* fill = std::get_if<gpu::fill_operation>(&work)) {
    return transfer("fill", fill->size_bytes);
  }
  if (const auto* call = std::get_if<messages::call_step>(&step.step)) {
    return {.row = device + kernels_row, .name = call->function};
  }
  return {.row = device + kernels_row,
          .name = std::holds_alternative<gpu::native_operation>(work) ? "native work" : "clock"};
}

std::string describe(const gpu::list_report& report, std::size_t steps) {
  if (report.steps_in_graphs == steps) {
    return "ran as a graph";
  }
  return report.steps_in_graphs == 0 ? "ran one by one: " + report.reason
                                     : fmt::format("{} ran in graphs, and the rest one by one: {}",
                                                   report.steps_in_graphs, report.reason);
}

} // namespace

gpu::clock_operation batch_trace::read_clock() {
  return {std::as_writable_bytes(std::span(&readings_->emplace_back(), 1)), readings_};
}

void batch_trace::append(std::vector<gpu::operation>& batch, gpu::operation next,
                         const bound_step& step) {
  if (spans_.empty()) {
    batch.emplace_back(read_clock());
  }
  if (auto* list = std::get_if<gpu::list_operation>(&next)) {
    list->report = std::make_shared<gpu::list_report>();
    lists_.push_back({spans_.size(), list->steps->size(), list->report});
  }
  spans_.emplace_back(describe(next, step, device_.device->info().name)).queue = queue_;
  batch.push_back(std::move(next));
  batch.emplace_back(read_clock());
}

void batch_trace::finish(const result<void>& outcome) {
  if (outcome) {
    for (auto reading = readings_->begin(); auto& span : spans_) {
      span.begin = std::chrono::nanoseconds(*reading++);
      span.duration = std::chrono::nanoseconds(*reading) - span.begin;
    }
    for (const list_span& each : lists_) {
      spans_[each.index].detail = describe(*each.report, each.steps);
    }
    device_.traces.add_from_device(client_, device_.name, spans_);
    return;
  }
  // A device that has failed does not say how far it came, so one span stands for the batch.
  const auto kernel = std::ranges::find_if(
      spans_, [](const auto& span) { return span.row.ends_with(kernels_row); });
  auto whole = kernel != spans_.end() ? *kernel : spans_.front();
  whole.name +=
      spans_.size() > 1 ? fmt::format(" and {} more: failed", spans_.size() - 1) : ": failed";
  whole.begin = began_;
  whole.detail = outcome.error().message;
  device_.traces.add(&client_, std::move(whole));
}

} // namespace gpubridge::actors
