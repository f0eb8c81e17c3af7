#include "client/tracing/timeline.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace gpubridge::client {

namespace {

using messages::trace_span;
using std::chrono::nanoseconds;

std::string quoted(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string in_microseconds(nanoseconds time) {
  const auto count = std::max(time, nanoseconds()).count();
  return fmt::format("{}.{:03}", count / 1000, count % 1000);
}

/// A node is a process of the timeline, and each track of a row a thread, whose spans must not
/// overlap. The text is written as it comes: a document in memory would take ten times the room.
class event_writer {
public:
  void add_node(const node_trace& traced, nanoseconds start) {
    ++process_;
    add_name("process_name", 0, traced.node.address);
    if (!traced.part) {
      return;
    }
    // By row, each track's thread at the time when it is free.
    std::map<std::string, std::multimap<nanoseconds, std::size_t>> rows;
    for (const auto& span : traced.part->spans) {
      auto& tracks = rows[span.row];
      if (tracks.empty() || tracks.begin()->first > span.begin) {
        tracks.emplace(span.begin, ++last_thread_);
        add_name("thread_name", last_thread_, span.row);
      }
      const auto thread = tracks.extract(tracks.begin()).mapped();
      tracks.emplace(span.begin + span.duration, thread);
      add_span(span, thread, traced.origin - start);
    }
  }

  std::string finish(const std::vector<std::string>& gaps) && {
    std::string listed;
    for (const auto& gap : gaps) {
      listed += (listed.empty() ? "" : ",") + quoted(gap);
    }
    return std::move(text_) + "\n],\"otherData\":{\"gaps\":[" + listed + "]}}\n";
  }

private:
  void add(std::string_view event) {
    text_ += text_.back() == '[' ? "\n" : ",\n";
    text_ += event;
  }

  void add_name(std::string_view kind, std::size_t thread, const std::string& name) {
    add(fmt::format(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}})", kind,
                    process_, thread, quoted(name)));
  }

  void add_span(const trace_span& span, std::size_t thread, nanoseconds offset) {
    std::string facts;
    facts += span.detail.empty() ? "" : ",\"detail\":" + quoted(span.detail);
    facts += span.size_bytes == 0 ? "" : fmt::format(",\"bytes\":{}", span.size_bytes);
    facts += span.queue == 0 ? "" : fmt::format(",\"queue\":{}", span.queue);
    add(fmt::format(R"({{"ph":"X","name":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{{{}}}}})",
                    quoted(span.name), process_, thread, in_microseconds(span.begin + offset),
                    in_microseconds(span.duration), facts.erase(0, 1)));
  }

  std::string text_ = R"({"displayTimeUnit":"ns","traceEvents":[)";
  std::size_t process_ = 0;
  /// Beyond every process's number, which Perfetto takes for that of its main thread.
  std::size_t last_thread_ = 1'000'000;
};

} // namespace

timeline make_timeline(std::vector<node_trace> nodes) {
  timeline whole;
  auto start = nanoseconds::max();
  for (auto& [node, origin, part] : nodes) {
    if (!part) {
      whole.gaps.push_back(fmt::format("all of {}: {}", node.address, part.error().message));
      continue;
    }
    if (part->dropped_spans != 0) {
      whole.gaps.push_back(fmt::format("the last {} spans of {}, which had no room for them",
                                       part->dropped_spans, node.address));
    }
    std::ranges::sort(part->spans, {},
                      [](const trace_span& span) { return std::tie(span.begin, span.duration); });
    start = part->spans.empty() ? start : std::min(start, origin + part->spans.front().begin);
  }
  event_writer events;
  for (const auto& node : nodes) {
    events.add_node(node, start);
  }
  whole.json = std::move(events).finish(whole.gaps);
  return whole;
}

} // namespace gpubridge::client
