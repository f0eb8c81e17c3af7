// A define such as N=256 would break every toolkit header that has a template parameter N. So each
// such header that the source names gets one of that name in memory, which NVRTC finds first. It
// undefines the defines, includes the real header by its path, and defines them again.

#include "gpu/compiler/toolchain/headers.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "gpu/compiler/toolchain/directives.hpp"
#include "gpu/compiler/toolchain/platform.hpp"
#include "gpu/compiler/toolchain/standard_headers.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

constexpr auto toolkit_prefixes = std::to_array<std::string_view>(
    {"_", "NDEBUG", "CCCL_", "CUB_", "CUDA_", "CURAND_", "LIBCUDACXX_", "NV_", "THRUST_"});

constexpr std::string_view hiding_header = "(hide defines)";
constexpr std::string_view restoring_header = "(restore defines)";

std::string_view name_of(std::string_view define) {
  return take_identifier(define);
}

std::string directive_for(std::string_view define) {
  const bool has_value = contains(define, "=");
  const auto head = take_until(define, '=');
  return fmt::format("#undef {}\n#define {} {}\n", name_of(head), head, has_value ? define : "1");
}

std::string shielded(std::string_view text) {
  return fmt::format("#ifdef __gpubridge_hiding\n{0}\n#else\n#include \"{1}\"\n{0}\n"
                     "#include \"{2}\"\n#endif\n",
                     text, hiding_header, restoring_header);
}

bool is_given(const source& code, std::string_view define) {
  return std::ranges::count(code.options.defines, name_of(define), name_of) != 0;
}

/// Those of the platform's defines that a source tests. One that knows NVRTC is not told that it
/// has another compiler. The toolkit's headers must not see these, as they would then ask for the
/// system's.
std::vector<std::string_view> presumed_defines(const source& code, const directives& seen) {
  std::vector<std::string_view> presumed;
  const auto add = [&](std::span<const std::string_view> defines) {
    std::ranges::copy_if(defines, std::back_inserter(presumed), [&](auto define) {
      return seen.tested.contains(name_of(define)) && !is_given(code, define);
    });
  };
  add(system_defines());
  if (!seen.tested.contains("__CUDACC_RTC__")) {
    add(compiler_defines());
  }
  return presumed;
}

std::string includes_for_tested_macros(const directives& seen) {
  std::string includes;
  for (const auto macro : seen.tested) {
    if (const auto name = header_of_implicit_macro(macro)) {
      includes += fmt::format("#include <{}>\n", *name);
    }
  }
  return includes;
}

/// The folder of the toolkit that has a header, if any does.
const std::filesystem::path* folder_with(std::string_view name,
                                         const std::vector<std::filesystem::path>& search_path) {
  const auto folder = std::ranges::find_if(search_path, [&](const auto& candidate) {
    std::error_code absent;
    return !name.starts_with('/') && !contains(name, "..") &&
           is_regular_file(candidate / name, absent);
  });
  return folder != search_path.end() ? &*folder : nullptr;
}

/// Adds what keeps `defines` out of `supplied` and out of the toolkit's headers.
void shield_from(const std::vector<std::string_view>& defines, std::vector<header>& supplied,
                 const directives& seen, const std::vector<std::filesystem::path>& search_path) {
  std::string hide = "#define __gpubridge_hiding\n";
  std::string restore = "#undef __gpubridge_hiding\n";
  for (const auto define : defines) {
    if (!seen.changes(name_of(define))) {
      hide += fmt::format("#undef {}\n", name_of(define));
      restore += directive_for(define);
    }
  }
  for (const auto name : seen.included) {
    const auto* folder = folder_with(name, search_path);
    if (folder != nullptr && std::ranges::count(supplied, name, &header::name) == 0) {
      supplied.push_back(
          {std::string(name), fmt::format("#include \"{}\"", (*folder / name).string())});
    }
  }
  for (auto& each : supplied) {
    each.text = shielded(each.text);
  }
  supplied.push_back({std::string(hiding_header), hide});
  supplied.push_back({std::string(restoring_header), restore});
}

} // namespace

std::vector<header> headers_for(const source& code, const dialect& spoken,
                                const std::vector<std::filesystem::path>& search_path) {
  auto headers = standard_headers(spoken.whole_library ? nullptr : &code);
  const directives seen(code);
  auto prelude = fmt::format("#undef NULL\n#define NULL 0L\n{}{}#include <{}>\n",
                             spoken.nvcc_types ? "" : "#define __gpubridge_nvrtc_types\n",
                             spoken.nvcc_functions ? "" : "#define __gpubridge_nvrtc_functions\n",
                             overloads_header_name);
  std::vector<std::string_view> hidden;
  if (spoken.nvcc_macros) {
    prelude += includes_for_tested_macros(seen);
    hidden = presumed_defines(code, seen);
  }
  std::ranges::copy_if(layout_defines(), std::back_inserter(hidden), [&](auto define) {
    return seen.reserved.contains(name_of(define)) && !is_given(code, define);
  });
  for (const auto define : hidden) {
    prelude += directive_for(define);
  }
  for (const auto& define : code.options.defines) {
    prelude += directive_for(define);
    if (!is_for_toolkit(define)) {
      hidden.emplace_back(define);
    }
  }
  if (!hidden.empty()) {
    shield_from(hidden, headers, seen, search_path);
  }
  for (const auto name : seen.sought) {
    if (spoken.nvcc_macros && is_system_header(name)) {
      headers.push_back({std::string(name), fmt::format("#error <{}> is for the host\n", name)});
    }
  }
  headers.push_back({std::string(prelude_name), prelude});
  const auto& own = code.options.headers;
  std::erase_if(headers, [&](const header& supplied) {
    return std::ranges::count(own, supplied.name, &header::name) != 0;
  });
  headers.insert(headers.end(), own.begin(), own.end());
  return headers;
}

bool is_for_toolkit(std::string_view define) {
  return std::ranges::any_of(toolkit_prefixes,
                             [&](auto prefix) { return define.starts_with(prefix); });
}

bool tests_nvcc_macros(const source& code) {
  const directives seen(code);
  return !presumed_defines(code, seen).empty() || !includes_for_tested_macros(seen).empty() ||
         std::ranges::any_of(seen.sought, is_system_header);
}

bool seeks_unknown_header(const source& code,
                          const std::vector<std::filesystem::path>& search_path) {
  const directives seen(code);
  if (seen.sought.empty()) {
    return false;
  }
  const auto supplied = headers_for(code, {}, search_path);
  return std::ranges::any_of(seen.sought, [&](std::string_view name) {
    return std::ranges::count(supplied, name, &header::name) == 0 &&
           folder_with(name, search_path) == nullptr;
  });
}

} // namespace gpubridge::gpu::compiler
