#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include <gpubridge/error.hpp>

#include "os/unique_fd.hpp"

namespace gpubridge::os {

/// Is removed with all that it holds.
class temporary_folder {
public:
  /// `gpubridge-PURPOSE-*` under TMPDIR, for the user alone. It removes those of the same purpose
  /// that killed processes have left there.
  static result<temporary_folder> make(std::string_view purpose);

  temporary_folder() = default;
  explicit temporary_folder(std::filesystem::path existing) : path_(std::move(existing)) {}
  temporary_folder(temporary_folder&& other) noexcept { *this = std::move(other); }
  temporary_folder& operator=(temporary_folder&& other) noexcept {
    path_.swap(other.path_);
    std::swap(lock_, other.lock_);
    return *this;
  }
  ~temporary_folder();

  /// One that `make` gave has no symbolic link in it.
  const std::filesystem::path& path() const { return path_; }

private:
  std::filesystem::path path_;
  /// Shows other processes that it is in use.
  unique_fd lock_;
};

std::string host_name();

} // namespace gpubridge::os
