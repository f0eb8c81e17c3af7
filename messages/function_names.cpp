#include "messages/function_names.hpp"

#include <fmt/core.h>

#include "os/text.hpp"

namespace gpubridge::messages {

result<void> check_function_name(std::string_view name) {
  constexpr std::size_t max_length = 64;
  const auto is_allowed = [](char c) { return is_identifier_character(c) || c == '.'; };
  if (name.empty() || name.size() > max_length || !std::ranges::all_of(name, is_allowed)) {
    return fail(errc::invalid_argument,
                fmt::format("a native function's name has from 1 to {} letters, digits, dots and "
                            "underscores, unlike '{}'",
                            max_length, name.substr(0, 2 * max_length)));
  }
  return {};
}

} // namespace gpubridge::messages
