#include "messages/npy_header.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <optional>

#include <fmt/format.h>

#include "os/text.hpp"

namespace gpubridge {

namespace {

constexpr std::array<std::pair<std::string_view, dtype>, 15> type_codes{{
    {"b1", dtype::boolean},
    {"i1", dtype::i8},
    {"i2", dtype::i16},
    {"i4", dtype::i32},
    {"i8", dtype::i64},
    {"u1", dtype::u8},
    {"u2", dtype::u16},
    {"u4", dtype::u32},
    {"u8", dtype::u64},
    {"f2", dtype::f16},
    {"f4", dtype::f32},
    {"f8", dtype::f64},
    // NumPy has no code for it, so JAX and ml_dtypes save it as two bytes of no type.
    {"V2", dtype::bf16},
    {"c8", dtype::c64},
    {"c16", dtype::c128},
}};

/// As much of a damaged header as a message quotes.
constexpr std::size_t quoted_characters = 24;

std::string_view describe_foreign(std::string_view code) {
  switch (code.empty() ? '\0' : code.front()) {
  case 'O': return "Python objects";
  case 'S':
  case 'U': return "strings";
  case 'M': return "dates";
  case 'm': return "time spans";
  case 'V': return "opaque records";
  case 'c':
  case 'f': return "extended-precision numbers";
  default: return "values of an unknown type";
  }
}

tl::unexpected<error> refuse_elements(const std::string& what) {
  return fail(errc::unsupported,
              fmt::format("the array holds {}; only bool, integers, and real or complex floats "
                          "of up to 64 bits a part are supported",
                          what));
}

/// The few Python literals that a header is made of.
class header_parser {
public:
  explicit header_parser(std::string_view text) : rest_(text) {}

  result<npy_header> parse() {
    if (!take("{")) {
      return expected("'{'");
    }
    std::vector<std::string_view> keys;
    while (!take("}")) {
      const auto key = take_string();
      if (!key || !take(":")) {
        return expected("a key");
      }
      if (auto value = parse_value_of(*key); !value) {
        return fail(value.error());
      }
      keys.push_back(*key);
      if (!take(",") && !is_next("}")) {
        return expected("',' or '}'");
      }
    }
    for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
      if (std::ranges::find(keys, key) == keys.end()) {
        return fail(errc::corrupt, fmt::format("the .npy header has no '{}'", key));
      }
    }
    return size_in_bytes(header_.type, header_.shape).map([&](auto) { return header_; });
  }

private:
  result<void> parse_value_of(std::string_view key) {
    if (key == "descr") {
      return parse_type();
    }
    if (key == "shape") {
      return parse_shape();
    }
    if (key != "fortran_order") {
      return fail(errc::corrupt, fmt::format("the .npy header has the unknown key {:?}",
                                             key.substr(0, quoted_characters)));
    }
    header_.fortran_order = take("True");
    if (!header_.fortran_order && !take("False")) {
      return expected("True or False");
    }
    return {};
  }

  result<void> parse_type() {
    if (is_next("[")) {
      return refuse_elements("structured records");
    }
    const auto descriptor = take_string();
    if (!descriptor) {
      return expected("a type");
    }
    auto code = *descriptor;
    if (code.starts_with('<') || code.starts_with('>')) {
      header_.byte_order = code.front() == '<' ? std::endian::little : std::endian::big;
    }
    code.remove_prefix(code.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const auto& [known, type] : type_codes) {
      if (known == code) {
        header_.type = type;
        return {};
      }
    }
    return refuse_elements(
        fmt::format("{} ({:?})", describe_foreign(code), descriptor->substr(0, quoted_characters)));
  }

  result<void> parse_shape() {
    if (!take("(")) {
      return expected("a shape");
    }
    header_.shape.clear();
    while (!take(")")) {
      std::uint64_t length = 0;
      const auto [end, problem] = std::from_chars(rest_.begin(), rest_.end(), length);
      if (problem != std::errc{}) {
        return expected("a length that fits 64 bits");
      }
      header_.shape.push_back(length);
      rest_ = {end, rest_.end()};
      take("L"); // Python 2 marks its long integers.
      if (!take(",") && !is_next(")")) {
        return expected("',' or ')'");
      }
    }
    return {};
  }

