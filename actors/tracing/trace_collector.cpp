#include "actors/tracing/trace_collector.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_recordings = 8;
constexpr std::uint64_t max_recording_bytes = std::uint64_t{32} << 20U;

/// A node's grains and agents are clients within its process.
bool is_wanted_by(const net::link* tracer, const net::link* client) {
  return client == nullptr || client == tracer || client->in_process();
}

} // namespace

result<messages::trace_clock> trace_collector::start(const net::link& client, std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  if (recordings_.size() == max_recordings && !recordings_.contains({&client, id})) {
    return fail(errc::overloaded,
                fmt::format("the node is recording {} traces, which is its limit", max_recordings));
  }
  const auto started_at = recordings_[{&client, id}].started_at;
  count_ = recordings_.size();
  return messages::trace_clock{now() - started_at};
}

result<messages::trace_part> trace_collector::finish(const net::link& client, std::uint64_t id) {
  std::unique_lock lock(mutex_);
  const auto finished = recordings_.extract({&client, id});
  count_ = recordings_.size();
  lock.unlock();
  if (!finished) {
    return fail(errc::stale_handle, "the node is not recording this trace");
  }
  auto& recorded = finished.mapped();
  messages::trace_part part{{}, recorded.dropped_spans};
  for (auto& [clock, line] : recorded.timelines) {
    for (auto& span : line.spans) {
      span.begin += line.offset - recorded.started_at;
      part.spans.push_back(std::move(span));
    }
  }
  return part;
}

void trace_collector::on_closed(const net::link& client) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(recordings_, [&](const auto& entry) { return entry.first.first == &client; });
  count_ = recordings_.size();
}

bool trace_collector::has_follower(const net::link* client) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(
      recordings_, [&](const auto& entry) { return is_wanted_by(entry.first.first, client); });
}

void trace_collector::add(const net::link* client, messages::trace_span span) {
  span.duration = now() - span.begin;
  record(client, {}, {}, {&span, 1});
}

void trace_collector::add_from_device(const net::link& client, const std::string& device,
                                      std::span<const messages::trace_span> spans) {
  record(&client, device, now() - spans.back().begin - spans.back().duration, spans);
}

void trace_collector::record(const net::link* client, const std::string& clock,
                             std::chrono::nanoseconds offset,
                             std::span<const messages::trace_span> spans) {
  const std::scoped_lock lock(mutex_);
  for (auto& [owner, trace] : recordings_) {
    if (!is_wanted_by(owner.first, client)) {
      continue;
    }
    auto& line = trace.timelines[clock];
    line.offset = std::min(line.offset, offset);
    for (const auto& span : spans) {
      trace.size_bytes += sizeof span + span.row.size() + span.name.size() + span.detail.size();
      if (trace.size_bytes <= max_recording_bytes) {
        line.spans.push_back(span);
      } else {
        ++trace.dropped_spans;
      }
    }
  }
}

} // namespace gpubridge::actors
