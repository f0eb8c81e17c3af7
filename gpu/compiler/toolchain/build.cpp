#include "gpu/compiler/toolchain/build.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "gpu/compiler/toolchain/compiler_log.hpp"
#include "gpu/compiler/toolchain/cubin.hpp"
#include "gpu/compiler/toolchain/cuda_source.hpp"
#include "gpu/compiler/toolchain/describe.hpp"
#include "gpu/compiler/toolchain/link_files.hpp"
#include "gpu/compiler/toolchain/options.hpp"
#include "gpu/compiler/toolchain/prebuilt.hpp"
#include "gpu/compiler/toolchain/ptx_lines.hpp"
#include "gpu/compiler/toolchain/specific_target.hpp"
#include "messages/linked_files.hpp"
#include "messages/missing_definition.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

using messages::compile_job;

/// A suffix asks for the instructions of that one architecture, or of its family.
bool names_architecture(std::string_view name, int number) {
  return consume(name, fmt::format("sm_{}", number)) &&
         (name.empty() || (name == "a" && number >= 90) || (name == "f" && number >= 100));
}

result<void> check_target(const compile_job& job, const toolchain& tools) {
  if (job.target.is_cpu()) {
    return tools.translate != nullptr
               ? result<void>()
               : fail(errc::no_compiler, "this compiler was built without the CPU device");
  }
  const auto& known = tools.front_end.architectures();
  const auto& name = job.target.architecture;
  if (std::ranges::none_of(known, [&](int each) { return names_architecture(name, each); })) {
    const auto version = tools.front_end.version();
    return fail(errc::invalid_argument,
                fmt::format("'{}' is not an architecture that NVRTC {}.{} compiles for; those are "
                            "cpu, sm_{}",
                            name, version / 100, version % 100, fmt::join(known, ", sm_")));
  }
  return {};
}

compile_result<device_code> read_input(const compile_job& job, const toolchain& tools) {
  if (!job.code.linked.empty()) {
    return link_files(job, tools.front_end);
  }
  if (job.code.written_in == language::cuda) {
    return compile_cuda(job, tools.front_end);
  }
  auto code = job.code.written_in == language::ptx ? read_ptx(job.code, job.target)
                                                   : read_binary(job.code, job.target);
  return code ? compile_result<device_code>(std::move(*code)) : give_up(code.error());
}

/// Assembles the PTX where there is no cubin, and links a cubin that is relocatable.
compile_result<device_code> make_loadable(device_code code, const compile_job& job,
                                          const linker& back_end) {
  const bool assemble = code.cubin.empty();
  if (job.target.is_cpu() || (!assemble && !is_relocatable(code.cubin))) {
    return code;
  }
  const auto& options = job.code.options;
  auto flags = assemble ? assembler_flags(options) : std::vector<std::string>();
  flags.push_back("-arch=" + architecture_for(code.ptx, job.target.architecture));
  if (assemble) {
    flags.emplace_back("-verbose");
  }
  if (options.debug_info || options.line_info) {
    // Of the debug information of linked files, only the lines are left.
    flags.emplace_back(options.debug_info && job.code.linked.empty() ? "-g" : "-lineinfo");
  }
  auto linked = assemble ? back_end.link(code.ptx, language::ptx, flags)
                         : back_end.link(code.cubin, language::binary, flags);
  if (!linked) {
    return give_up(linked.error());
  }
  if (assemble && !linked->succeeded && misses_instructions(linked->log) &&
      make_specific(code.ptx, job.target.architecture)) {
    return make_loadable(std::move(code), job, back_end);
  }
  auto log = read_log(linked->log);
  std::string errors;
  for (auto& message : log.diagnostics) {
    message.file = message.file == assembler_input ? job.code.name : message.file;
    errors += '\n' + to_string(message);
    code.diagnostics.push_back(std::move(message));
  }
  if (!linked->succeeded) {
    return give_up(
        {errc::compile_failed,
         fmt::format("{} did not {} for {}:{}", job.code.name, assemble ? "assemble" : "link",
                     job.target.architecture, errors.empty() ? '\n' + log.complaints : errors)},
        std::move(code.diagnostics));
  }
  code.cubin = std::move(linked->cubin);
  code.resource_report += log.resource_report;
  return code;
}

