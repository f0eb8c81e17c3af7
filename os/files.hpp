#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <gpubridge/error.hpp>

#include "os/unique_fd.hpp"

namespace gpubridge::os {

/// The whole of a file, pipe or device. Fails with `limit_exceeded` beyond `max_bytes`, with
/// `timed_out` where a pipe has no writer or is silent for `patience`, and otherwise with `io`.
result<std::string> read_file(const std::filesystem::path& path, std::uint64_t max_bytes,
                              std::chrono::milliseconds patience = std::chrono::seconds(60));

/// What is left to read from a descriptor, which errors call `name`. Fails as `read_file` does.
result<std::string> read_to_end(int fd, const std::string& name, std::uint64_t max_bytes,
                                std::chrono::milliseconds patience);

/// The first of `descriptors` that is readable or at its end; nothing once `patience` has passed.
/// Negative ones are skipped.
std::optional<int> wait_readable(std::initializer_list<int> descriptors,
                                 std::chrono::milliseconds patience);

/// Waits for room even if whoever shares the descriptor has made it non-blocking. A failure leaves
/// its cause in `errno`.
bool write_all(int descriptor, std::string_view text);

/// A failure leaves its cause in `errno`.
bool write_at(int file, std::uint64_t offset, std::span<const std::byte> data);

/// Whether a commit waits for the disk, so that a power cut cannot tear the file either.
enum class durability : std::uint8_t { synced, unsynced };

/// Who may read a new file: whoever the umask lets, or its owner alone.
enum class readers : std::uint8_t { usual, owner };

/// An output that appears whole at `commit`, or not at all.
///
/// Until then the data has no name, so even SIGKILL leaves nothing behind; on a file system
/// without O_TMPFILE it has a hidden one. A symbolic link is followed and kept, and a replaced
/// file passes on its permissions. What cannot be replaced (a pipe, /dev/null, /dev/stdout
/// wherever it leads) is sent the data at `commit`, from the temporary folder.
class atomic_file {
public:
  /// The hidden names start with this.
  static constexpr std::string_view draft_prefix = ".gpubridge-draft-";

  static result<atomic_file> create(const std::filesystem::path& path,
                                    readers allowed = readers::usual);

  atomic_file(atomic_file&& other) noexcept = default;
  atomic_file& operator=(atomic_file&& other) noexcept = default;
  ~atomic_file() = default;

  /// Once a write has failed, so does every later call.
  result<void> append(std::span<const std::byte> data);
  result<void> append(std::string_view text) { return append(std::as_bytes(std::span(text))); }

  result<void> commit(durability wanted = durability::synced);

private:
  struct remove_draft {
    void operator()(const std::filesystem::path* draft) const;
  };

  atomic_file() = default;
  bool open_draft(const std::filesystem::path& folder, readers allowed);
  bool publish();
  bool copy_to_stream() const;
  tl::unexpected<error> give_up();

  std::string shown_name_;
  std::filesystem::path target_;
  unique_fd stream_;
  unique_fd draft_;
  std::unique_ptr<const std::filesystem::path, remove_draft> draft_name_;
  std::uint64_t size_ = 0;
  std::optional<error> ended_;
};

/// Makes `data` the content of `path` through an `atomic_file`.
result<void> write_file(const std::filesystem::path& path, std::span<const std::byte> data,
                        durability wanted = durability::synced);

} // namespace gpubridge::os
