#include "gpu/compiler/toolchain/recipe.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "gpu/compiler/toolchain/literals.hpp"
#include "gpu/compiler/toolchain/options.hpp"
#include "gpu/compiler/toolchain/standard_headers.hpp"
#include "gpu/compiler/toolchain/type_notes.hpp"
#include "messages/linked_files.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

bool is_ambiguity(const diagnostic& problem) {
  return contains(problem.message, "more than one instance") ||
         problem.message.ends_with(" is ambiguous");
}

bool is_type_mismatch(const diagnostic& problem) {
  constexpr std::array signs{
      "no instance of", "invalid redeclaration", "is incompatible with", "cannot be assigned to",
      "to initialize",  "cannot be initialized", "has already been",     "more than one instance"};
  return problem.level == severity::error &&
         std::ranges::any_of(signs, [&](auto sign) { return contains(problem.message, sign); });
}

bool is_older_standard(std::string_view flag) {
  return flag.ends_with("std=c++11") || flag.ends_with("std=c++14");
}

/// Whether there is an error in a header that is not the source's own.
bool fails_in_library(const source& code, const attempt& failed) {
  return std::ranges::any_of(failed.log.diagnostics, [&](const diagnostic& problem) {
    return problem.level == severity::error && problem.file != code.name &&
           std::ranges::count(code.options.headers, problem.file, &header::name) == 0;
  });
}

} // namespace

attempt run(const messages::compile_job& job, const nvrtc& front_end, const recipe& how) {
  const auto& options = job.code.options;
  const bool for_cpu = job.target.is_cpu();
  nvrtc::request work{job.code,
                      headers_for(job.code, how.spoken, front_end.search_path()),
                      front_end_flags(options, for_cpu),
                      {}};
  const auto add_if = [&](bool wanted, std::string flag) {
    if (wanted) {
      work.flags.push_back(std::move(flag));
    }
  };
  if (!how.spoken.older_standard) {
    std::erase_if(work.flags, is_older_standard);
  }
  add_if(how.optimized_debug, "--dopt=on");
  work.flags.push_back("-arch=" + how.architecture);
  work.flags.push_back(fmt::format("--pre-include={}", prelude_name));
  for (const auto& define : options.defines) {
    add_if(is_for_toolkit(define), "-D" + define); // NVRTC's own header comes before the prelude.
  }
  add_if(how.implicit_header, fmt::format("--pre-include={}", implicit_header_name));
  add_if(how.relocatable && !asks_for_relocatable_code(options), "-rdc=true");
  add_if(how.line_info && !messages::asks_for_lines(options), "--generate-line-info");
  if (!for_cpu) {
    add_if(options.optimization == 0 && !options.debug_info && front_end.major_version() >= 13,
           "--Ofast-compile=max");
    std::ranges::move(assembler_flags(options), std::back_inserter(work.flags));
  }
  if (how.instances) {
    std::ranges::transform(job.instances, std::back_inserter(work.name_expressions),
                           messages::name_expression);
  }
  auto made = front_end.compile(work);
  made.ptx += type_notes(front_end, work, made.ptx);
  auto shown = with_literal_errors(made.log);
  replace_all(shown, front_end.include_dir().string() + '/', "");
  replace_all(shown, replaced_function_prefix, "");
  auto log = read_log(shown);
  return {std::move(made), std::move(log)};
}

std::string_view last_quoted(std::string_view message) {
  const auto open = message.substr(0, message.rfind('"'));
  return open.substr(open.rfind('"') + 1);
}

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

recipe amended(recipe how, const messages::compile_job& job, const attempt& failed) {
  // NVRTC 12.6 loses the lines of some inlined calls, even in libcu++, and then rejects its own
  // work.
  how.optimized_debug |= job.code.options.debug_info && !job.target.is_cpu() &&
                         contains(failed.made.log, "Broken module found");
  for (const auto& problem : failed.log.diagnostics) {
    const auto name = missing_name(problem);
    how.implicit_header |= is_implicitly_declared(name);
    how.relocatable |=
        (is_launch(problem) || name.starts_with("cudaStream")) && !has_main(job.code.text);
    if (is_ambiguity(problem) && (contains(failed.log.complaints, "cuda::std::") ||
                                  problem.message.ends_with("\" is ambiguous"))) {
      how.spoken.whole_library = false;
    }
  }
  return how;
}

recipe conceded(recipe how, const source& code, const attempt& failed) {
  const auto& log = failed.made.log;
  const bool is_mismatch = std::ranges::any_of(failed.log.diagnostics, is_type_mismatch);
  auto& spoken = how.spoken;
  if (spoken.older_standard && std::ranges::any_of(code.options.flags, is_older_standard) &&
      fails_in_library(code, failed)) {
    spoken.older_standard = false;
  } else if (spoken.nvcc_types && is_mismatch &&
             (contains(log, "int64_t") || contains(log, "intptr_t") ||
              contains(log, "gpubridge_stdint.h") || contains(log, "long"))) {
    spoken.nvcc_types = false;
  } else if (spoken.nvcc_functions &&
             (contains(log, replaced_function_prefix) || contains(log, overloads_header_name))) {
    spoken.nvcc_functions = false;
  } else if (tests_nvcc_macros(code)) {
    spoken.nvcc_macros = false;
  }
  return how;
}

std::vector<std::string_view> departures_of(const dialect& spoken) {
  std::vector<std::string_view> phrases;
  for (const auto& [kept, phrase] :
       {std::pair{spoken.nvcc_types, "with int64_t as long long, which for nvcc is long"},
        {spoken.nvcc_functions, "with NVRTC's own math overloads, which are fewer than nvcc's"},
        {spoken.older_standard, "as C++17, which its standard headers need"},
        {spoken.nvcc_macros,
         "without the macros and headers that nvcc has, such as M_PI, __linux__ or <vector>"}}) {
    if (!kept) {
      phrases.emplace_back(phrase);
    }
  }
  return phrases;
}

} // namespace gpubridge::gpu::compiler
