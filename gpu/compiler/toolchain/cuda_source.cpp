#include "gpu/compiler/toolchain/cuda_source.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "gpu/compiler/toolchain/attributes.hpp"
#include "gpu/compiler/toolchain/compiler_log.hpp"
#include "gpu/compiler/toolchain/describe.hpp"
#include "gpu/compiler/toolchain/options.hpp"
#include "gpu/compiler/toolchain/platform.hpp"
#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "gpu/compiler/toolchain/recipe.hpp"
#include "messages/entry_lookup.hpp"
#include "messages/linked_files.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

using messages::compile_job;
using messages::name_expression;

/// The file that NVRTC's diagnostics name for a name expression.
constexpr std::string_view name_expression_file = "__nv_name_map";

/// What an error shows to be host code; empty for any other.
std::string host_code_in(const diagnostic& problem, const source& code) {
  const auto name = missing_name(problem);
  if (const auto file = last_quoted(problem.message);
      problem.message.starts_with("cannot open source file") && is_system_header(file)) {
    return fmt::format("the header <{}>", file);
  }
  if (name.starts_with("cuda") || contains(problem.message, "__host__ function")) {
    return name.empty() ? "the function" : std::string(name);
  }
  return is_launch(problem) && has_main(code.text) ? "the launch" : "";
}

/// Moves the assembler's errors from lines of PTX, which the user never saw, to their own. It
/// takes one compile for the errors and one for the PTX, since a failed compile yields none.
void trace_to_source(compiler_log& log, const compile_job& job, const nvrtc& front_end,
                     recipe how) {
  how.line_info = true;
  auto traced = run(job, front_end, how).log;
  how.architecture.replace(0, std::string_view("sm").size(), "compute");
  const auto ptx = run(job, front_end, how).made.ptx;
  traced.complaints.clear();
  for (auto& message : traced.diagnostics) {
    if (message.file == assembler_input) {
      if (const auto place = source_line_of(ptx, message.line)) {
        message.file = place->file;
        message.line = place->line;
      }
    }
    traced.complaints += (traced.complaints.empty() ? "" : "\n") + to_string(message);
  }
  log = std::move(traced);
}

std::string without_spaces(std::string text) {
  std::erase(text, ' ');
  return text;
}

/// NVRTC keeps the expressions in an order of its own, but quotes each one that it rejects.
const std::string& rejected_instance(const compile_job& job,
                                     const std::vector<diagnostic>& errors) {
  for (const auto& problem : errors) {
    const auto quoted = without_spaces(std::string(last_quoted(problem.message)));
    for (const auto& instance : job.instances) {
      if (without_spaces(name_expression(instance)) == quoted) {
        return instance;
      }
    }
  }
  return job.instances.front();
}

error explain_instances(const compile_job& job, const nvrtc& front_end, recipe how,
                        const std::vector<diagnostic>& errors) {
  const auto& first = errors.front();
  const auto& instance = rejected_instance(job, errors);
  auto refusal = messages::refusal_of_instance(instance, job.code.name, first.message);
  if (refusal.code == errc::ambiguous_entry) {
    return refusal;
  }
  how.instances = false;
  compiled_code rest;
  rest.name = job.code.name;
  rest.ptx = run(job, front_end, how).made.ptx;
  const auto found =
      list_contents(rest).and_then([&] { return messages::locate_kernel(rest, instance); });
  refusal.message += found ? "" : '\n' + found.error().message;
  return refusal;
}

messages::compile_failure explain(attempt failed, const compile_job& job, const nvrtc& front_end,
                                  const recipe& how) {
  auto& log = failed.log;
  if (failed.made.refused_a_flag) {
    return {{errc::invalid_argument, "NVRTC refused the options:\n" + log.complaints}};
  }
  auto errors = log.diagnostics;
  std::erase_if(errors, [](const auto& message) { return message.level != severity::error; });
  const auto count_in = [&](std::string_view file) -> std::size_t {
    return std::ranges::count(errors, file, &diagnostic::file);
  };
  if (!errors.empty() && !job.instances.empty() &&
      count_in(name_expression_file) == errors.size()) {
    return {explain_instances(job, front_end, how, errors)};
  }
  if (count_in(assembler_input) > 0) {
    trace_to_source(log, job, front_end, how);
  }
  auto message = job.code.name + " did not compile";
  for (const auto& problem : errors) {
    if (auto symbol = after(problem.message, "Unresolved extern function '"); !symbol.empty()) {
      message += fmt::format(", because {} is declared but not defined",
                             demangled(take_until(symbol, '\'')));
      break;
    }
    if (const auto what = host_code_in(problem, job.code); !what.empty()) {
      message +=
          fmt::format(", because {} at {}({}) is host code", what, problem.file, problem.line);
      break;
    }
  }
  return {{errc::compile_failed, message + ":\n" + log.complaints}, std::move(log.diagnostics)};
}

/// Compiles until the errors ask for nothing more, and leaves in `how` what that took.
attempt settle(const compile_job& job, const nvrtc& front_end, recipe& how) {
  auto tried = run(job, front_end, how);
  while (!tried.made.succeeded) {
    if (const auto next = amended(how, job, tried); std::exchange(how, next) == next) {
      break;
    }
    tried = run(job, front_end, how);
  }
  return tried;
}

