// A define such as N=256 would break every toolkit header that has a template parameter N. So each
// such header that the source names gets one of that name in memory, which NVRTC finds first. It
// undefines the defines, includes the real header by its path, and defines them again.

#include "gpu/compiler/toolchain/headers.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include <fmt/core.h>

#include "gpu/compiler/toolchain/standard_headers.hpp"
#include "gpu/compiler/toolchain/text.hpp"
#include "messages/linked_files.hpp"

namespace gpubridge::gpu::compiler {

namespace {

/// What nvcc's host compiler defines, as far as sources ask for it. The toolkit's headers must not
/// see these, as they would then ask for the system's.
constexpr auto platform_defines = std::to_array<std::string_view>({
    "__NVCC__",
    "__GNUC__=12",
    "__linux__",
    "__linux",
    "__unix__",
    "__unix",
    "BYTE_ORDER=1234",
    "LITTLE_ENDIAN=1234",
    "BIG_ENDIAN=4321",
#ifdef __x86_64__
    "__x86_64__",
    "__x86_64",
    "__amd64__",
#else
    "__aarch64__",
#endif
});

/// How data is laid out, which holds for every source.
constexpr auto layout_defines = std::to_array<std::string_view>({"__BYTE_ORDER__=1234",
                                                                 "__FLOAT_WORD_ORDER__=1234",
                                                                 "__ORDER_LITTLE_ENDIAN__=1234",
                                                                 "__ORDER_BIG_ENDIAN__=4321",
                                                                 "__ORDER_PDP_ENDIAN__=3412",
                                                                 "__BYTE_ORDER=1234",
                                                                 "__LITTLE_ENDIAN=1234",
                                                                 "__BIG_ENDIAN=4321",
                                                                 "__CHAR_BIT__=8",
                                                                 "__WORDSIZE=64",
                                                                 "_LP64",
                                                                 "__SIZEOF_SHORT__=2",
                                                                 "__SIZEOF_INT__=4",
                                                                 "__SIZEOF_LONG__=8",
                                                                 "__SIZEOF_LONG_LONG__=8",
                                                                 "__SIZEOF_INT128__=16",
                                                                 "__SIZEOF_FLOAT__=4",
                                                                 "__SIZEOF_DOUBLE__=8",
                                                                 "__SIZEOF_POINTER__=8",
                                                                 "__SIZEOF_PTRDIFF_T__=8",
                                                                 "__SIZEOF_SIZE_T__=8",
                                                                 "__SIZEOF_WCHAR_T__=4"});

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

/// The names that the directives of a source and its headers mention.
struct directives {
  std::set<std::string_view> included;
  std::set<std::string_view> defined;
  std::set<std::string_view> undefined;
  std::set<std::string_view> tested;

  explicit directives(const source& code) {
    read(code.text);
    for (const auto& each : code.options.headers) {
      read(each.text);
    }
  }

  void read(std::string_view text) {
    while (!text.empty()) {
      if (auto line = trimmed(take_until(text, '\n')); consume(line, "#")) {
        line = trimmed(line);
        const auto keyword = take_identifier(line);
        note(keyword, trimmed(line));
      }
    }
  }

  void note(std::string_view keyword, std::string_view operand) {
    if (keyword == "include" && (consume(operand, "<") || consume(operand, "\""))) {
      included.insert(operand.substr(0, operand.find_first_of(">\"")));
    } else if (keyword == "define" || keyword == "undef") {
      (keyword == "define" ? defined : undefined).insert(take_identifier(operand));
    } else if (keyword.starts_with("if") || keyword == "elif") {
      for (; !operand.empty(); operand.remove_prefix(operand.empty() ? 0 : 1)) {
        tested.insert(take_identifier(operand));
      }
    }
  }

  /// NVRTC has no push_macro, so a macro that the source changes could not be restored.
  bool changes(std::string_view macro) const {
    return undefined.contains(macro) || (defined.contains(macro) && !tested.contains(macro));
  }
};

std::string shielded(std::string_view text) {
  return fmt::format("#ifdef __gpubridge_hiding\n{0}\n#else\n#include \"{1}\"\n{0}\n"
                     "#include \"{2}\"\n#endif\n",
                     text, hiding_header, restoring_header);
}

bool is_given(const source& code, std::string_view define) {
  return std::ranges::count(code.options.defines, name_of(define), name_of) != 0;
}

/// Those of the platform's defines that a source tests. One that knows NVRTC is not told that it
/// has another compiler.
std::vector<std::string_view> presumed_defines(const source& code, const directives& seen) {
  std::vector<std::string_view> presumed;
  std::ranges::copy_if(platform_defines, std::back_inserter(presumed), [&](auto define) {
    const auto name = name_of(define);
    const bool names_compiler = name == "__NVCC__" || name == "__GNUC__";
    return seen.tested.contains(name) && !is_given(code, define) &&
           !(names_compiler && seen.tested.contains("__CUDACC_RTC__"));
  });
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
    const auto folder = std::ranges::find_if(search_path, [&](const auto& candidate) {
      std::error_code absent;
      return !name.starts_with('/') && !contains(name, "..") &&
             is_regular_file(candidate / name, absent);
    });
    if (folder != search_path.end() && std::ranges::count(supplied, name, &header::name) == 0) {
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
  auto headers = standard_headers(search_path, spoken.whole_library ? nullptr : &code);
  const directives seen(code);
  auto prelude = fmt::format(
      "{}{}#include <{}>\n", spoken.nvcc_types ? "" : "#define __gpubridge_nvrtc_types\n",
      spoken.nvcc_functions ? "" : "#define __gpubridge_nvrtc_functions\n", overloads_header_name);
  std::vector<std::string_view> hidden;
  if (spoken.nvcc_macros) {
    prelude += includes_for_tested_macros(seen);
    hidden = presumed_defines(code, seen);
  }
  std::ranges::copy_if(layout_defines, std::back_inserter(hidden), [&](auto define) {
    return messages::mentions(code, name_of(define)) && !is_given(code, define);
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
  return !presumed_defines(code, seen).empty() || !includes_for_tested_macros(seen).empty();
}

} // namespace gpubridge::gpu::compiler
