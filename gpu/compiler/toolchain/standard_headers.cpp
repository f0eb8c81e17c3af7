#include "gpu/compiler/toolchain/standard_headers.hpp"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include "messages/linked_files.hpp"
#include "os/files.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

namespace fs = std::filesystem;

struct shim {
  std::string_view name;
  std::string_view text;
};

constexpr auto written_shims = std::to_array<shim>({
#include "shims.inc"
});

/// A standard header that libcu++ has under cuda/std/.
struct library_header {
  std::string_view name;
  /// Its common names. Each also stands for its forms with _t and _v.
  std::string_view exports{};
  /// The stand-in for those of its classes that libcu++ lays out otherwise than the host.
  std::string_view own_classes{};
};

constexpr auto library_headers = std::to_array<library_header>({
    {"array", "size tuple_element tuple_size", "gpubridge_array.h"},
    {"atomic",
     "atomic_ref atomic_thread_fence memory_order "
     "memory_order_acq_rel memory_order_acquire memory_order_relaxed "
     "memory_order_release memory_order_seq_cst",
     "gpubridge_atomic.h"},
    {"bit", "bit_ceil bit_floor bit_width countl_one countl_zero countr_one countr_zero "
            "has_single_bit popcount rotl rotr"},
    {"complex", "", "gpubridge_complex.h"},
    {"concepts", "convertible_to derived_from floating_point integral same_as signed_integral "
                 "unsigned_integral"},
    {"functional",
     "bit_and bit_or bit_xor cref divides equal_to greater greater_equal invoke less "
     "less_equal logical_and logical_not logical_or minus modulus multiplies negate "
     "not_equal_to plus ref reference_wrapper",
     "gpubridge_tuple.h"},
    {"initializer_list"},
    {"iterator", "advance begin distance end iterator_traits next prev reverse_iterator size"},
    {"limits", "numeric_limits"},
    {"numbers", "numbers"},
    {"numeric", "accumulate gcd inner_product iota lcm partial_sum reduce"},
    {"optional", "make_optional nullopt optional"},
    {"ratio", "kilo mega micro milli nano ratio ratio_add ratio_divide ratio_multiply"},
    {"span", "dynamic_extent span", "gpubridge_span.h"},
    {"tuple", "ignore tuple_element tuple_size", "gpubridge_tuple.h"},
    {"type_traits",
     "add_const add_pointer alignment_of bool_constant common_type conditional conjunction decay "
     "disjunction enable_if extent false_type integral_constant invoke_result is_arithmetic "
     "is_array is_base_of is_class is_const is_constructible is_convertible is_empty is_enum "
     "is_floating_point is_integral is_pointer is_reference is_same is_scalar is_signed "
     "is_standard_layout is_trivially_copyable is_unsigned is_void make_signed make_unsigned "
     "negation remove_const remove_cv remove_extent remove_pointer remove_reference true_type "
     "underlying_type void_t",
     "gpubridge_classes.h"},
    {"utility", "as_const declval exchange get index_sequence integer_sequence make_index_sequence "
                "make_integer_sequence make_pair pair swap"},
    {"variant", "get get_if holds_alternative monostate variant visit"},
});

/// A header of the toolkit that declares, for NVRTC alone, what a stand-in does, and otherwise.
struct contradiction {
  /// The end of its path.
  std::string_view toolkit_header;
  std::string_view stand_in;
};

constexpr auto contradictions = std::to_array<contradiction>({
    {"/__cstddef/types.h", "gpubridge_offsetof.h"},
    {"/__cuda/climits_prelude.h", "gpubridge_limits.h"},
    {"/__cuda/cstddef_prelude.h", "gpubridge_offsetof.h"},
    {"/__cuda/cstdint_prelude.h", "gpubridge_stdint.h"},
    {"/cuda/std/cfloat", "float.h"},
    {"/cuda/std/climits", "gpubridge_limits.h"},
    {"/cuda/std/cmath", "gpubridge_infinity.h"},
    {"/cuda/std/cstddef", "gpubridge_offsetof.h"},
    {"/cuda/std/cstdint", "gpubridge_stdint.h"},
    {"/cuda_awbarrier_helpers.h", "gpubridge_stdint.h"},
    {"/cuda_pipeline_helpers.h", "gpubridge_stdint.h"},
    {"/detail/libcxx/include/cmath", "gpubridge_infinity.h"},
});

/// The name that a `#define`, or a type's alias at its very start, declares on this line.
std::string_view name_declared_by(std::string_view line) {
  if (consume(line, "typedef ")) {
    line = take_until(line, ';');
    return line.substr(line.rfind(' ') + 1);
  }
  if (consume(line, "#")) {
    line = trimmed(line);
    line = consume(line, "define ") ? trimmed(line) : "";
  } else if (!consume(line, "using ")) {
    return {};
  }
  return take_identifier(line);
}