/// The compile of a source that needs some of NVRTC's own ways, and leaves those in `how`.
std::optional<attempt> compile_leniently(const compile_job& job, const nvrtc& front_end,
                                         recipe& how, const attempt& failed) {
  auto lenient = how;
  for (auto next = conceded(how, job.code, failed); next != lenient;) {
    lenient = next;
    auto tried = settle(job, front_end, lenient);
    if (tried.made.succeeded) {
      const auto& problems = failed.log.diagnostics;
      const auto first = std::ranges::find(problems, severity::error, &diagnostic::level);
      auto warning = first != problems.end() ? *first : diagnostic{};
      warning.level = severity::warning;
      warning.message =
          fmt::format("this compiles only {}: {}",
                      fmt::join(departures_of(lenient.spoken), ", and "), warning.message);
      tried.log.diagnostics.push_back(std::move(warning));
      how = lenient;
      return tried;
    }
    next = conceded(lenient, job.code, tried);
  }
  return std::nullopt;
}

/// Whether an error may be about what only a later GPU has.
bool wants_later_gpu(const source& code, const attempt& failed) {
  const auto is_sign = [](const diagnostic& problem) {
    constexpr std::array words{"#error", "atomic", "cluster", "wmma"};
    return problem.level == severity::error &&
           (missing_name(problem).starts_with("__") ||
            std::ranges::any_of(words, [&](auto word) { return contains(problem.message, word); }));
  };
  return messages::mentions(code, "__CUDA_ARCH__") ||
         std::ranges::any_of(failed.log.diagnostics, is_sign);
}

/// The first compile that succeeds, or else the failure to report. It leaves its recipe in `how`.
attempt compile_somehow(const compile_job& job, const nvrtc& front_end, recipe& how) {
  auto first = settle(job, front_end, how);
  if (first.made.succeeded) {
    return first;
  }
  // Only where nothing else compiles, as libcu++ then uses instructions that the CPU device lacks.
  const bool may_step = job.target.is_cpu() && wants_later_gpu(job.code, first);
  auto later = how;
  later.architecture = "compute_90";
  auto second = may_step ? settle(job, front_end, later) : attempt{};
  if (!second.made.succeeded) {
    if (auto lenient = compile_leniently(job, front_end, how, first); lenient || !may_step) {
      return lenient ? std::move(*lenient) : std::move(first);
    }
    second = compile_leniently(job, front_end, later, second).value_or(second);
  }
  how = later;
  return second;
}

/// libcu++'s pair is assigned trivially, and the host's is not.
bool asks_if_pair_is_trivial(const source& code) {
  const auto names = [&](const std::string& word) {
    return messages::mentions(code, word) || messages::mentions(code, word + "_v");
  };
  constexpr std::array traits{"is_trivially_assignable", "is_trivially_copy_assignable",
                              "is_trivially_copyable", "is_trivially_move_assignable",
                              "__is_trivially_copyable"};
  return std::ranges::any_of(traits, names) && (names("pair") || names("make_pair"));
}

/// Of a compile that succeeded. One that needs NVRTC's own types does not count: nvcc refuses it.
bool may_differ_from_nvcc(const source& code, const nvrtc& front_end, const recipe& how,
                          const compiler_log& log) {
  return !how.spoken.nvcc_macros || !how.spoken.nvcc_functions || !how.spoken.older_standard ||
         std::ranges::any_of(log.diagnostics, shows_ignored_meaning) ||
         (contains(log.complaints, "unrecognized #pragma") &&
          messages::mentions(code, "pop_macro")) ||
         asks_if_pair_is_trivial(code) || seeks_unknown_header(code, front_end.search_path());
}

} // namespace

compile_result<device_code> compile_cuda(const compile_job& job, const nvrtc& front_end,
                                         cuda_product wanted) {
  if (const auto named = messages::check_instances(job.instances); !named) {
    return give_up(named.error());
  }
  recipe how{.architecture = job.target.is_cpu() ? "compute_80" : job.target.architecture};
  if (wanted == cuda_product::ptx_to_link) {
    how.architecture = "compute_" + std::string(after(how.architecture, "_"));
    how.relocatable = how.line_info = true;
  }
  auto tried = compile_somehow(job, front_end, how);
  // NVRTC 12.2 drops all debug information where 12.6 fails.
  if (job.code.options.debug_info && !job.target.is_cpu() && contains(tried.made.ptx, ".entry") &&
      !contains(tried.made.ptx, ".loc\t")) {
    how.optimized_debug = true;
    tried = run(job, front_end, how);
  }
  if (!tried.made.succeeded) {
    return tl::unexpected(explain(std::move(tried), job, front_end, how));
  }
  if (!job.is_last_resort && may_differ_from_nvcc(job.code, front_end, how, tried.log)) {
    return tl::unexpected(messages::compile_failure{
        .cause = {errc::compile_failed, job.code.name + " did not compile with nvcc's meaning"},
        .has_last_resort = true});
  }
  if (how.optimized_debug) {
    tried.log.diagnostics.push_back({.level = severity::warning,
                                     .file = job.code.name,
                                     .message = "this NVRTC fails on full debug information, so "
                                                "the code is optimised and has only lines"});
  }
  if (asks_for_silence(job.code.options)) {
    tried.log.diagnostics.clear();
  }
  device_code code{.ptx = std::move(tried.made.ptx),
                   .cubin = std::move(tried.made.cubin),
                   .diagnostics = std::move(tried.log.diagnostics),
                   .resource_report = std::move(tried.log.resource_report)};
  for (std::size_t index = 0; index < job.instances.size(); ++index) {
    code.spellings.push_back({tried.made.symbols[index], job.instances[index]});
  }
  return code;
}

} // namespace gpubridge::gpu::compiler
