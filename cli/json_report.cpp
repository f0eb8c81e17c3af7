#include "cli/json_report.hpp"

#include <cmath>

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "cli/text_report.hpp"

namespace gpubridge::cli {

namespace {

using json = nlohmann::ordered_json;

template <class T>
json describe_all(const std::vector<T>& values);

json describe(const extent& size) {
  return {size.x, size.y, size.z};
}

json describe(const device_info& device) {
  return {{"name", device.name},
          {"model", device.model},
          {"node", device.node},
          {"architecture", device.target.architecture},
          {"memory_bytes", device.memory_bytes},
          {"compute_units", device.compute_units},
          {"max_threads_per_block", device.max_threads_per_block},
          {"max_shared_bytes", device.max_shared_bytes},
          {"max_block", describe(device.max_block)},
          {"max_grid", describe(device.max_grid)},
          {"is_lost", device.is_lost},
          {"uuid", device.uuid},
          {"uses_nccl", device.uses_nccl}};
}

json describe(const node_status& status) {
  const auto& [node, counts] = status;
  json found{{"address", node.address},
             // Text, since many readers would round 64 random bits.
             {"incarnation", fmt::format("{:016x}", node.incarnation)},
             {"process_id", node.process_id},
             {"compiler", node.compiler},
             {"devices", describe_all(node.devices)},
             {"problems", node.problems},
             {"grain_types", node.grain_types},
             {"holds_store", node.holds_store},
             {"is_draining", node.is_draining},
             {"is_starting", node.is_starting},
             {"parent", node.parent}};
  if (!counts) {
    return found;
  }
  for (std::size_t path = 0; const auto size_bytes : counts->bulk_bytes) {
    found["bulk_bytes"][messages::bulk_path_names.at(path++)] = size_bytes;
  }
  for (std::size_t index = 0; index < counts->devices.size(); ++index) {
    for (std::size_t path = 0; const auto& each : counts->devices[index].paths) {
      if (const auto* const name = messages::fast_path_names.at(path++);
          !node.devices.at(index).machine.empty()) {
        found["devices"][index]["paths"][name] = {
            {"uses", each.uses}, {"fallbacks", each.fallbacks}, {"reason", each.reason}};
      }
    }
  }
  return found;
}

std::string_view name_of(parameter_kind kind) {
  switch (kind) {
  case parameter_kind::integer: return "integer";
  case parameter_kind::floating: return "floating";
  case parameter_kind::pointer: return "pointer";
  default: return "unknown";
  }
}

json describe(const parameter& taken) {
  return {{"size_bytes", taken.size_bytes},
          {"kind", name_of(taken.kind)},
          {"type", to_string(taken.type)},
          {"scalar", to_string(taken.scalar)},
          {"has_pointers", taken.has_pointers}};
}

json describe(const extended_metadata& extended) {
  return {{"thread_limit", extended.thread_limit},
          {"warp_size", extended.warp_size},
          {"min_compute_capability", extended.min_compute_capability},
          {"spill_store_bytes", extended.spill_store_bytes},
          {"spill_load_bytes", extended.spill_load_bytes},
          {"stack_bytes",
           extended.stack_bytes == unbounded_stack ? json() : json(extended.stack_bytes)},
          {"resident_blocks", extended.resident_blocks},
          {"occupancy_percent", extended.occupancy_percent},
          {"parameters", describe_all(extended.parameters)},
          {"synchronises_grid", extended.synchronises_grid}};
}

json describe(const kernel_metadata& metadata) {
  return {{"required_shared_memory", metadata.required_shared_memory},
          {"required_registers", metadata.required_registers},
          {"max_threads_per_block", metadata.max_threads_per_block},
          {"preferred_block_size", metadata.preferred_block_size},
          {"uses_atomics", metadata.uses_atomics},
          {"uses_shared_memory", metadata.uses_shared_memory},
          {"uses_dynamic_parallelism", metadata.uses_dynamic_parallelism},
          {"extended", describe(metadata.extended)}};
}

json describe(const kernel_info& kernel) {
  return {{"name", kernel.name},
          {"signature", kernel.signature},
          {"symbol", kernel.symbol},
          {"metadata", describe(kernel.metadata)}};
}

json describe(const variable_info& variable) {
  return {
      {"name", variable.name},
      {"symbol", variable.symbol},
      {"size_bytes", variable.size_bytes},
      {"type", to_string(variable.element.kind == parameter_kind::pointer ? dtype::u64
                                                                          : variable.element.type)},
      {"used", variable.is_used}};
}

json describe(const diagnostic& message) {
  return {{"severity", to_text(message.level)},
          {"file", message.file},
          {"line", message.line},
          {"message", message.message}};
}

json describe(const written_array& array) {
  return {{"path", array.path.string()}, {"dtype", to_string(array.type)}, {"shape", array.shape}};
}

json describe(const reducer_portion& portion) {
  auto object = describe(portion.device);
  object["elements"] = portion.elements;
  return object;
}

json describe(const cache_entry& entry) {
  return {{"node", entry.node},
          {"id", entry.id},
          {"name", entry.name},
          {"architecture", entry.architecture},
          {"size_bytes", entry.size_bytes}};
}

json describe(const stage_time& stage) {
  return {{"name", stage.name}, {"seconds", stage.elapsed.count()}};
}

/// JSON has no NaN or infinities, so those are text.
json describe_real(const scalar& number) {
  if (!is_floating(number.type)) {
    return std::visit([](auto value) { return json(value); }, number.value);
  }
  // By way of its shortest digits, or the f32 0.1 would show as 0.10000000149011612.
  const auto digits = to_string(number);
  const double value = std::strtod(digits.c_str(), nullptr);
  return std::isfinite(value) ? json(value) : json(digits);
}

json describe(const scalar& number) {
  const auto part = part_of(number.type);
  return is_complex(number.type) ? json{{"real", describe_real({part, number.value})},
                                        {"imag", describe_real({part, number.imaginary})}}
                                 : describe_real(number);
}

json describe(std::chrono::system_clock::time_point moment) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(moment)));
}

