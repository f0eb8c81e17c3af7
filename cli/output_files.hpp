#pragma once

#include <filesystem>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include <gpubridge/error.hpp>

#include "cli/interruption.hpp"
#include "os/files.hpp"

namespace gpubridge::cli {

/// The files that a command writes. None appears before all are complete, and a failure or an
/// interruption before `commit` leaves the old ones as they were.
class output_files {
public:
  output_files() = default;
  output_files(const output_files&) = delete;
  output_files& operator=(const output_files&) = delete;
  ~output_files();

  void protect_source(std::filesystem::path path) { sources_.push_back(std::move(path)); }

  /// Returns the number that `append` takes. Fails for the source, and for a file that is among
  /// the outputs already.
  result<std::size_t> create(const std::filesystem::path& path);

  result<void> append(std::size_t file, std::span<const std::byte> data);
  result<void> append(std::size_t file, std::string_view text) {
    return append(file, std::as_bytes(std::span(text)));
  }

  result<void> commit();

  /// A file that `commit` leaves out, as it is wanted even if the command fails.
  result<std::size_t> create_apart(const std::filesystem::path& path);
  result<void> commit_apart(std::size_t file);

private:
  struct draft {
    std::filesystem::path resolved_path;
    os::atomic_file file;
    bool is_apart = false;
  };

  void discard_for_good();

  std::vector<std::filesystem::path> sources_;
  std::timed_mutex mutex_;
  std::vector<draft> drafts_;
  /// On some file systems a draft has a name, which the end of the process would not remove.
  on_interruption discard_{[this] { discard_for_good(); }};
};

} // namespace gpubridge::cli
