#include "messages/safetensors.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace gpubridge {

namespace {

using nlohmann::json;

/// Enough for 100,000 tensors.
constexpr std::uint64_t max_header_bytes = std::uint64_t{16} << 20U;
constexpr std::size_t listed_names = 8;

constexpr std::array<std::pair<std::string_view, dtype>, 14> type_names{{
    {"BOOL", dtype::boolean},
    {"I8", dtype::i8},
    {"I16", dtype::i16},
    {"I32", dtype::i32},
    {"I64", dtype::i64},
    {"U8", dtype::u8},
    {"U16", dtype::u16},
    {"U32", dtype::u32},
    {"U64", dtype::u64},
    {"F16", dtype::f16},
    {"BF16", dtype::bf16},
    {"F32", dtype::f32},
    {"F64", dtype::f64},
    {"C64", dtype::c64},
}};

tl::unexpected<error> damaged(const std::string& how) {
  return fail(errc::corrupt, "the safetensors header is damaged: " + how);
}

result<std::string> read_header(const std::function<result<std::string>(std::size_t)>& next) {
  std::uint64_t length = 0;
  auto start = next(sizeof length + 1);
  if (!start) {
    return start;
  }
  if (start->size() <= sizeof length || start->back() != '{') {
    return fail(errc::corrupt, "it is not a safetensors file: it has no JSON header at byte 8");
  }
  std::memcpy(&length, start->data(), sizeof length);
  if (length == 0 || length > max_header_bytes) {
    return fail(errc::limit_exceeded,
                fmt::format("its safetensors header has {} bytes; the limit is {}", length,
                            max_header_bytes));
  }
  return next(length - 1).and_then([&](const std::string& rest) -> result<std::string> {
    if (rest.size() < length - 1) {
      return fail(errc::corrupt, "it is cut off within its header");
    }
    return '{' + rest;
  });
}

std::optional<array_shape> numbers_at(const json& entry, const char* key) {
  const auto found = entry.find(key);
  if (found == entry.end() || !found->is_array() ||
      !std::all_of(found->begin(), found->end(),
                   [](const json& each) { return each.is_number_unsigned(); })) {
    return std::nullopt;
  }
  return found->get<array_shape>();
}

std::string names_in(const json& tensors) {
  std::string names;
  std::size_t count = 0;
  for (auto each = tensors.begin(); each != tensors.end() && count < listed_names; ++each) {
    names += fmt::format("{}{:?}", count++ == 0 ? ": " : ", ", each.key().substr(0, 100));
  }
  return fmt::format("it has {} tensors{}{}", tensors.size(), names,
                     tensors.size() > count ? " and more" : "");
}

result<tensor_place> place_of(const std::string& name, const json& entry) {
  const auto shape = numbers_at(entry, "shape");
  const auto ends = numbers_at(entry, "data_offsets").value_or(array_shape{0, 0});
  const auto type = entry.find("dtype");
  if (!shape || type == entry.end() || !type->is_string()) {
    return damaged(fmt::format("{:?} has no dtype or no shape", name));
  }
  const auto& type_name = type->get_ref<const std::string&>();
  const auto* const known =
      std::ranges::find(type_names, type_name, &std::pair<std::string_view, dtype>::first);
  if (known == type_names.end()) {
    return fail(errc::unsupported, fmt::format("the tensor {:?} holds {:?}, which no array can",
                                               name, type_name.substr(0, 24)));
  }
  return size_in_bytes(known->second, *shape).and_then([&](auto size) -> result<tensor_place> {
    if (size != ends[1] - ends[0]) {
      return damaged(
          fmt::format("{:?} has {} bytes, but its shape needs {}", name, ends[1] - ends[0], size));
    }
    return tensor_place{{known->second, std::endian::little, false, *shape}, ends[0]};
  });
}

} // namespace

result<tensor_place> find_tensor(const std::function<result<std::string>(std::size_t)>& next,
                                 const std::string& name, std::optional<std::uint64_t> file_bytes) {
  const auto text = read_header(next);
  if (!text) {
    return fail(text.error());
  }
  auto tensors = json::parse(*text, nullptr, false);
  if (!tensors.is_object()) {
    return damaged("it is not JSON");
  }
  tensors.erase("__metadata__");
  std::uint64_t data_bytes = 0;
  for (const auto& entry : tensors) {
    const auto ends = numbers_at(entry, "data_offsets");
    if (!ends || ends->size() != 2 || ends->front() > ends->back() || ends->back() > INT64_MAX) {
      return damaged("a tensor has no sound data_offsets");
    }
    data_bytes = std::max(data_bytes, ends->back());
  }
  if (const auto needed = 8 + text->size() + data_bytes; file_bytes.value_or(needed) != needed) {
    return fail(errc::corrupt, fmt::format("it is {}: it has {} bytes, and its header says {}",
                                           file_bytes < needed ? "cut off" : "damaged",
                                           file_bytes.value_or(0), needed));
  }
  const auto found = name.empty() && tensors.size() == 1 ? tensors.begin() : tensors.find(name);
  if (found == tensors.end()) {
    return fail(errc::invalid_argument,
                name.empty() ? "name a tensor, since " + names_in(tensors)
                             : fmt::format("there is no tensor {:?}; {}", name, names_in(tensors)));
  }
  return place_of(found.key(), *found);
}

} // namespace gpubridge
