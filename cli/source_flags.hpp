#pragma once

#include <filesystem>
#include <vector>

#include <gpubridge/compiled_code.hpp>
#include <gpubridge/source.hpp>

#include "cli/interruption.hpp"
#include "cli/output_files.hpp"
#include "node/process/command_line.hpp"

namespace gpubridge::cli {

/// The kernel files and the compile options, which `compile` and `run` share.
class source_flags {
public:
  source_flags();

  /// Declares FILE, which comes before any other positional.
  void declare_file(node::command_line& line);
  /// Declares the files that are linked with it, for a command that has no other positional.
  void declare_more_files(node::command_line& line);
  /// For a command that has: takes a word for one more file, if it is named like one.
  bool take_as_file(const std::string& word);
  /// Declares the options, under a heading of their own.
  void declare_options(node::command_line& line);

  /// Also keeps `outputs` from replacing the files.
  result<source> read(output_files& outputs) const;

private:
  std::filesystem::path file_;
  std::vector<std::filesystem::path> more_files_;
  compile_options options_;
  std::vector<std::filesystem::path> include_dirs_;
  on_interruption stop_nvcc_;
};

/// The compiler's warnings, on standard error.
void print_diagnostics(const compiled_code& code);

} // namespace gpubridge::cli
