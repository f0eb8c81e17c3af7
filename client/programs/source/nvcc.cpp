#include "client/programs/source/nvcc.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "client/programs/source/outline.hpp"

namespace gpubridge::client {

namespace {

using messages::compile_failure;
using messages::compile_job;
using messages::compile_result;

constexpr auto npos = std::string::npos;

/// Line information doubles the PTX, which must stay within the node's limit on a source.
constexpr std::uint64_t max_bytes_with_unasked_lines = node_limits{}.source_bytes / 4;

/// The file that diagnostics name for the text that asks for instances. Each has a line of it.
constexpr std::string_view instances_file = "(entries)";

/// The flags that shape PTX, without their dashes. The node judges and applies the others.
constexpr auto front_end_flags = std::to_array<std::string_view>(
    {"std", "fmad", "ftz", "prec-div", "prec-sqrt", "use_fast_math", "restrict", "rdc",
     "relocatable-device-code", "extra-device-vectorization", "w", "disable-warnings",
     "diag-suppress", "diag-warn", "diag-error"});

bool shapes_ptx(std::string_view flag) {
  // nvcc hands its flags to a shell.
  const bool plain =
      flag.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-=_,") == std::string_view::npos;
  if (!plain || !flag.starts_with('-')) {
    return false;
  }
  flag.remove_prefix(flag.starts_with("--") ? 2 : 1);
  return std::ranges::count(front_end_flags, flag.substr(0, flag.find('='))) != 0;
}

bool launches_children(const source& file) {
  return outline_of(file.text).launches_children ||
         std::ranges::any_of(file.options.headers, [](const header& each) {
           return outline_of(each.text).launches_children;
         });
}

std::vector<std::string> flags_for(const compile_job& job, bool is_linked) {
  const auto& options = job.code.options;
  const bool full_debug = options.debug_info && !job.target.is_cpu();
  std::vector<std::string> flags{"--expt-relaxed-constexpr", "--extended-lambda",
                                 "-Wno-deprecated-gpu-targets",
                                 full_debug ? "--device-debug" : "-lineinfo"};
  if (options.fast_math) {
    flags.emplace_back("--use_fast_math");
  }
  std::ranges::copy_if(options.flags, std::back_inserter(flags), shapes_ptx);
  if (is_linked || launches_children(job.code)) {
    flags.emplace_back("-rdc=true");
  }
  return flags;
}

std::string variable_for(std::size_t instance) {
  return fmt::format("__gpubridge_entry_{}", instance);
}

/// Taking its address generates an instance, and shows its symbol in the PTX.
source asking_for(const std::vector<std::string>& instances, source file) {
  if (!instances.empty()) {
    file.text += fmt::format("\n\n#line 1 \"{}\"\n", instances_file);
  }
  for (std::size_t index = 0; index < instances.size(); ++index) {
    file.text += fmt::format("__device__ const void* {} = (const void*)({});\n",
                             variable_for(index), messages::name_expression(instances[index]));
  }
  return file;
}

/// Replaces each of those variables by a note of the name that its kernel was asked for by.
compile_result<std::string> with_notes(std::string ptx, const compile_job& job) {
  for (std::size_t index = 0; index < job.instances.size(); ++index) {
    const auto start = variable_for(index) + " = ";
    const auto at = ptx.find(start);
    if (at == npos) {
      return messages::give_up(
          {errc::entry_not_found,
           fmt::format("'{}' in {} is not a kernel", job.instances[index], job.code.name)});
    }
    const auto end = ptx.find(';', at);
    const auto symbol = ptx.substr(at + start.size(), end - at - start.size());
    const auto line_start = ptx.rfind('\n', at) + 1;
    ptx.erase(line_start, end + 1 - line_start);
    ptx += messages::kernel_note(symbol, job.instances[index]);
  }
  return ptx.size() > max_bytes_with_unasked_lines && !messages::asks_for_lines(job.code.options)
             ? messages::without_lines(ptx)
             : ptx.append(messages::own_lines_note);
}

compile_failure blaming_instances(compile_failure failure, const compile_job& job) {
  auto errors = failure.diagnostics;
  std::erase_if(errors, [](const diagnostic& each) { return each.level != severity::error; });
  if (errors.empty() || !std::ranges::all_of(errors, [&](const diagnostic& each) {
        return each.file == instances_file && each.line - 1 < job.instances.size();
      })) {
    return failure;
  }
  const auto& first = errors.front();
  return {
      messages::refusal_of_instance(job.instances[first.line - 1], job.code.name, first.message)};
}

/// PTX runs on its own architecture and all later ones, so the oldest that compiles serves best.
template <class Run>
compile_result<std::string> run_for_oldest(const std::string& oldest, const nvcc_terms& terms,
                                           Run run) {
  auto first = run(oldest);
  if (first || first.error().cause.code != errc::compile_failed ||
      first.error().diagnostics.empty() || confirms(first.error(), terms.known_errors)) {
    return first;
  }
  // The newest goes first, so that a plain mistake costs two runs.
  auto newest = run("compute_90");
  if (!newest || oldest == "compute_80") {
    return newest;
  }
  auto between = run("compute_80");
  return between ? between : newest;
}

compile_result<std::string> compile_file(const compile_job& job, bool is_linked,
                                         const nvcc_terms& terms) {
  const auto file = asking_for(job.instances, job.code);
  const auto common_flags = flags_for(job, is_linked);
  const auto run = [&](const std::string& architecture) {
    auto flags = common_flags;
    if (!architecture.empty()) {
      flags.push_back("-arch=" + architecture);
    }
    return run_nvcc(file, flags, terms)
        .map_error(
            [&](compile_failure failure) { return blaming_instances(std::move(failure), job); })
        .and_then([&](std::string ptx) { return with_notes(std::move(ptx), job); });
  };
  if (is_gpu_architecture(job.target.architecture)) {
    auto ptx = run("compute" + job.target.architecture.substr(2));
    // An nvcc that is older than the GPU can still make PTX for it.
    if (ptx || ptx.error().cause.message.find("Unsupported gpu architecture") == npos) {
      return ptx;
    }
  }
  return run_for_oldest(job.target.is_cpu() ? "compute_80" : "", terms, run);
}

} // namespace

bool is_gpu_architecture(std::string_view name) {
  return name.starts_with("sm_") && name.size() > 3 &&
         name.find_first_not_of("0123456789af", 3) == npos;
}

bool confirms(const compile_failure& by_nvcc, const std::vector<diagnostic>& known) {
  const auto is_found_again = [&](const diagnostic& first) {
    return first.level != severity::error ||
           std::ranges::any_of(by_nvcc.diagnostics, [&](const diagnostic& again) {
             // The two word a preprocessor's errors differently.
             return again.level == first.level && again.file == first.file &&
                    again.line == first.line &&
                    (again.message == first.message || again.message.starts_with("#error") ||
                     again.message.ends_with("No such file or directory"));
           });
  };
  return !known.empty() && std::ranges::all_of(known, is_found_again);
}

compile_result<source> compile_with_nvcc(const compile_job& job, const nvcc_terms& terms,
                                         const std::vector<std::string>& spared) {
  if (const auto named = messages::check_instances(job.instances); !named) {
    return messages::give_up(named.error());
  }
  const auto compile = [&](const compile_job& part) {
    return part.instances.empty() && std::ranges::count(spared, part.code.name) != 0
               ? compile_result<std::string>()
               : compile_file(part, !job.code.linked.empty(), terms);
  };
  return messages::compile_files(job, compile).map([&](std::vector<source> files) {
    const auto is_spared = [](const source& file) { return file.text.empty(); };
    const auto& first = is_spared(files.front()) ? job.code : files.front();
    source program{first.text, first.name, first.written_in, first.options};
    if (std::ranges::any_of(files, is_spared)) {
      program.options = job.code.options;
    }
    for (std::size_t index = 1; index < files.size(); ++index) {
      auto& file = files[index];
      program.linked.push_back(
          is_spared(file)
              ? job.code.linked[index - 1]
              : source_file{std::move(file.text), std::move(file.name), file.written_in});
    }
    return program;
  });
}

} // namespace gpubridge::client
