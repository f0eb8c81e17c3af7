#pragma once

#include <string>
#include <vector>

#include <dlfcn.h>

namespace gpubridge::gpu {

/// A library that stays loaded for the life of the process. It remembers what went wrong first, so
/// that a whole table of functions is bound and then checked once.
class shared_library {
public:
  /// The first of `files` that loads.
  explicit shared_library(const std::vector<std::string>& files, int binding = RTLD_NOW) {
    for (const auto& file : files) {
      handle_ = ::dlopen(file.c_str(), binding | RTLD_LOCAL);
      if (handle_ != nullptr) {
        file_ = file;
        complaint_.clear();
        return;
      }
      complaint_ += complaint_.empty() ? "" : "; ";
      complaint_ += ::dlerror();
    }
  }

  template <class Function>
  void bind(Function*& entry, const char* symbol) {
    entry = handle_ != nullptr ? reinterpret_cast<Function*>(::dlsym(handle_, symbol)) : nullptr;
    if (entry == nullptr && *this) {
      missing_ = symbol;
      complaint_ = ::dlerror();
    }
  }

  /// Whether the library and every function so far were found.
  explicit operator bool() const { return handle_ != nullptr && missing_.empty(); }
  /// What the loader says of each file, or of the missing function.
  const std::string& complaint() const { return complaint_; }
  std::string problem() const {
    return missing_.empty() ? complaint_ : file_ + " lacks " + missing_;
  }

private:
  void* handle_ = nullptr;
  std::string file_;
  std::string missing_;
  std::string complaint_;
};

} // namespace gpubridge::gpu
