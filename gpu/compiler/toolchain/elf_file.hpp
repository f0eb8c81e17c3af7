#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/error.hpp>

namespace gpubridge::gpu::compiler {

/// The tables of an ELF file. Section contents point into the image that was read.
struct elf_file {
  struct section {
    std::string name;
    std::uint64_t flags = 0;
    std::uint64_t size_bytes = 0;
    /// Empty for a section that takes no room in the file.
    std::string_view content;
  };

  struct symbol {
    std::string name;
    std::uint8_t type = 0;
    std::uint8_t other = 0;
    std::uint32_t section_index = 0;
    std::uint64_t size_bytes = 0;
  };

  std::uint8_t abi_version = 0;
  std::uint32_t flags = 0;
  std::vector<section> sections{};
  std::vector<symbol> symbols{};
};

bool is_elf(std::string_view image);

/// Fails with `corrupt`, and a message that continues a file's name.
result<elf_file> read_elf(std::string_view image);

/// The little-endian number at `offset`, or 0 beyond the end.
template <class Number>
Number number_at(std::string_view data, std::size_t offset) {
  Number value = 0;
  if (offset <= data.size() && sizeof(value) <= data.size() - offset) {
    std::memcpy(&value, data.data() + offset, sizeof(value));
  }
  return value;
}

} // namespace gpubridge::gpu::compiler