  bool is_next(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.starts_with(token);
  }

  bool take(std::string_view token) { return is_next(token) && consume(rest_, token); }

  std::optional<std::string_view> take_string() {
    if (!is_next("'") && !is_next("\"")) {
      return std::nullopt;
    }
    const auto end = rest_.find(rest_.front(), 1);
    if (end == std::string_view::npos) {
      return std::nullopt;
    }
    const auto text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  tl::unexpected<error> expected(std::string_view what) const {
    return fail(errc::corrupt, fmt::format("the .npy header is damaged: expected {} at {:?}", what,
                                           rest_.substr(0, quoted_characters)));
  }

  std::string_view rest_;
  npy_header header_;
};

std::string python_tuple(const array_shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

std::string descriptor_of(dtype type) {
  constexpr char native = std::endian::native == std::endian::little ? '<' : '>';
  const auto code =
      std::ranges::find(type_codes, type, &std::pair<std::string_view, dtype>::second);
  return fmt::format("{}{}", size_of(type) == 1 ? '|' : native, code->first);
}

template <class Word>
void swap_bytes(std::span<std::byte> data) {
  for (std::size_t offset = 0; offset < data.size(); offset += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, &data[offset], sizeof(Word));
    word = static_cast<Word>(__builtin_bswap64(word) >> (64 - 8 * sizeof(Word)));
    std::memcpy(&data[offset], &word, sizeof(Word));
  }
}

} // namespace

result<std::uint64_t> size_in_bytes(dtype type, const array_shape& shape) {
  if (shape.size() > max_dimensions) {
    return fail(errc::limit_exceeded, fmt::format("the shape has {} dimensions; the limit is {}",
                                                  shape.size(), max_dimensions));
  }
  // As in NumPy, an axis of length zero does not excuse the others.
  auto size = static_cast<std::int64_t>(size_of(type));
  for (const auto length : shape) {
    if (length != 0 && __builtin_mul_overflow(size, length, &size)) {
      return fail(errc::limit_exceeded, fmt::format("the shape {} of {} overflows a 64-bit size",
                                                    python_tuple(shape), to_string(type)));
    }
  }
  return std::ranges::count(shape, 0) == 0 ? static_cast<std::uint64_t>(size) : 0;
}

result<npy_header> parse_npy_header(std::string_view dictionary) {
  return header_parser(dictionary).parse();
}

std::string format_npy_header(dtype type, const array_shape& shape) {
  constexpr std::size_t data_alignment = 64;
  constexpr std::size_t prefix_bytes = npy_magic.size() + 4;
  auto dictionary = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}",
                                descriptor_of(type), python_tuple(shape));
  dictionary.append(data_alignment - 1 - (prefix_bytes + dictionary.size()) % data_alignment, ' ');
  dictionary += '\n';
  // Version 1.0, whose 16-bit length is ample for `max_dimensions`.
  const std::string version_and_length{1, 0, static_cast<char>(dictionary.size() & 0xffU),
                                       static_cast<char>(dictionary.size() >> 8U)};
  return std::string(npy_magic) + version_and_length + dictionary;
}

void make_native(const npy_header& header, std::span<std::byte> data) {
  if (header.type == dtype::boolean) {
    // Any byte but 0 is true to NumPy, while a C++ bool must be 0 or 1.
    for (auto& value : data) {
      value = std::min(value, std::byte{1});
    }
  } else if (header.byte_order != std::endian::native) {
    switch (size_of(part_of(header.type))) {
    case 2: return swap_bytes<std::uint16_t>(data);
    case 4: return swap_bytes<std::uint32_t>(data);
    case 8: return swap_bytes<std::uint64_t>(data);
    default: return;
    }
  }
}

} // namespace gpubridge
