#include "cli/source_flags.hpp"

#include <algorithm>
#include <array>

#include "cli/console.hpp"
#include "cli/text_report.hpp"
#include "client/programs/source/nvcc_threads.hpp"

namespace gpubridge::cli {

// A terminal's signals do not reach nvcc.
source_flags::source_flags() : stop_nvcc_(client::end_nvcc_tasks) {}

void source_flags::declare_file(node::command_line& line) {
  line.positional("FILE", file_, "CUDA C++, PTX, a saved kernel, or a binary that nvcc made")
      .required();
}

void source_flags::declare_more_files(node::command_line& line) {
  line.positional("MORE", more_files_, "Further files of the same program");
}

bool source_flags::take_as_file(const std::string& word) {
  constexpr std::array<std::string_view, 9> endings{".cu",     ".cuh", ".cpp", ".cc", ".ptx",
                                                    ".fatbin", ".o",   ".so",  ".gbk"};
  const bool is_file =
      word.find_first_of(":=") == std::string::npos &&
      std::ranges::count(endings, std::filesystem::path(word).extension().string()) != 0;
  if (is_file) {
    more_files_.emplace_back(word);
  }
  return is_file;
}

void source_flags::declare_options(node::command_line& line) {
  line.heading("Compile options");
  line.option("-D,--define NAME[=VALUE]", options_.defines, "Define a macro; may be repeated");
  line.option("-I,--include DIR", include_dirs_, "Look for headers here too; may be repeated");
  line.option("-O,--optimize LEVEL", node::binding(options_.optimization, 0, 3), "0 to 3");
  line.option("-G,--debug", options_.debug_info, "Add debug information");
  line.option("--line-info", options_.line_info, "Add line numbers for profilers");
  line.option("--check", options_.check_bounds,
              "Report stray accesses and races, with their lines; needs the CPU device");
  line.option("--fast-math", options_.fast_math, "Allow faster and less exact arithmetic");
  line.option("--max-registers N", node::binding(options_.max_registers, 1, 255),
              "Cap the registers of a thread");
  line.option("--min-block-size N", node::binding(options_.min_block_size, 1, 1024),
              "Keep blocks of this many threads launchable");
  line.option("--flag FLAG", options_.flags, "A compiler flag, as in --flag=--fmad=false");
}

result<source> source_flags::read(output_files& outputs) const {
  auto files = more_files_;
  files.insert(files.begin(), file_);
  for (const auto& file : files) {
    outputs.protect_source(file);
  }
  return read_sources(files, options_, include_dirs_);
}

void print_diagnostics(const compiled_code& code) {
  for (const auto& message : code.diagnostics) {
    print_aside(to_text(message));
  }
}

} // namespace gpubridge::cli
