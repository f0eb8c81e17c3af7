#pragma once

// What nodes do for arrays that span them.

#include <cstdint>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/shared_buffer.hpp>

namespace gpubridge::messages {

/// Answered with `file_facts`.
struct describe_file {
  std::string path;
};

struct file_facts {
  dtype type = dtype::opaque;
  std::uint64_t rows = 0;
  std::uint64_t row_length = 1;
  /// Of its size and both its ends. Unlike a time, it is the same for a copy.
  std::string fingerprint{};
};

/// Has the node fill a buffer from a .npy file. Answered with `loaded_rows`.
struct load_rows {
  shared_buffer to;
  std::string path;
  std::string fingerprint;
  std::uint64_t first_row = 0;
};

struct loaded_rows {
  /// Of all that went into the buffer.
  std::uint64_t checksum = 0;
};

enum class collective_kind : std::uint8_t { broadcast, reduce, all_reduce, all_gather };
enum class combiner : std::uint8_t { sum, min, max };

/// What all the members of one collective are told alike.
struct collective_shape {
  collective_kind kind = collective_kind::broadcast;
  std::uint32_t members = 0;
  std::uint32_t root = 0;
  std::uint64_t size_bytes = 0;
  /// For `all_gather`, each member's.
  std::vector<std::uint64_t> part_bytes{};
};

struct collective_peer {
  std::uint32_t rank = 0;
  std::string address;
  std::uint64_t incarnation = 0;
};

/// Has the node play one member's part, on its buffer in place. Answered with `done`.
struct join_collective {
  /// Drawn at random, for all its members.
  std::uint64_t id = 0;
  collective_shape shape;
  combiner op = combiner::sum;
  std::uint32_t rank = 0;
  shared_buffer data;
  /// Those that it sends to.
  std::vector<collective_peer> peers;
};

/// From one member to another. Answered with `done` once the receiver has taken it.
struct collective_piece {
  std::uint64_t id = 0;
  std::uint32_t to = 0;
  std::uint64_t piece = 0;
  std::uint32_t from = 0;
  /// It is the outcome, not a part of it to be combined.
  bool is_final = false;
  shared_bytes data{};
};

} // namespace gpubridge::messages
