#include "gpu/compiler/toolchain/literals.hpp"

#include <algorithm>
#include <optional>

#include <fmt/core.h>
#include <iconv.h>

#include "gpu/compiler/toolchain/cpp_tokens.hpp"
#include "gpu/compiler/toolchain/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

constexpr auto npos = std::string_view::npos;

/// An escape that no compiler takes, and that shows in the line that its error quotes.
constexpr std::string_view invalid_escape = "\\u(not UTF-8)";

/// The C library has these two encodings built in, so it needs no file for them.
template <class To, class From>
std::optional<std::basic_string<To>> converted(std::basic_string<From> text) {
  constexpr auto name_for = [](std::size_t size) { return size == 1 ? "UTF-8" : "WCHAR_T"; };
  auto* const converter = ::iconv_open(name_for(sizeof(To)), name_for(sizeof(From)));
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    return std::nullopt;
  }
  auto in_left = text.size() * sizeof(From);
  auto out_left = in_left * sizeof(To);
  std::basic_string<To> made(in_left, 0);
  auto* in = reinterpret_cast<char*>(text.data());
  auto* out = reinterpret_cast<char*>(made.data());
  ::iconv(converter, &in, &in_left, &out, &out_left);
  ::iconv_close(converter);
  made.resize(made.size() - (out_left / sizeof(To)));
  return in_left == 0 ? std::optional(std::move(made)) : std::nullopt;
}

bool is_ascii(char c) {
  return static_cast<unsigned char>(c) < 0x80;
}

/// For a literal with an encoding prefix, NVRTC gets universal character names right. For one
/// without, it passes bytes through.
std::string spelled(std::string_view bytes, bool has_encoding) {
  const auto characters = converted<wchar_t>(std::string(bytes));
  if (!characters) {
    return std::string(invalid_escape);
  }
  std::string names;
  for (const auto each : *characters) {
    names += fmt::format("\\U{:08x}", static_cast<std::uint32_t>(each));
  }
  return has_encoding ? names : std::string(bytes);
}

/// Takes the universal character name that `text` starts with, and gives its UTF-8.
std::optional<std::string> take_character_name(std::string_view& text) {
  const std::size_t length = text.starts_with("\\u") ? 6 : text.starts_with("\\U") ? 10 : 0;
  std::uint32_t code = 0;
  if (length == 0 || text.size() < length ||
      std::from_chars(&text[2], text.data() + length, code, 16).ptr != text.data() + length ||
      code < 0x80) {
    return std::nullopt;
  }
  auto bytes = converted<char>(std::wstring(1, static_cast<wchar_t>(code)));
  text.remove_prefix(bytes ? length : 0);
  return bytes;
}

/// `raw_delimiter` is set for a raw literal, which has to be interrupted for an escape.
void append_body(std::string& made, std::string_view body, bool has_encoding,
                 std::optional<std::string_view> raw_delimiter) {
  while (!body.empty()) {
    const auto run = body.substr(0, std::ranges::find_if(body, is_ascii) - body.begin());
    if (!run.empty()) {
      const auto plain = spelled(run, has_encoding);
      made += raw_delimiter && plain != run
                  ? fmt::format(R"x(){0}" "{1}" R"{0}()x", *raw_delimiter, plain)
                  : plain;
      body.remove_prefix(run.size());
    } else if (const auto bytes =
                   has_encoding || raw_delimiter ? std::nullopt : take_character_name(body)) {
      made += *bytes;
    } else {
      const auto same = body.substr(0, !raw_delimiter && body.starts_with("\\\\") ? 2 : 1);
      made += same;
      body.remove_prefix(same.size());
    }
  }
}

} // namespace

std::string with_plain_literals(std::string_view text) {
  if (std::ranges::all_of(text, is_ascii) && !contains(text, "\\u") && !contains(text, "\\U")) {
    return std::string(text);
  }
  std::string made;
  made.reserve(text.size());
  while (!text.empty()) {
    const auto token = take_token(text);
    const auto start = token.body.empty() ? 0 : token.body.data() - token.text.data();
    made += token.text.substr(0, start);
    append_body(made, token.body, token.has_encoding, token.raw_delimiter);
    made += token.text.substr(start + token.body.size());
  }
  std::ranges::replace(made, '\xff', '?'); // NVRTC takes it for the end of the file.
  return made;
}

std::string with_literal_errors(std::string log) {
  constexpr std::string_view complaint = "incorrectly formed universal character name";
  for (auto at = log.find(complaint); at != npos; at = log.find(complaint, at + 1)) {
    auto quoted = after(std::string_view(log).substr(at), "\n");
    if (contains(take_until(quoted, '\n'), invalid_escape)) {
      log.replace(at, complaint.size(), "a literal holds bytes that are not UTF-8");
    }
  }
  return log;
}

} // namespace gpubridge::gpu::compiler
