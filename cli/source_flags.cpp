#include "cli/source_flags.hpp"

#include <future>

#include "cli/console.hpp"
#include "cli/interruption.hpp"
#include "cli/text_report.hpp"
#include "os/child_process.hpp"

namespace gpubridge::cli {

namespace {

/// A file with host code goes to nvcc, which a terminal's signals do not reach. Killing it makes
/// the read fail and remove nvcc's folder. A read that waits for a pipe is given up on.
void stop_nvcc(const std::future<void>& read_ended) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 1s;
  do {
    os::child_process::kill_all();
  } while (read_ended.wait_for(10ms) == std::future_status::timeout &&
           std::chrono::steady_clock::now() < deadline);
}

} // namespace

void source_flags::declare_file(node::command_line& line) {
  line.positional("FILE", file_, "CUDA C++, PTX, a saved kernel, or a binary that nvcc made")
      .required();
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
  outputs.protect_source(file_);
  std::promise<void> ended;
  const auto has_ended = ended.get_future();
  const on_interruption stop([&] { stop_nvcc(has_ended); });
  auto code = read_source(file_, options_, include_dirs_);
  ended.set_value();
  return code;
}

void print_diagnostics(const compiled_code& code) {
  for (const auto& message : code.diagnostics) {
    print_aside(to_text(message));
  }
}

} // namespace gpubridge::cli
