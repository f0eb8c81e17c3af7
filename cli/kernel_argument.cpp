#include "cli/kernel_argument.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include <fmt/format.h>

#include <gpubridge/sharded.hpp>

#include "node/process/binding.hpp"
#include "os/text.hpp"

namespace gpubridge::cli {

namespace {

using detail::bytes_of;
using node::expected;
using form = kernel_argument::form;

constexpr auto npos = std::string_view::npos;
constexpr unsigned max_depth = 16;

template <class T>
result<bytes> parse_integer(std::string_view text) {
  const bool is_hex = text.starts_with("0x") && !text.starts_with("0x-");
  const auto value = whole_number<T>(text.substr(is_hex ? 2 : 0), is_hex ? 16 : 10);
  if (!value) {
    return expected(fmt::format("an integer from {} to {}", +std::numeric_limits<T>::min(),
                                +std::numeric_limits<T>::max()));
  }
  return bytes_of(*value);
}

template <class T>
result<bytes> parse_floating(std::string_view text) {
  // A float is read directly, because rounding twice could miss the nearest one.
  std::conditional_t<std::is_class_v<T>, double, T> value = 0;
  const auto read = std::from_chars(text.begin(), text.end(), value);
  auto problem = read.ptr == text.end() ? read.ec : std::errc::invalid_argument;
  T stored{};
  if constexpr (std::is_class_v<T>) {
    stored = T::from(value);
    if (problem == std::errc{} &&
        std::fpclassify(static_cast<double>(stored)) != std::fpclassify(value)) {
      problem = std::errc::result_out_of_range;
    }
  } else {
    stored = value;
  }
  if (problem == std::errc::result_out_of_range) {
    return expected(fmt::format("a number within the range of {}", to_string(dtype_of<T>)));
  }
  if (problem != std::errc{}) {
    return expected("a number such as 2.5, -1e-3, inf or nan");
  }
  return bytes_of(stored);
}

result<bytes> parse_value(dtype type, std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) {
    text.remove_prefix(1);
  }
  switch (type) {
  case dtype::i8: return parse_integer<std::int8_t>(text);
  case dtype::i16: return parse_integer<std::int16_t>(text);
  case dtype::i32: return parse_integer<std::int32_t>(text);
  case dtype::i64: return parse_integer<std::int64_t>(text);
  case dtype::u8: return parse_integer<std::uint8_t>(text);
  case dtype::u16: return parse_integer<std::uint16_t>(text);
  case dtype::u32: return parse_integer<std::uint32_t>(text);
  case dtype::u64: return parse_integer<std::uint64_t>(text);
  case dtype::f16: return parse_floating<half>(text);
  case dtype::bf16: return parse_floating<bfloat16>(text);
  case dtype::f32: return parse_floating<float>(text);
  case dtype::f64: return parse_floating<double>(text);
  default: return node::parse_truth(text).map(bytes_of<bool>);
  }
}

result<bytes> parse_values(dtype type, std::size_t count, std::string_view text) {
  const auto parts = split_at(text, ',');
  if (parts.size() != count) {
    return expected(fmt::format("{} numbers with commas between them", count));
  }
  bytes values;
  for (const auto part : parts) {
    auto one = parse_value(type, part);
    if (!one) {
      return one;
    }
    values.insert(values.end(), one->begin(), one->end());
  }
  return values;
}

/// `kind` is a type, or for a vector a type and its width, as in f32x4.
result<kernel_argument> parse_numbers(std::string_view kind, std::string_view text) {
  const bool is_vector = kind.ends_with("x2") || kind.ends_with("x3") || kind.ends_with("x4");
  const auto type = parse_type_name(kind.substr(0, kind.size() - (is_vector ? 2 : 0)));
  if (!type) {
    return fail(errc::invalid_argument, type.error().message + ", or else in, out or inout");
  }
  const auto width = static_cast<std::size_t>(is_vector ? kind.back() - '0' : 1);
  const auto count = width * (is_complex(*type) ? 2 : 1);
  auto value = count == 1 ? parse_value(*type, text) : parse_values(part_of(*type), count, text);
  return value.map([&](const bytes& parsed) {
    // As CUDA aligns them.
    constexpr std::size_t widest = 16;
    return kernel_argument{.is = is_vector ? form::structure : form::number,
                           .type = is_vector ? part_of(*type) : *type,
                           .value = parsed,
                           .alignment =
                               std::min(size_of(*type) * (width == 3 ? 1 : width), widest)};
  });
}

/// Counts with commas between them; empty if the text is anything else.
template <class T>
std::vector<T> parse_counts(std::string_view text) {
  std::vector<T> counts;
  for (const auto part : split_at(text, ',')) {
    const auto count = whole_number<T>(part);
    if (!count) {
      return {};
    }
    counts.push_back(*count);
  }
  return counts;
}

/// Removes and returns what follows the last colon; leaves nothing if there is no colon.
std::string_view take_last_field(std::string_view& text) {
  const auto colon = text.rfind(':');
  const auto field = text.substr(colon + 1);
  text = text.substr(0, colon == npos ? 0 : colon);
  return field;
}

result<kernel_argument> parse_output(std::string_view text) {
  auto shape = parse_counts<std::uint64_t>(take_last_field(text));
  const auto type = parse_type_name(take_last_field(text));
  if (shape.empty() || text.empty()) {
    return expected("out:FILE:TYPE:COUNT, as in out:c.npy:f32:1024");
  }
  return type.and_then([&](dtype known) { return size_in_bytes(known, shape); }).map([&](auto) {
    return kernel_argument{.type = *type, .output = text, .shape = std::move(shape)};
  });
}

result<kernel_argument> parse_input_and_output(std::string_view text) {
  std::vector<kernel_argument> readings;
  for (auto colon = text.find(':', 1); colon < text.size() - 1; colon = text.find(':', colon + 1)) {
    readings.push_back({.input = text.substr(0, colon), .output = text.substr(colon + 1)});
  }
  if (readings.empty()) {
    return expected("inout:INPUT:OUTPUT; the two may be the same file");
  }
  if (readings.size() > 1) {
    std::erase_if(readings, [](const kernel_argument& reading) {
      std::error_code absent;
      return reading.input != "-" &&
             (!exists(reading.input, absent) || is_directory(reading.input, absent));
    });
  }
  if (readings.empty()) {
    return expected("the name of a file that exists before one of the colons");
  }
  if (readings.size() > 1) {
    return fail(errc::invalid_argument,
                fmt::format("the input could be {} or {}, which both exist",
                            readings[0].input.string(), readings[1].input.string()));
  }
  return readings.front();
}

/// Cuts at the commas outside brackets, but for those within a shape or a vector.
std::vector<std::string_view> split_members(std::string_view list) {
  std::vector<std::string_view> members;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t at = 0; at < list.size(); ++at) {
    depth += list[at] == '{' || list[at] == '[' ? 1 : 0;
    depth -= list[at] == '}' || list[at] == ']' ? 1 : 0;
    if (depth != 0 || list[at] != ',') {
      continue;
    }
    const auto next = trimmed(list.substr(at + 1, list.find(',', at + 1) - at - 1));
    if (next.empty() || next == "null" || next.find_first_of(":{[") != npos) {
      members.push_back(trimmed(list.substr(start, at - start)));
      start = at + 1;
    }
  }
  members.push_back(trimmed(list.substr(start)));
  return members;
}

