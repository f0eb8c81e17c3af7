#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/error.hpp>

namespace gpubridge {

/// What a source holds.
enum class language : std::uint8_t {
  cuda,
  ptx,
  opencl,
  /// A cubin, a fatbin, or an object or shared library that nvcc made.
  binary,
};

/// A file that a source includes. It travels with the source.
struct header {
  /// The name as an `#include` spells it.
  std::string name;
  std::string text;

  friend bool operator==(const header&, const header&) = default;
};

/// Each is part of the cache key. A bad one fails the compile with `errc::invalid_argument`.
struct compile_options {
  /// 0 to 3, as in -O0 to -O3.
  std::uint8_t optimization = 3;
  bool debug_info = false;
  bool line_info = false;
  bool fast_math = false;
  /// Registers a thread; 0 sets no cap.
  std::uint32_t max_registers = 0;
  /// Blocks of this many threads must be launchable; 0 asks for nothing.
  std::uint32_t min_block_size = 0;
  /// "NAME" or "NAME=VALUE".
  std::vector<std::string> defines{};
  std::vector<header> headers{};
  /// Further compiler flags, from an allow-list.
  std::vector<std::string> flags{};
  /// An access outside its buffer, a shuffle from an absent lane or a race on shared memory fails
  /// the launch with its source line, block and thread. Only the CPU device runs such code.
  bool check_bounds = false;

  friend bool operator==(const compile_options&, const compile_options&) = default;
};

/// One of a program's files. It is compiled with the options of its `source`.
struct source_file {
  std::string text;
  std::string name;
  language written_in = language::cuda;
  /// For this file alone. They are found before those of the options.
  std::vector<header> headers{};

  friend bool operator==(const source_file&, const source_file&) = default;
};

/// All that a compile reads, so that it can run on any node.
struct source {
  /// The text, or the file's bytes for `language::binary`.
  std::string text;
  /// The file name that diagnostics show.
  std::string name = "kernel.cu";
  language written_in = language::cuda;
  compile_options options{};
  /// Further files, which are compiled apart and linked with this one into one program.
  std::vector<source_file> linked{};
  /// For PTX that `read_source` got from nvcc, the file behind it, from which other targets and
  /// template instances are built. It does not count once `text` has been changed.
  std::optional<source_file> original{};

  friend bool operator==(const source&, const source&) = default;
};

/// Reads a kernel file with the headers that it includes from its own folder and from
/// `include_dirs`. The language follows from the file. It blocks, and runs nvcc for a file with
/// host code, so an actor should not call it.
result<source> read_source(const std::filesystem::path& file, compile_options options = {},
                           const std::vector<std::filesystem::path>& include_dirs = {});

/// The same for the files of one program, which has the name of the first. It blocks only to read:
/// host code is left for `cluster::compile`, which knows the target, to give to nvcc.
result<source> read_sources(const std::vector<std::filesystem::path>& files,
                            compile_options options = {},
                            const std::vector<std::filesystem::path>& include_dirs = {});

} // namespace gpubridge
