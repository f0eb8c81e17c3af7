#pragma once

// A file in memory that processes of one user on one machine can open. It has no name in any
// folder, so it goes with the last process that has it, however that ends.

#include <array>
#include <cstddef>
#include <cstdint>

#include <gpubridge/error.hpp>

#include "os/unique_fd.hpp"

namespace gpubridge::os {

/// Leads to the file for as long as its maker has it open.
struct shared_file_offer {
  std::int32_t process = 0;
  std::int32_t descriptor = 0;
  /// The file starts with it.
  std::array<std::uint64_t, 2> secret{};
};

/// Its size is sealed, so that no access to a mapping of it can fault.
result<unique_fd> create_shared_file(const char* kind, std::size_t size_bytes,
                                     shared_file_offer& offer);

/// It opens nothing but such a file of that kind and size, whatever the offer says.
result<unique_fd> open_shared_file(const char* kind, std::size_t size_bytes,
                                   const shared_file_offer& offer);

// Marks are locks on single bytes. They belong to one opening of the file, and end with it.

/// False if another has barred it.
bool set_mark(const unique_fd& file, std::uint64_t mark);
void clear_mark(const unique_fd& file, std::uint64_t mark);
/// Keeps others from setting it. False if one has.
bool bar_mark(const unique_fd& file, std::uint64_t mark);

} // namespace gpubridge::os
