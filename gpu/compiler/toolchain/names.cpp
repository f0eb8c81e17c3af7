#include "gpu/compiler/toolchain/names.hpp"

#include <algorithm>
#include <array>

#include "gpu/compiler/toolchain/cubin.hpp"
#include "gpu/compiler/toolchain/standard_headers.hpp"
#include "messages/entry_lookup.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

constexpr auto builtin_types = std::to_array<std::pair<std::string_view, dtype>>({
    {"bool", dtype::boolean},
    {"char", dtype::i8},
    {"signed char", dtype::i8},
    {"unsigned char", dtype::u8},
    {"short", dtype::i16},
    {"unsigned short", dtype::u16},
    {"int", dtype::i32},
    {"unsigned int", dtype::u32},
    {"long", dtype::i64},
    {"unsigned long", dtype::u64},
    {"long long", dtype::i64},
    {"unsigned long long", dtype::u64},
    {"__half", dtype::f16},
    {"__nv_bfloat16", dtype::bf16},
    {"float", dtype::f32},
    {"double", dtype::f64},
});

/// CUDA's vectors are these names with a width. `cuComplex` is `float2`.
constexpr auto vector_types = std::to_array<std::pair<std::string_view, dtype>>({
    {"char", dtype::i8},
    {"uchar", dtype::u8},
    {"short", dtype::i16},
    {"ushort", dtype::u16},
    {"int", dtype::i32},
    {"uint", dtype::u32},
    {"long", dtype::i64},
    {"ulong", dtype::u64},
    {"longlong", dtype::i64},
    {"ulonglong", dtype::u64},
    {"dim", dtype::u32},
    {"__half", dtype::f16},
    {"__nv_bfloat16", dtype::bf16},
    {"float", dtype::f32},
    {"double", dtype::f64},
});

std::string_view unqualified(std::string_view type) {
  for (const std::string_view qualifier : {" restrict", " volatile", " const"}) {
    type.remove_suffix(type.ends_with(qualifier) ? qualifier.size() : 0);
  }
  return type;
}

dtype dtype_named(std::string_view type) {
  const auto* found = std::ranges::find_if(
      builtin_types, [&](const auto& builtin) { return builtin.first == unqualified(type); });
  return found != builtin_types.end() ? found->second : dtype::opaque;
}

std::vector<std::string_view> split_parameters(std::string_view list) {
  std::vector<std::string_view> types;
  int depth = 0;
  std::size_t start = 0;
  for (std::size_t at = 0; at < list.size(); ++at) {
    const auto sign = list.substr(at, 1);
    depth += static_cast<int>(contains("(<[{", sign)) - static_cast<int>(contains(")>]}", sign));
    if (depth == 0 || (depth == 1 && sign == ",")) {
      types.push_back(trimmed(list.substr(start + 1, at - start - 1)));
      start = at;
    }
  }
  return types;
}

/// The numbers in a builtin type, a vector, or a library's complex number or array.
dtype scalar_in(std::string_view type) {
  type = unqualified(type);
  for (auto [stem, scalar] : vector_types) {
    if (auto rest = type;
        consume(rest, stem) && !rest.empty() && contains("1234", rest.substr(0, 1)) &&
        (rest.size() == 1 || rest.substr(1) == "_16a" || rest.substr(1) == "_32a")) {
      return scalar;
    }
  }
  const auto name = type.substr(0, type.find('<'));
  const bool is_library =
      name.starts_with("std::") || name.starts_with("cuda::") || name.starts_with("thrust::");
  if (is_library && type.ends_with('>') &&
      (name.ends_with("::complex") || name.ends_with("::array"))) {
    const auto arguments = split_parameters(type.substr(name.size()));
    return arguments.empty() ? dtype::opaque : scalar_in(arguments.front());
  }
  if (type == "__half_raw" || type == "__half2_raw") {
    return dtype::f16;
  }
  return type == "__nv_bfloat16_raw" || type == "__nv_bfloat162_raw" ? dtype::bf16
                                                                     : dtype_named(type);
}

