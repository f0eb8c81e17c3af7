#include "cli/text_report.hpp"

#include <algorithm>
#include <array>
#include <map>

#include <fmt/format.h>

namespace gpubridge::cli {

namespace {

using row = std::vector<std::string>;

/// Enough of a hash to tell entries apart.
constexpr std::size_t short_id_digits = 12;

std::string table(const std::vector<row>& rows, std::string_view indent = "  ") {
  std::vector<std::size_t> widths;
  for (const auto& cells : rows) {
    widths.resize(std::max(widths.size(), cells.size()));
    for (std::size_t column = 0; column < cells.size(); ++column) {
      widths[column] = std::max(widths[column], cells[column].size());
    }
  }
  std::string text;
  for (const auto& cells : rows) {
    text += indent;
    for (std::size_t column = 0; column + 1 < cells.size(); ++column) {
      text += fmt::format("{:<{}}", cells[column], widths[column] + 2);
    }
    text += cells.back() + "\n";
  }
  return text;
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_time(std::chrono::duration<double> time) {
  return fmt::format("{:.1f} ms", time.count() * 1000);
}

/// Only the ways that something has taken, or could not take.
std::string describe_paths(const node_info& node, const messages::node_statistics& counts) {
  row carriers;
  for (std::size_t path = 0; const auto size_bytes : counts.bulk_bytes) {
    if (const auto* const name = messages::bulk_path_names.at(path++); size_bytes != 0) {
      carriers.push_back(fmt::format("{} {}", name, format_size(size_bytes)));
    }
  }
  auto text = carriers.empty() ? "" : fmt::format("  bulk data: {}\n", fmt::join(carriers, ", "));
  for (std::size_t index = 0; index < counts.devices.size(); ++index) {
    for (std::size_t path = 0;
         const auto& [uses, fallbacks, reason] : counts.devices[index].paths) {
      if (const auto* const name = messages::fast_path_names.at(path++); uses + fallbacks != 0) {
        text += fmt::format(
            "  {} {}: {}{}\n", node.devices.at(index).name, name, counted(uses, "use"),
            fallbacks == 0 ? "" : fmt::format(", {}: {}", counted(fallbacks, "fallback"), reason));
      }
    }
  }
  return text;
}

std::string describe(const node_status& status) {
  const auto& node = status.node;
  std::vector<row> devices;
  devices.reserve(node.devices.size());
  for (const auto& device : node.devices) {
    const bool is_cpu = device.target.is_cpu();
    const auto* unit = device.target.is_opencl() ? "compute unit" : "multiprocessor";
    devices.push_back({device.name,
                       device.model + (is_cpu ? "" : " (" + device.target.architecture + ")"),
                       format_size(device.memory_bytes),
                       counted(device.compute_units, is_cpu ? "thread" : unit)});
    if (!device.uuid.empty()) {
      devices.back().push_back(device.uuid);
    }
  }
  auto text = fmt::format("{}  process {}  {}\n{}", node.address, node.process_id,
                          node.compiler.empty() ? "no compiler" : node.compiler, table(devices));
  auto own_types = node.grain_types;
  std::erase_if(own_types, [](const std::string& type) { return type.starts_with("gpubridge."); });
  text += own_types.empty() ? "" : fmt::format("  grains: {}\n", fmt::join(own_types, ", "));
  text += status.counts ? describe_paths(node, *status.counts) : "";
  text += node.is_draining ? "  STOPPING\n" : "";
  for (const auto& problem : node.problems) {
    text += "  PROBLEM: " + problem + "\n";
  }
  return text;
}

std::string describe(const status_report& found) {
  std::string text;
  for (const auto& node : found.nodes) {
    text += describe(node);
  }
  return text;
}

std::string features_used(const kernel_metadata& metadata) {
  row used;
  for (const auto& [is_used, name] :
       {std::pair{metadata.uses_atomics, "atomics"},
        std::pair{metadata.uses_shared_memory, "shared memory"},
        std::pair{metadata.uses_dynamic_parallelism, "dynamic parallelism"},
        std::pair{metadata.extended.synchronises_grid, "grid synchronisation"}}) {
    if (is_used) {
      used.emplace_back(name);
    }
  }
  return fmt::format("{}", fmt::join(used, ", "));
}

/// Leaves out what the target cannot know.
std::string describe(const kernel_info& kernel) {
  const auto& metadata = kernel.metadata;
  const auto& extended = metadata.extended;
  std::vector<row> rows;
  if (metadata.required_registers != 0) {
    rows.push_back({"registers", fmt::format("{} a thread", metadata.required_registers)});
    rows.push_back({"stack", extended.stack_bytes == unbounded_stack
                                 ? "unbounded; --gpu-stack-bytes sets what a thread gets"
                                 : fmt::format("{} bytes a thread", extended.stack_bytes)});
    rows.push_back({"spills", fmt::format("{} bytes stored, {} loaded", extended.spill_store_bytes,
                                          extended.spill_load_bytes)});
  }
  rows.push_back(
      {"shared memory", fmt::format("{} static bytes a block", metadata.required_shared_memory)});
  rows.push_back(
      {"block size", fmt::format("at most {}", counted(extended.thread_limit, "thread"))});
  if (extended.resident_blocks != 0) {
    rows.push_back(
        {"occupancy", fmt::format("{}%, with {} of {} a multiprocessor", extended.occupancy_percent,
                                  counted(extended.resident_blocks, "block"),
                                  counted(metadata.preferred_block_size, "thread"))});
  }
  if (auto used = features_used(metadata); !used.empty()) {
    rows.push_back({"uses", std::move(used)});
  }
  return (kernel.signature.empty() ? kernel.name : kernel.signature) + "\n" + table(rows);
}

std::string describe(const compile_report& found) {
  const auto& code = *found.built.code;
  const auto size = code.deferred.empty() ? format_size(code.binary.size()) + " of code"
                                          : format_size(code.ptx.size()) + " of PTX";
  auto text = fmt::format("{} for {}: {}, {}, {}\n", code.name, code.target.architecture,
                          counted(found.kernels.size(), "kernel"), size,
                          found.built.cache == cache_level::miss
                              ? "compiled in " + format_time(code.compile_time)
                              : fmt::format("from the {} cache", to_string(found.built.cache)));
  for (const auto& kernel : found.kernels) {
    text += "\n" + describe(kernel);
  }
  return text;
}

std::string describe(const run_report& /*found*/) {
  return {};
}

std::string describe(const reduce_report& found) {
  return to_string(found.value) + "\n";
}

/// An entry and the nodes that have it.
struct held_entry {
  cache_entry entry;
  row nodes;
};

/// The nodes of a machine share one folder, so a line for each would repeat most of the list.
std::vector<held_entry> distinct(const std::vector<cache_entry>& entries) {
  std::vector<held_entry> merged;
  std::map<std::string_view, std::size_t> places;
  for (const auto& entry : entries) {
    const auto [place, is_new] = places.try_emplace(entry.id, merged.size());
    if (is_new) {
      merged.push_back({entry, {}});
    }
    merged[place->second].nodes.push_back(entry.node);
  }
  return merged;
}

std::string total_of(const std::vector<held_entry>& entries) {
  std::uint64_t size_bytes = 0;
  for (const auto& held : entries) {
    size_bytes += held.entry.size_bytes;
  }
  return fmt::format("{} {}, {}\n", entries.size(), entries.size() == 1 ? "entry" : "entries",
                     format_size(size_bytes));
}

std::string describe(const call_report& found) {
  return found.answer + "\n";
}

std::string describe(const cache_list_report& found) {
  const auto entries = distinct(found.entries);
  std::vector<row> rows{{"ID", "TARGET", "SIZE", "SOURCE", "NODES"}};
  for (const auto& [entry, nodes] : entries) {
    rows.push_back({entry.id.substr(0, short_id_digits), entry.architecture,
                    format_size(entry.size_bytes), entry.name,
                    fmt::format("{}", fmt::join(nodes, " "))});
  }
  return (entries.empty() ? "" : table(rows, "")) + total_of(entries);
}

std::string describe(const worded_report& found) {
  return found.text;
}

std::string describe(const cache_clear_report& found) {
  return "cleared " + total_of(distinct(found.entries));
}

std::string describe(const certs_report& found) {
  static const std::map<std::string, std::string> uses{
      {"ca.pem", "for every node and client"},
      {"ca.key", "signs new certificates; keep it off the nodes"},
      {"node.pem", "for every node"},
      {"node.key", "for every node; secret"},
      {"client.pem", "for every client"},
      {"client.key", "for every client; secret"}};
  std::vector<row> rows;
  rows.reserve(found.written.size());
  for (const auto& file : found.written) {
    rows.push_back({file.string(), uses.at(file.filename().string())});
  }
  return table(rows, "");
}

std::string describe(const doctor_report& found) {
  std::vector<row> rows;
  for (const auto& each : found.findings) {
    rows.push_back({std::string(to_text(each.state)), each.subject, each.message});
    if (!each.remedy.empty()) {
      rows.push_back({"", "", "To mend it: " + each.remedy});
    }
  }
  return table(rows, "");
}

std::vector<row> participants(const report& found) {
  std::vector<row> rows;
  if (const auto* run = std::get_if<run_report>(&found)) {
    rows.push_back({run->device.node, run->device.name, run->device.model,
                    fmt::format("{} (cache: {})", run->kernel, to_string(run->cache))});
  }
  if (const auto* reduction = std::get_if<reduce_report>(&found)) {
    for (const auto& [device, elements] : reduction->portions) {
      rows.push_back({device.node, device.name, device.model, counted(elements, "element")});
    }
  }
  return rows;
}

} // namespace

std::string to_text(const report& found) {
  return std::visit([](const auto& specific) { return describe(specific); }, found);
}

std::string to_verbose_text(const report& found, const std::vector<stage_time>& stages) {
  const auto devices = participants(found);
  std::vector<row> times;
  times.reserve(stages.size());
  for (const auto& stage : stages) {
    times.push_back({stage.name, fmt::format("{:>12}", format_time(stage.elapsed))});
  }
  return (devices.empty() ? "" : "devices\n" + table(devices)) + "stages\n" + table(times);
}

std::string_view to_text(severity level) {
  switch (level) {
  case severity::note: return "note";
  case severity::warning: return "warning";
  default: return "error";
  }
}

std::string_view to_text(finding::verdict state) {
  constexpr std::array names{"ok", "skipped", "warning", "failed"};
  return names.at(static_cast<std::size_t>(state));
}

std::string to_text(const diagnostic& message) {
  const auto line = message.line == 0 ? "" : fmt::format(":{}", message.line);
  return fmt::format("{}{}: {}: {}\n", message.file.empty() ? "gpubridge" : message.file, line,
                     to_text(message.level), message.message);
}

std::string format_size(std::uint64_t size_bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto size = static_cast<double>(size_bytes);
  std::size_t unit = 0;
  for (; size >= 1024; size /= 1024) {
    ++unit;
  }
  return fmt::format("{:.{}f} {}", size, unit == 0 ? 0 : 1, units.at(unit));
}

} // namespace gpubridge::cli
