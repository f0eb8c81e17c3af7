// A source is first compiled as NVRTC alone would. What nvcc would have given it besides is added
// only when an error asks for it: given always, it would slow every compile, and clash with sources
// that define `uint64_t` for themselves because NVRTC does not.

#include "gpu/compiler/toolchain/cuda_source.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "gpu/compiler/toolchain/c_signatures.hpp"
#include "gpu/compiler/toolchain/compiler_log.hpp"
#include "gpu/compiler/toolchain/describe.hpp"
#include "gpu/compiler/toolchain/headers.hpp"
#include "gpu/compiler/toolchain/options.hpp"
#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "gpu/compiler/toolchain/text.hpp"
#include "messages/entry_lookup.hpp"

namespace gpubridge::gpu::compiler {

namespace {

using messages::compile_job;

/// The file that NVRTC's diagnostics name for a name expression.
constexpr std::string_view name_expression_file = "__nv_name_map";

constexpr auto host_headers = std::to_array<std::string_view>(
    {"chrono",   "ctime",  "exception", "filesystem",    "fstream", "iomanip",
     "iostream", "map",    "memory",    "mutex",         "ostream", "pthread.h",
     "random",   "set",    "sstream",   "stdexcept",     "string",  "sys/time.h",
     "thread",   "time.h", "unistd.h",  "unordered_map", "vector"});

/// What one run of NVRTC gets beyond the job's own options.
struct recipe {
  std::string architecture;
  bool implicit_header = false;
  bool relocatable = false;
  bool line_info = false;
  bool instances = true;