void pad(bytes& value, std::size_t alignment) {
  value.resize((value.size() + alignment - 1) / alignment * alignment);
}

/// Lays the members out as C does.
kernel_argument structure_of(std::vector<kernel_argument> members) {
  kernel_argument whole{
      .is = form::structure, .type = part_of(members.front().type), .alignment = 1};
  for (auto& member : members) {
    pad(whole.value, member.alignment);
    whole.alignment = std::max(whole.alignment, member.alignment);
    const auto start = whole.value.size();
    const bool is_pointer = member.value.empty();
    if (is_pointer || part_of(member.type) != whole.type) {
      whole.type = dtype::opaque;
    }
    if (is_pointer) {
      whole.value.resize(start + sizeof(std::uint64_t));
      whole.members.emplace_back(std::move(member)).offset_bytes = start;
      continue;
    }
    whole.value.insert(whole.value.end(), member.value.begin(), member.value.end());
    for (auto& inner : member.members) {
      whole.members.emplace_back(std::move(inner)).offset_bytes += start;
    }
  }
  pad(whole.value, whole.alignment);
  return whole;
}

result<kernel_argument> parse_any(std::string_view text, unsigned depth);

result<kernel_argument> parse_group(std::string_view text, unsigned depth) {
  const bool is_table = text.starts_with('[');
  if (!text.ends_with(is_table ? ']' : '}')) {
    return expected(is_table ? "a ] at the end of the table" : "a } at the end of the struct");
  }
  std::vector<kernel_argument> members;
  for (const auto part : split_members(text.substr(1, text.size() - 2))) {
    auto member = parse_any(part, depth + 1);
    if (!member) {
      return fail(member.error().code, fmt::format("in {} {}, {}", is_table ? "entry" : "member",
                                                   members.size() + 1, member.error().message));
    }
    members.push_back(std::move(*member));
  }
  return is_table ? kernel_argument{.is = form::table, .members = std::move(members)}
                  : structure_of(std::move(members));
}

