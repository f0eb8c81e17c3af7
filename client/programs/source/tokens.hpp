#pragma once

#include <cstddef>
#include <string_view>

namespace gpubridge::client {

/// Cuts C++ text into words, literals, "<<<", line ends and single characters, and drops comments.
/// It accepts any text. Tokens are views into that text, and the last is empty.
class token_stream {
public:
  explicit token_stream(std::string_view text) : rest_(text) {}

  std::string_view next();
  std::string_view peek() const { return token_stream(*this).next(); }

  /// As `next`, but takes `<a/b.h>` whole, and a backslash between quotes literally.
  std::string_view next_header_name();

private:
  void skip_blanks();
  std::size_t token_length() const;
  std::string_view take(std::size_t length);

  std::string_view rest_;
};

/// Whether a token is `<<<`, or `<< <` as Visual Studio formats it.
bool opens_launch(std::string_view token);

/// Whether a token is `"a.h"` or `<a.h>`.
bool is_header_name(std::string_view token);

} // namespace gpubridge::client
