#pragma once

#include <filesystem>
#include <string>

#include <gpubridge/error.hpp>

#include "os/unique_fd.hpp"

namespace gpubridge::node {

/// Refuses text that starts or ends with a space or a quote, or holds a control character, as one
/// from a badly written file of settings does. The message completes "'TEXT' is not valid: ...".
result<void> check_for_stray_characters(const std::string& text);

/// The path that a setting means, which no shell may have seen: `~` is the home folder, and what
/// looks like a slip is refused in the same way.
result<std::filesystem::path> path_as_meant(const std::string& text);

/// This program's own folder under the user's XDG state folder, which it makes for the user alone.
result<std::filesystem::path> make_default_data_dir();

/// Makes a folder and those above it, so that they last through a power cut.
result<void> make_folders(const std::filesystem::path& folder,
                          std::filesystem::perms allowed = std::filesystem::perms::all);

/// Is removed with all that it holds.
class temporary_folder {
public:
  /// Under TMPDIR, for the user alone. It removes those that killed processes have left there.
  static result<temporary_folder> make();

  temporary_folder() = default;
  explicit temporary_folder(std::filesystem::path existing) : path_(std::move(existing)) {}
  temporary_folder(temporary_folder&& other) noexcept { *this = std::move(other); }
  temporary_folder& operator=(temporary_folder&& other) noexcept {
    path_.swap(other.path_);
    std::swap(lock_, other.lock_);
    return *this;
  }
  ~temporary_folder();

  const std::filesystem::path& path() const { return path_; }

private:
  std::filesystem::path path_;
  /// Shows other processes that it is in use.
  os::unique_fd lock_;
};

std::string host_name();

/// 128 random bits, in hexadecimal.
std::string random_name();

} // namespace gpubridge::node