std::set<std::string_view> names_declared_in(std::string_view stand_in) {
  std::set<std::string_view> names;
  for (auto text = std::ranges::find(written_shims, stand_in, &shim::name)->text; !text.empty();) {
    names.insert(name_declared_by(take_until(text, '\n')));
  }
  names.erase("");
  return names;
}

/// `text` without the lines that declare what `stand_in` does.
std::string deferring_to(std::string_view stand_in, std::string_view text) {
  const auto taken = names_declared_in(stand_in);
  auto amended = fmt::format("#include <{}>\n#line 1\n", stand_in);
  while (!text.empty()) {
    const auto line = take_until(text, '\n');
    const auto bare = trimmed(line);
    // That macro declares int_fast16_t and its kin.
    const bool is_taken =
        taken.contains(name_declared_by(bare)) || bare.starts_with("_LIBCUDACXX_ADDITIONAL_INTS(");
    amended.append(is_taken ? "" : line) += '\n';
  }
  return amended;
}

std::string declarations_for(std::string_view exports, const source& code) {
  std::string declarations;
  while (!exports.empty()) {
    const std::string stem(take_until(exports, ' '));
    for (const auto& name : {stem, stem + "_t", stem + "_v"}) {
      // libcu++ declares these two in `std` itself.
      if (name != "tuple_element" && name != "tuple_size" && messages::mentions(code, name)) {
        declarations += fmt::format("using ::cuda::std::{}; ", name);
      }
    }
  }
  return declarations;
}

std::string text_of(const library_header& library, const source* only_names_in) {
  auto text =
      fmt::format("#if !__has_include(<cuda/std/{0}>)\n"
                  "#error <{0}> needs a newer CUDA Toolkit: this one has no <cuda/std/{0}>\n"
                  "#endif\n"
                  "#include <cuda/std/{0}>\n#include <gpubridge_std_math.h>\n",
                  library.name);
  if (only_names_in != nullptr) {
    text +=
        fmt::format("namespace std {{ {} }}\n", declarations_for(library.exports, *only_names_in));
  } else {
    // Where a stand-in declares `get`, that hides the overloads which come later.
    text += fmt::format("#include <gpubridge_classes.h>\n"
                        "namespace std {{ using namespace ::cuda::std; {} }}\n",
                        after_word(library.exports, "get") ? "using ::cuda::std::get;" : "");
  }
  return library.own_classes.empty() ? text
                                     : fmt::format("{}#include <{}>\n", text, library.own_classes);
}

} // namespace

std::optional<std::string> amended_toolkit_header(const fs::path& file, int nvrtc_version) {
  const auto path = file.lexically_normal().string();
  const auto* clash = std::ranges::find_if(contradictions, [&](const contradiction& each) {
    return path.ends_with(each.toolkit_header);
  });
  // Before CUDA 12.6, libcu++ includes its own headers as "climits" and the like, and NVRTC would
  // take the stand-ins of those names.
  const bool has_bare_includes = nvrtc_version < 1206 && contains(path, "/include/cuda/");
  if (clash == contradictions.end() && !has_bare_includes) {
    return std::nullopt;
  }
  constexpr std::uint64_t max_header_bytes = 1U << 20U;
  auto text = os::read_file(file, max_header_bytes);
  if (!text) {
    return std::nullopt;
  }
  if (has_bare_includes) {
    replace_all(*text, "include \"", "include \"./");
  }
  return clash != contradictions.end() ? deferring_to(clash->stand_in, *text) : std::move(*text);
}

std::vector<header> standard_headers(const source* only_names_in) {
  std::vector<header> headers;
  headers.reserve(written_shims.size() + library_headers.size());
  for (const auto& [name, text] : written_shims) {
    headers.push_back({std::string(name), std::string(text)});
  }
  for (const auto& library : library_headers) {
    headers.push_back({std::string(library.name), text_of(library, only_names_in)});
  }
  return headers;
}

bool is_implicitly_declared(std::string_view identifier) {
  // One-letter names are more likely the user's own slips.
  return identifier.size() > 1 && std::ranges::any_of(written_shims, [&](const shim& each) {
           return after_word(each.text, identifier).has_value();
         });
}

std::optional<std::string_view> header_of_implicit_macro(std::string_view macro) {
  static const auto by_header = [] {
    std::vector<std::pair<std::string_view, std::set<std::string_view>>> all;
    for (const std::string_view name : {"gpubridge_infinity.h", "gpubridge_limits.h",
                                        "gpubridge_offsetof.h", "math.h", "stdlib.h"}) {
      all.emplace_back(name, names_declared_in(name));
    }
    return all;
  }();
  for (const auto& [name, macros] : by_header) {
    if (macros.contains(macro)) {
      return name;
    }
  }
  return std::nullopt;
}

} // namespace gpubridge::gpu::compiler
