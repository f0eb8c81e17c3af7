#include "tests/gpu/conformance/programs/workbench.hpp"

#include <cstdlib>
#include <map>
#include <set>

#include <fmt/format.h>

#include "client/programs/source/nvcc.hpp"
#include "tests/gpu/compiler/compile.hpp"
#include "tests/gpu/compiler/toolkit.hpp"

namespace gpubridge::test {
namespace {

[[noreturn]] void skip_all(std::string_view reason) {
  fmt::print("Skipped: {}.\n", reason);
  std::exit(skipped_status);
}

/// The types that a host program must agree with.
std::string interface_of(const compiled_code& code) {
  std::set<std::string> lines;
  for (const auto& kernel : code.kernels) {
    auto line = kernel.signature;
    for (const auto& each : kernel.metadata.extended.parameters) {
      line += fmt::format(" {}", each.size_bytes);
    }
    lines.insert(line);
  }
  for (const auto& variable : code.variables) {
    if (variable.is_used) {
      lines.insert(fmt::format("{} {}", variable.name, variable.size_bytes));
    }
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

/// It takes the way of a file with host code, and must declare what it does with NVRTC.
std::string ptx_from_nvcc(std::string_view text, const std::string& architecture) {
  const auto nvcc = toolkit_program("nvcc");
  if (nvcc.empty() ||
      output_of({nvcc, "--list-gpu-arch"}).find(architecture) == std::string::npos) {
    skip_all("there is no nvcc that compiles for " + architecture);
  }
  const compile_target target{"sm" + architecture.substr(architecture.find('_'))};
  const source with_main{"#include <cstdio>\n" + std::string(text) + "\nint main() {}\n"};
  const auto made = client::compile_with_nvcc({with_main, {}, target}, {.program = nvcc});
  auto ptx = must(made.map_error([](const auto& failure) { return failure.cause; }));
  CHECK(interface_of(*must(try_compile(ptx, target))) ==
        interface_of(*must(try_compile({.text = std::string(text)}, target))));
  return std::move(ptx.text);
}

std::string ptx_from_nvrtc(std::string_view text, const std::string& architecture) {
  const auto code = try_compile({.text = std::string(text)}, {architecture});
  if (!code && code.error().code == errc::invalid_argument) {
    skip_all(code.error().message);
  }
  return must(code)->ptx;
}

std::string chosen_compiler() {
  const char* const chosen = std::getenv("GPUBRIDGE_TEST_PTX");
  return chosen != nullptr ? chosen : "";
}

/// Starts each kernel with idle instructions, so that the CPU device takes it for a long one.
std::string lengthened(std::string ptx) {
  std::string idle = "{ .reg .f32 idle;";
  for (int count = 0; count < 1200; ++count) {
    idle += "rcp.rn.f32 idle, idle;";
  }
  for (auto at = ptx.find(".entry "); at != std::string::npos; at = ptx.find(".entry ", at + 1)) {
    ptx.insert(ptx.find('{', at) + 1, idle + '}');
  }
  return ptx;
}

/// `name` is as in GPUBRIDGE_TEST_PTX, or empty.
program_on_device load_through(rig& on, std::string_view text, const std::string& name) {
  const bool checks = chosen_compiler() == "check";
  const bool lengthens = chosen_compiler() == "long";
  if (name.empty() && !checks && !lengthens) {
    return on.load(text);
  }
  static std::map<std::string, std::shared_ptr<const compiled_code>> built;
  auto& code = built[name + std::string(text)];
  if (!code) {
    source given{.text = std::string(text)};
    if (const auto colon = name.find(':'); colon != std::string::npos) {
      const auto number = name.substr(colon + 1);
      given = {name.starts_with("nvcc:") ? ptx_from_nvcc(text, "compute_" + number)
                                         : ptx_from_nvrtc(text, "sm_" + number),
               "kernels.ptx", language::ptx};
    }
    if (lengthens) {
      given = {lengthened(name.starts_with("nvrtc:") ? given.text : ptx_from_nvrtc(text, "sm_80")),
               "kernels.ptx", language::ptx};
    }
    given.options.check_bounds = checks;
    code = on.build(given);
  }
  return {code, must(on.try_load(code))};
}

} // namespace

workbench::workbench(std::string_view cuda_source)
    : rig(open_back_end), program_(load_through(*this, cuda_source, chosen_compiler())) {}

workbench::workbench(std::string_view cuda_source, int architecture)
    : rig(open_back_end), program_(load_through(*this, cuda_source,
                                                architecture > 0 && device().info().target.is_cpu()
                                                    ? fmt::format("nvrtc:{}", architecture)
                                                    : "")) {}

bool excluded_before(int architecture) {
  const auto target = rig(open_back_end).device().info().target;
  const bool is_older = !target.is_cpu() && std::stoi(target.architecture.substr(3)) < architecture;
  if (is_older) {
    MESSAGE("excluded on this GPU: it needs sm_", architecture);
  }
  return is_older;
}

} // namespace gpubridge::test