result<kernel_argument> parse_reinterpreted(std::string_view text, unsigned depth) {
  const auto colon = std::min(text.find(':'), text.size());
  const auto name = text.substr(0, colon);
  const auto type = name == "opaque" ? dtype::opaque : parse_type_name(name);
  auto inner = type.and_then(
      [&](dtype) { return parse_any(text.substr(std::min(colon + 1, text.size())), depth + 1); });
  if (inner && inner->is != form::buffer && inner->is != form::table) {
    return expected("as:TYPE: before a buffer, as in as:f32:in:a.npy");
  }
  if (inner) {
    inner->read_as = *type;
  }
  return inner;
}

result<kernel_argument> parse_any(std::string_view text, unsigned depth) {
  if (depth > max_depth) {
    return expected(fmt::format("at most {} levels of structs and tables", max_depth));
  }
  if (text == "null") {
    return kernel_argument{.is = form::null};
  }
  if (text.starts_with('{') || text.starts_with('[')) {
    return parse_group(text, depth);
  }
  const auto colon = text.find(':');
  const auto kind = text.substr(0, colon);
  const auto rest = colon == npos ? "" : text.substr(colon + 1);
  if (rest.empty()) {
    return expected("TYPE:VALUE, in:FILE, out:FILE:TYPE:COUNT, inout:INPUT:OUTPUT, null, "
                    "{MEMBERS} or [ENTRIES]");
  }
  if (kind == "in") {
    return kernel_argument{.input = rest};
  }
  if (kind == "out") {
    return parse_output(rest);
  }
  if (kind == "inout") {
    return parse_input_and_output(rest);
  }
  return kind == "as" ? parse_reinterpreted(rest, depth) : parse_numbers(kind, rest);
}

} // namespace

result<kernel_argument> parse_kernel_argument(std::string_view text) {
  return parse_any(text, 0);
}

result<variable_value> parse_variable_value(std::string_view text) {
  const auto sign = text.find('=');
  if (sign == 0 || sign == npos) {
    return expected("NAME=ARG, as in offset=f32:1.5");
  }
  return parse_kernel_argument(text.substr(sign + 1)).map([&](kernel_argument value) {
    return variable_value{std::string(text.substr(0, sign)), std::move(value)};
  });
}

result<extent> parse_extent(std::string_view text) {
  auto lengths = parse_counts<std::uint32_t>(text);
  if (lengths.empty() || lengths.size() > 3 || std::ranges::count(lengths, 0) > 0) {
    return expected(fmt::format("X[,Y[,Z]], each from 1 to {}", UINT32_MAX));
  }
  lengths.resize(3, 1);
  return extent{lengths[0], lengths[1], lengths[2]};
}

result<dtype> parse_type_name(std::string_view text) {
  if (const auto type = parse_dtype(text)) {
    return *type;
  }
  return expected("one of the types bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, "
                  "f64, c64 and c128");
}

} // namespace gpubridge::cli
