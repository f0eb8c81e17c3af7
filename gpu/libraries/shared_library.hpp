#pragma once

#include <string>
#include <vector>

#include <gpubridge/error.hpp>

namespace gpubridge::gpu::libraries {

/// A library that stays loaded for the life of the process.
class shared_library {
public:
  /// The first of `files` that loads. The error has what the loader says of each.
  static result<shared_library> open(const std::vector<std::string>& files);

  template <class Function>
  result<void> find(Function*& entry, const char* symbol) const {
    return address_of(symbol).map([&](void* found) { entry = reinterpret_cast<Function*>(found); });
  }

private:
  shared_library(void* handle, std::string file) : handle_(handle), file_(std::move(file)) {}

  result<void*> address_of(const char* symbol) const;

  void* handle_;
  std::string file_;
};

} // namespace gpubridge::gpu::libraries