json describe(const status_report& found) {
  return {{"nodes", describe_all(found.nodes)}};
}

json describe(const compile_report& found) {
  const auto& code = *found.built.code;
  return {{"cache", to_string(found.built.cache)},
          {"id", code.id},
          {"name", code.name},
          {"architecture", code.target.architecture},
          {"compiled_at", describe(code.compiled_at)},
          {"compile_seconds", std::chrono::duration<double>(code.compile_time).count()},
          {"binary_bytes", code.binary.size()},
          {"kernels", describe_all(found.kernels)},
          {"variables", describe_all(code.variables)},
          {"diagnostics", describe_all(code.diagnostics)},
          {"resource_report", code.resource_report}};
}

json describe(const run_report& found) {
  return {{"kernel", found.kernel},
          {"cache", to_string(found.cache)},
          {"device", describe(found.device)},
          {"outputs", describe_all(found.outputs)}};
}

json describe(const reduce_report& found) {
  return {{"op", found.operation},          {"value", describe(found.value)},
          {"text", to_string(found.value)}, {"dtype", to_string(found.value.type)},
          {"elements", found.elements},     {"devices", describe_all(found.portions)}};
}

json describe(const call_report& found) {
  return {{"grain", found.grain}, {"method", found.method}, {"answer", json::parse(found.answer)}};
}

json describe(const cache_list_report& found) {
  return {{"entries", describe_all(found.entries)}};
}

json describe(const cache_clear_report& found) {
  return {{"cleared", describe_all(found.entries)}};
}

json describe(const worded_report& found) {
  return json::parse(found.json);
}

json describe(const certs_report& found) {
  return {{"written", std::vector<std::string>(found.written.begin(), found.written.end())}};
}

json describe(const finding& found) {
  return {{"subject", found.subject},
          {"state", to_text(found.state)},
          {"message", found.message},
          {"remedy", found.remedy}};
}

json describe(const doctor_report& found) {
  return {{"healthy", found.is_healthy()}, {"checks", describe_all(found.findings)}};
}

template <class T>
json describe_all(const std::vector<T>& values) {
  auto array = json::array();
  for (const auto& value : values) {
    array.push_back(describe(value));
  }
  return array;
}

} // namespace

std::string to_json(const report& found, const std::vector<stage_time>& stages) {
  auto document = std::visit([](const auto& specific) { return describe(specific); }, found);
  document["stages"] = describe_all(stages);
  return document.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

} // namespace gpubridge::cli
