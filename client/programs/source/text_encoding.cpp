#include "client/programs/source/text_encoding.hpp"

#include <array>

#include "messages/linked_files.hpp"
#include "os/text.hpp"

namespace gpubridge::client {

namespace {

using namespace std::string_view_literals;

/// Each byte order mark with iconv's name for it. UTF-32's starts with UTF-16's, and so comes
/// first.
constexpr std::array<std::pair<std::string_view, const char*>, 4> wide_encodings{{
    {"\xff\xfe\0\0"sv, "UTF-32LE"},
    {"\0\0\xfe\xff"sv, "UTF-32BE"},
    {"\xff\xfe"sv, "UTF-16LE"},
    {"\xfe\xff"sv, "UTF-16BE"},
}};

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  plain.reserve(text.size() + 1);
  for (char previous = 0; const char current : text) {
    if (current != '\n' || previous != '\r') {
      plain += current == '\r' ? '\n' : current;
    }
    previous = current;
  }
  if (!plain.ends_with('\n')) {
    plain += '\n';
  }
  return plain;
}

} // namespace

result<std::string> decode_text(std::string_view content, const std::string& file_name) {
  for (const auto& [mark, encoding] : wide_encodings) {
    if (content.starts_with(mark)) {
      const auto text = recoded(content, encoding, "UTF-8");
      return text ? decode_text(*text, file_name)
                  : fail(errc::invalid_argument,
                         file_name + " is marked as " + encoding + ", but is not valid as that");
    }
  }
  content = messages::without_byte_order_mark(content);
  content = content.substr(0, content.find_last_not_of('\0') + 1); // PTX is often dumped with one.
  if (content.find('\0') != std::string_view::npos) {
    return fail(errc::invalid_argument,
                file_name +
                    " is not source text: it holds NUL bytes. If it is UTF-16, save it as UTF-8");
  }
  return with_plain_line_ends(content);
}

} // namespace gpubridge::client
