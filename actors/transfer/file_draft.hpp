#pragma once

#include <filesystem>
#include <span>

#include <gpubridge/error.hpp>

#include "os/unique_fd.hpp"

namespace gpubridge::actors {

/// A hidden file beside `target`, which several nodes fill and one then puts in its place. Its
/// calls block, and its errors name the target.
class file_draft {
public:
  file_draft(std::filesystem::path target, std::uint64_t number);

  /// Sets the room aside, so that a full disk shows before anybody writes.
  result<void> create(std::uint64_t size_bytes, std::string_view header);
  result<void> write(std::uint64_t offset, std::span<const std::byte> data);
  /// Waits for the disk.
  result<void> close();
  result<void> commit() const;
  /// Harmless after a commit.
  void remove();

private:
  tl::unexpected<error> failure(int number) const;

  std::filesystem::path target_;
  std::filesystem::path hidden_;
  os::unique_fd file_;
};

} // namespace gpubridge::actors
