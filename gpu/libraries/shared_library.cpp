#include "gpu/libraries/shared_library.hpp"

#include <dlfcn.h>

#include <fmt/core.h>

namespace gpubridge::gpu::libraries {

result<shared_library> shared_library::open(const std::vector<std::string>& files) {
  std::string complaints;
  for (const auto& file : files) {
    if (void* handle = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      return shared_library(handle, file);
    }
    complaints += complaints.empty() ? "" : "; ";
    complaints += ::dlerror();
  }
  return fail(errc::unsupported, std::move(complaints));
}

result<void*> shared_library::address_of(const char* symbol) const {
  if (void* found = ::dlsym(handle_, symbol)) {
    return found;
  }
  return fail(errc::unsupported, fmt::format("{} lacks {}", file_, symbol));
}

} // namespace gpubridge::gpu::libraries
