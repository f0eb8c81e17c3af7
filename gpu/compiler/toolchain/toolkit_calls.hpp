#pragma once

#include <string>
#include <vector>

#include <gpubridge/error.hpp>

#include "gpu/shared_library.hpp"

namespace gpubridge::gpu::compiler {

inline auto cannot_load(const shared_library& library) {
  return fail(errc::no_compiler, "cannot load the toolkit: " + library.complaint());
}

inline std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const auto& text : strings) {
    pointers.push_back(text.c_str());
  }
  return pointers;
}

/// An output that the toolkit hands over by one call for its size and one for its content.
template <class Handle, class GetSize, class GetContent>
std::string fetch_output(Handle handle, GetSize get_size, GetContent get_content) {
  std::size_t size = 0;
  get_size(handle, &size);
  std::string content(size, '\0');
  if (size > 0) {
    get_content(handle, content.data());
  }
  return content;
}

/// The toolkit counts the zero that ends a text, and a log has one after each tool's part.
inline std::string without_zeros(std::string text) {
  std::erase(text, '\0');
  return text;
}

} // namespace gpubridge::gpu::compiler