compile_result<compiled_code> finish(device_code code, const compile_job& job,
                                     cpu_translator translate) {
  compiled_code built = blank_code(job);
  built.ptx = std::move(code.ptx);
  const auto cubin = std::as_bytes(std::span(code.cubin));
  built.binary.assign(cubin.begin(), cubin.end());
  built.diagnostics = std::move(code.diagnostics);
  built.resource_report = std::move(code.resource_report);
  if (!job.deferred_symbol.empty()) {
    code.spellings.clear(); // They are for the program's whole list of kernels.
  }

  const auto done =
      list_contents(built)
          .and_then([&] { return job.target.is_cpu() ? translate(built, job) : result<void>(); })
          .and_then([&] { return apply_spellings(built, code.spellings); })
          .and_then([&] { return check_block_size(built); });
  if (!done) {
    return give_up(done.error(), std::move(built.diagnostics));
  }
  refuse_unchecked_kernels(built);
  return built;
}

compile_result<compiled_code> complete(device_code code, const compile_job& job,
                                       const toolchain& tools) {
  const auto from = [&](device_code input) {
    return make_loadable(std::move(input), job, tools.back_end).and_then([&](device_code loadable) {
      return finish(std::move(loadable), job, tools.translate);
    });
  };
  if (!has_own_lines(code.ptx)) {
    return from(std::move(code));
  }
  if (!messages::asks_for_lines(job.code.options) && !contains(code.ptx, ".debug_info")) {
    auto plain = code;
    plain.ptx = messages::without_lines(code.ptx);
    if (auto built = from(std::move(plain));
        built || built.error().cause.code != errc::compile_failed) {
      return built;
    }
  }
  return from(code).map_error(
      [&](auto failure) { return at_own_lines(std::move(failure), code.ptx, job.code.name); });
}

compile_result<compiled_code> read_and_complete(const compile_job& job, const toolchain& tools) {
  return read_input(job, tools).and_then([&](device_code code) {
    return complete(std::move(code), job, tools);
  });
}

compile_result<compiled_code> build_with_needed_instructions(const compile_job& job,
                                                             const toolchain& tools) {
  const auto specific = specific_architecture(job.target.architecture);
  if (!specific || !tests_specific_macros(job.code, job.target.architecture)) {
    auto built = read_and_complete(job, tools);
    if (built || !specific || !misses_instructions(built.error().cause.message)) {
      return built;
    }
  }
  auto again = job;
  again.target.architecture = *specific;
  auto built = read_and_complete(again, tools);
  if (built) {
    built->target = job.target;
  }
  return built;
}

/// Whether it lacks a definition, or has an instruction that is known only by its spelling.
bool may_hold_a_slip(const kernel_info& kernel) {
  return std::ranges::any_of(kernel.unsupported, [](std::string_view feature) {
    return messages::is_missing_definition(feature) || !contains(feature, " ");
  });
}

/// Finds the lines of such slips by one more compile, which translates no kernel.
void add_lines_to_refusals(compiled_code& built, const compile_job& job, const toolchain& tools) {
  if (!job.target.is_cpu() || messages::asks_for_lines(job.code.options) ||
      std::ranges::none_of(built.kernels, may_hold_a_slip)) {
    return;
  }
  auto again = job;
  again.code.options.line_info = again.may_defer = true;
  const auto traced = read_and_complete(again, tools);
  if (!traced) {
    return;
  }
  for (auto& kernel : built.kernels) {
    const auto same = std::ranges::find(traced->kernels, kernel.symbol, &kernel_info::symbol);
    if (same != traced->kernels.end() && may_hold_a_slip(kernel) && !same->unsupported.empty()) {
      kernel.unsupported = same->unsupported;
    }
  }
}

} // namespace

compile_result<compiled_code> build(const compile_job& job, const toolchain& tools) {
  const auto valid = check_source(job.code, job.target)
                         .and_then([&] { return check_options(job.code.options); })
                         .and_then([&] { return check_target(job, tools); });
  if (!valid) {
    return give_up(valid.error());
  }
  auto built = build_with_needed_instructions(job, tools);
  if (built) {
    add_lines_to_refusals(*built, job, tools);
  }
  return built;
}

} // namespace gpubridge::gpu::compiler
