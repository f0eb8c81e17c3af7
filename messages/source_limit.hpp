#pragma once

#include <cstdint>
#include <string>

#include <gpubridge/source.hpp>

namespace gpubridge::messages {

/// Holds a source with its headers against `node_limits::source_bytes`.
inline result<void> check_source_size(const source& code, std::uint64_t limit_bytes) {
  std::uint64_t size = 0;
  const auto count = [&](const std::string& text, const std::vector<header>& headers) {
    size += text.size();
    for (const auto& included : headers) {
      size += included.text.size();
    }
  };
  count(code.text, code.options.headers);
  for (const auto& file : code.linked) {
    count(file.text, file.headers);
  }
  if (size > limit_bytes) {
    return fail(errc::limit_exceeded, code.name + " with its headers has " + std::to_string(size) +
                                          " bytes, over the limit source_bytes of " +
                                          std::to_string(limit_bytes));
  }
  return {};
}

} // namespace gpubridge::messages
