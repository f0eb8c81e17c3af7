#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <gpubridge/cluster.hpp>

#include "messages/npy_header.hpp"
#include "messages/observation.hpp"

/// What the commands find out. `text_report` and `json_report` each put it into words.
namespace gpubridge::cli {

struct stage_time {
  std::string name;
  std::chrono::duration<double> elapsed;
};

struct node_status {
  node_info node;
  /// Nothing if it has not answered in time.
  std::optional<messages::node_statistics> counts;
};

struct status_report {
  std::vector<node_status> nodes;
};

struct compile_report {
  compilation built;
  /// Those that were asked for.
  std::vector<kernel_info> kernels;
};

struct written_array {
  std::filesystem::path path;
  dtype type;
  array_shape shape;
};

struct run_report {
  device_info device;
  std::string kernel;
  cache_level cache;
  std::vector<written_array> outputs;
};

struct reduce_report {
  std::string operation;
  scalar value;
  std::uint64_t elements;
  std::vector<reducer_portion> portions;
};

struct cache_list_report {
  std::vector<cache_entry> entries;
};

struct cache_clear_report {
  /// What the disk caches held just before.
  std::vector<cache_entry> entries;
};

struct call_report {
  std::string grain;
  std::string method;
  /// In JSON.
  std::string answer;
};

/// One that its command has put into words itself.
struct worded_report {
  std::string text{};
  /// An object.
  std::string json = "{}";
};

struct certs_report {
  std::vector<std::filesystem::path> written;
};

/// What `doctor` has found of one thing.
struct finding {
  enum class verdict : std::uint8_t { ok, skipped, warning, failed };

  std::string subject;
  verdict state = verdict::ok;
  std::string message;
  /// For a warning or a failure, what to do.
  std::string remedy{};
};

struct doctor_report {
  std::vector<finding> findings;

  bool is_healthy() const {
    return std::ranges::count(findings, finding::verdict::failed, &finding::state) == 0;
  }
};

using report =
    std::variant<status_report, compile_report, run_report, reduce_report, cache_list_report,
                 cache_clear_report, call_report, worded_report, certs_report, doctor_report>;

} // namespace gpubridge::cli
