#include <gpubridge/capture.hpp>

#include <fmt/core.h>

#include "client/programs/type_headers.hpp"

namespace gpubridge::detail {

std::string definitions_of(std::initializer_list<element> types) {
  std::string text;
  for (const auto& each : types) {
    if (each.body != nullptr) {
      text += fmt::format(
          "\n#ifndef GPUBRIDGE_HAS_{0}\n#define GPUBRIDGE_HAS_{0}\nstruct {0} {1};\n"
          "static_assert(sizeof({0}) == {2}, \"the host lays it out otherwise\");\n#endif\n",
          each.name, each.body, each.size_bytes);
    }
  }
  return text;
}

source captured_text::as_kernel(const std::string& definitions, compile_options options) const {
  // These headers name the types that a signature shares with the host.
  return {.text = fmt::format("#include <cstddef>\n#include <cstdint>{}{}{}__global__ void {}{}\n",
                              client::type_headers_for(definitions + definition_), definitions,
                              line_directive(), name_, definition_),
          .name = std::filesystem::path(file_).filename(),
          .options = std::move(options)};
}

std::string captured_text::as_call(const char* arguments) const {
  return fmt::format("{}[]{}({})", line_directive(), definition_, arguments);
}

std::string captured_text::line_directive() const {
  std::string escaped;
  for (const char letter : std::string_view(file_)) {
    escaped += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  }
  return fmt::format("\n#line {} \"{}\"\n", line_, escaped);
}

} // namespace gpubridge::detail
