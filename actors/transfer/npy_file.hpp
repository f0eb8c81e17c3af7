#pragma once

#include <ctime>
#include <filesystem>
#include <span>

#include "messages/arrays.hpp"
#include "messages/npy_header.hpp"
#include "os/unique_fd.hpp"

namespace gpubridge::actors {

/// A .npy file whose rows are read in any order. Its calls block, and its errors name it.
class npy_file {
public:
  static result<npy_file> open(const std::filesystem::path& path);

  const messages::file_facts& facts() const { return facts_; }

  /// Elements from the index `first` on, in C order and this machine's byte order.
  result<void> read(std::uint64_t first, std::span<std::byte> to) const;

  /// Fails if the file has been written to since it was opened.
  result<void> check_unchanged() const;

private:
  result<void> read_header();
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

} // namespace gpubridge::actors