void add_type(parameter& described, std::string_view type) {
  const auto star = type.rfind(" (*");
  if (type.ends_with(']') && star != std::string_view::npos) { // As in "float const (*) [4]".
    described.kind = parameter_kind::pointer;
    described.has_pointers =
        contains(type.substr(star), "**") || contains(type.substr(0, star), "*");
    described.scalar = scalar_in(type.substr(0, star));
  } else if (type.ends_with('*')) {
    const auto target = unqualified(type.substr(0, type.size() - 1));
    described.kind = parameter_kind::pointer;
    described.has_pointers = target.ends_with('*');
    described.type = dtype_named(target);
    if (described.type == dtype::opaque) {
      described.scalar =
          scalar_in(target.substr(0, target.size() - (described.has_pointers ? 1 : 0)));
    }
  } else if (const auto value = dtype_named(type); value != dtype::opaque) {
    described.kind = is_floating(value) ? parameter_kind::floating : parameter_kind::integer;
    described.type = value;
  } else {
    described.scalar = scalar_in(type);
  }
}

/// Relocatable code puts "__nv_static_LENGTH_UNIT_" before each private symbol.
std::string_view without_unit(std::string_view symbol) {
  if (auto rest = symbol; consume(rest, "__nv_static_")) {
    const std::size_t length = leading_number(take_until(rest, '_'));
    return length < rest.size() ? rest.substr(length + 1) : symbol;
  }
  return symbol;
}

} // namespace

std::string readable_name(std::string_view symbol) {
  // Merging modules puts a suffix with "$" after a private symbol that two of them have.
  const auto mangled = without_unit(symbol);
  const auto stem = mangled.substr(0, mangled.find('$'));
  const auto readable = demangled(stem);
  if (readable == stem) {
    return std::string(mangled);
  }
  std::string_view text = readable;
  consume(text, "void "); // Only templates record that they return nothing.
  if (text.starts_with("_INTERNAL_")) {
    text = after(text, "::");
  }
  std::string name(text);
  replace_all(name, "(anonymous namespace)::", "");
  replace_all(name, replaced_function_prefix, "");
  return name;
}

std::string_view outermost_name(std::string_view symbol) {
  symbol = without_unit(symbol);
  auto rest = symbol;
  if (!consume(rest, "_Z")) {
    return symbol;
  }
  // Marks for what is local, nested, constant or static come first, then each part with its length.
  rest.remove_prefix(std::min(rest.find_first_not_of("ZNKL"), rest.size()));
  while (!rest.empty() && is_digit(rest.front())) {
    const auto length = leading_number(rest);
    rest.remove_prefix(std::ranges::find_if_not(rest, is_digit) - rest.begin());
    const auto part = rest.substr(0, length);
    if (!part.starts_with("_INTERNAL_") && !part.starts_with("_GLOBAL__N_")) {
      return part;
    }
    rest.remove_prefix(part.size());
  }
  return symbol;
}

bool is_toolkit_symbol(std::string_view symbol) {
  static constexpr auto namespaces =
      std::to_array<std::string_view>({"cooperative_groups", "cub", "cuda", "nv", "thrust"});
  static constexpr auto prefixes = std::to_array<std::string_view>(
      {"$", "__", "_ZT", "cudartError", "mrg32k3aM", "precalc_xorwow_"});
  const auto outermost = outermost_name(symbol);
  return contains(symbol, device_runtime_unit) || std::ranges::count(namespaces, outermost) != 0 ||
         std::ranges::any_of(prefixes, [&](auto prefix) { return outermost.starts_with(prefix); });
}

std::string_view unqualified_name(std::string_view signature) {
  const auto name = signature.substr(0, signature.find_first_of("<("));
  return name.substr(name.rfind(':') + 1);
}

parameter parameter_named(std::string_view type) {
  const auto name = type.substr(0, type.find('*'));
  parameter described;
  add_type(described, unqualified(readable_name(name).append(type.substr(name.size()))));
  described.size_bytes = described.kind == parameter_kind::pointer ? sizeof(std::uint64_t) : 0;
  return described;
}

void add_parameter_types(std::vector<parameter>& parameters, std::string_view signature) {
  const auto types =
      split_parameters(signature.substr(messages::without_parameters(signature).size()));
  if (types.size() != parameters.size()) {
    return;
  }
  for (std::size_t index = 0; index < types.size(); ++index) {
    add_type(parameters[index], unqualified(types[index]));
  }
}

} // namespace gpubridge::gpu::compiler