  friend bool operator==(const recipe&, const recipe&) = default;
};

struct attempt {
  nvrtc::output made;
  compiler_log log;
};

/// A cast is how C++ picks one of several overloads.
std::string name_expression(std::string_view instance) {
  const auto name = messages::without_parameters(instance);
  const auto parameters = trimmed(instance.substr(name.size()));
  return parameters.empty() ? std::string(name)
                            : fmt::format("static_cast<void (*){}>({})", parameters, name);
}

void erase_all(std::string& text, const std::string& part) {
  std::string kept;
  std::string_view rest = text;
  for (auto at = rest.find(part); at != std::string_view::npos; at = rest.find(part)) {
    kept += rest.substr(0, at);
    rest.remove_prefix(at + part.size());
  }
  text = kept.append(rest);
}

attempt run(const compile_job& job, const nvrtc& front_end, const recipe& how) {
  const auto& options = job.code.options;
  const bool for_cpu = job.target.is_cpu();
  nvrtc::request work{job.code,
                      headers_for(job.code, front_end.search_path()),
                      front_end_flags(options, for_cpu),
                      {}};
  const auto add_if = [&](bool wanted, std::string flag) {
    if (wanted) {
      work.flags.push_back(std::move(flag));
    }
  };
  work.flags.push_back("-arch=" + how.architecture);
  add_if(!options.defines.empty(), fmt::format("--pre-include={}", prelude_name));
  for (const auto& define : options.defines) {
    add_if(is_for_toolkit(define), "-D" + define); // NVRTC's own header comes before the prelude.
  }
  add_if(how.implicit_header, fmt::format("--pre-include={}", implicit_header_name));
  add_if(how.relocatable && !asks_for_relocatable_code(options), "-rdc=true");
  add_if(how.line_info && !options.line_info && !options.debug_info && !options.check_bounds,
         "--generate-line-info");
  if (!for_cpu) {
    add_if(options.optimization == 0 && !options.debug_info && front_end.major_version() >= 13,
           "--Ofast-compile=max");
    std::ranges::move(assembler_flags(options), std::back_inserter(work.flags));
  }
  if (how.instances) {
    std::ranges::transform(job.instances, std::back_inserter(work.name_expressions),
                           name_expression);
  }
  auto made = front_end.compile(work);
  made.ptx += c_signature_notes(front_end, work, made.ptx);
  erase_all(made.log, front_end.include_dir().string() + '/');
  auto log = read_log(made.log);
  return {std::move(made), std::move(log)};
}

std::string_view last_quoted(std::string_view message) {
  const auto open = message.substr(0, message.rfind('"'));
  return open.substr(open.rfind('"') + 1);
}

/// The identifier that an error finds undeclared; empty for any other diagnostic.
std::string_view missing_name(const diagnostic& problem) {
  const std::string_view message = problem.message;
  return message.ends_with("\" is undefined") || contains(message, " has no member \"")
             ? last_quoted(message)
             : std::string_view();
}

bool is_launch(const diagnostic& problem) {
  return contains(problem.message, "kernel launch");
}

bool has_main(std::string_view text) {
  while (const auto rest = after_word(text, "int")) {
    text = trimmed(*rest);
    if (auto ahead = text; take_identifier(ahead) == "main" && trimmed(ahead).starts_with('(')) {
      return true;
    }
  }
  return false;
}

recipe amended(recipe how, const compile_job& job, const compiler_log& log) {
  for (const auto& problem : log.diagnostics) {
    const auto name = missing_name(problem);
    if (is_implicitly_declared(name)) {
      how.implicit_header = true;
    } else if (job.target.is_cpu() && name.starts_with("__")) {
      how.architecture = "compute_90"; // It may be an intrinsic of a later GPU.
    }
    if ((is_launch(problem) || name.starts_with("cudaStream")) && !has_main(job.code.text)) {
      how.relocatable = true;
    }
  }
  return how;
}

/// What an error shows to be host code; empty for any other.
std::string host_code_in(const diagnostic& problem, const source& code) {
  const auto name = missing_name(problem);
  if (const auto file = last_quoted(problem.message);
      problem.message.starts_with("cannot open source file") &&
      std::ranges::count(host_headers, file) != 0) {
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
  if (contains(first.message, "cannot determine which instance of overloaded function")) {
    return {
        errc::ambiguous_entry,
        fmt::format("'{0}' is ambiguous in {1}; add its parameter types, as in '{0}(int*, int)'",
                    instance, job.code.name),
        {}};
  }
  how.instances = false;
  compiled_code rest;
  rest.name = job.code.name;
  rest.ptx = run(job, front_end, how).made.ptx;
  const auto found =
      list_contents(rest).and_then([&] { return messages::locate_kernel(rest, instance); });
  return {errc::entry_not_found,
          fmt::format("'{}' names no instance of a kernel template: {}{}", instance, first.message,
                      found ? "" : '\n' + found.error().message),
          {}};
}

messages::compile_failure explain(attempt failed, const compile_job& job, const nvrtc& front_end,
                                  const recipe& how) {
  auto& log = failed.log;
  if (failed.made.refused_a_flag) {
    return {{errc::invalid_argument, "NVRTC refused the options:\n" + log.complaints, {}}};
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
    if (const auto what = host_code_in(problem, job.code); !what.empty()) {
      message +=
          fmt::format(", because {} at {}({}) is host code, which only nvcc compiles. Read the "
                      "file with read_source where nvcc is installed, or move the kernels "
                      "to a file of their own",
                      what, problem.file, problem.line);
      break;
    }
  }
  return {{errc::compile_failed, message + ":\n" + log.complaints, {}}, std::move(log.diagnostics)};
}

} // namespace

step_result<device_code> compile_cuda(const compile_job& job, const nvrtc& front_end) {
  for (const auto& instance : job.instances) {
    if (trimmed(instance).empty()) {
      return give_up({errc::empty_entry, "the kernel's name is empty", {}});
    }
    if (instance.find_first_of("\n\r") != std::string::npos) {
      return give_up(
          {errc::invalid_argument, "a kernel's name must be on one line: " + instance, {}});
    }
  }
  // The CPU device takes the oldest PTX that both toolkits make, which saved code then runs
  // anywhere.
  recipe how{.architecture = job.target.is_cpu() ? "compute_75" : job.target.architecture};
  auto tried = run(job, front_end, how);
  while (!tried.made.succeeded) {
    const auto next = amended(how, job, tried.log);
    if (next == how) {
      return tl::unexpected(explain(std::move(tried), job, front_end, how));
    }
    how = next;
    tried = run(job, front_end, how);
  }
  // libcu++ defines INFINITY and NAN again, which the user can do nothing about.
  std::erase_if(tried.log.diagnostics, [](const diagnostic& warning) {
    return contains(warning.file, "cuda/std/") && warning.message.ends_with(" of math.h)");
  });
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
