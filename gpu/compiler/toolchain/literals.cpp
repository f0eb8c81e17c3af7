#include "gpu/compiler/toolchain/literals.hpp"

#include <algorithm>
#include <optional>

#include <fmt/core.h>

#include "gpu/compiler/toolchain/elf_file.hpp"
#include "messages/cpp_tokens.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

constexpr auto npos = std::string_view::npos;

/// An escape that no compiler takes, and that shows in the line that its error quotes.
constexpr std::string_view invalid_escape = "\\u(not UTF-8)";

/// The C library has this and UTF-8 built in, so it needs no file for them.
constexpr const char* wide_encoding = "WCHAR_T";

bool is_ascii(char c) {
  return static_cast<unsigned char>(c) < 0x80;
}

/// For a literal with an encoding prefix, NVRTC gets universal character names right. For one
/// without, it passes bytes through.
std::string spelled(std::string_view bytes, bool has_encoding) {
  const auto characters = recoded(bytes, "UTF-8", wide_encoding);
  if (!characters) {
    return std::string(invalid_escape);
  }
  std::string names;
  for (std::size_t at = 0; at < characters->size(); at += sizeof(wchar_t)) {
    names += fmt::format("\\U{:08x}", number_at<std::uint32_t>(*characters, at));
  }
  return has_encoding ? names : std::string(bytes);
}

/// Takes the universal character name that `text` starts with, and gives its UTF-8.
std::optional<std::string> take_character_name(std::string_view& text) {
  const std::size_t length = text.starts_with("\\u") ? 6 : text.starts_with("\\U") ? 10 : 0;
  const auto code = length != 0 && text.size() >= length
                        ? whole_number<std::uint32_t>(text.substr(2, length - 2), 16).value_or(0)
                        : 0;
  if (code < 0x80) {
    return std::nullopt;
  }
  auto bytes = recoded({reinterpret_cast<const char*>(&code), sizeof code}, wide_encoding, "UTF-8");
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
    const auto token = messages::take_token(text);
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
