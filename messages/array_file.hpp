#pragma once

#include <ctime>
#include <filesystem>
#include <span>

#include "messages/arrays.hpp"
#include "messages/npy_header.hpp"
#include "os/unique_fd.hpp"

namespace gpubridge {

/// A .npy, raw or safetensors file whose rows are read in any order. Its calls block, and its
/// errors name it.
class array_file {
public:
  static result<array_file> open(const std::filesystem::path& path,
                                 const messages::file_format& format = {});

  const messages::file_facts& facts() const { return facts_; }

  /// Elements from the index `first` on, in C order and this machine's byte order.
  result<void> read(std::uint64_t first, std::span<std::byte> to) const;

  /// Fails if the file has been written to since it was opened.
  result<void> check_unchanged() const;

private:
  result<void> locate(const messages::file_format& format, std::uint64_t file_bytes);
  result<void> locate_npy();
  result<void> locate_raw(const messages::file_format& format, std::uint64_t file_bytes);
  result<void> locate_tensor(const std::string& tensor, std::uint64_t file_bytes);
  result<void> take_fingerprint(std::uint64_t file_bytes);
  result<void> read_fortran(std::uint64_t first, std::span<std::byte> to) const;
  result<void> read_at(std::uint64_t offset, std::span<std::byte> to) const;

  std::string name_;
  os::unique_fd file_;
  std::timespec modified_{};
  npy_header header_;
  std::uint64_t data_offset_ = 0;
  messages::file_facts facts_;
};

} // namespace gpubridge
