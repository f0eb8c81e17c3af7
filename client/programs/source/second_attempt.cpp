#include "client/programs/source/second_attempt.hpp"

#include <algorithm>

#include "client/programs/source/nvcc.hpp"
#include "client/programs/source/outline.hpp"
#include "os/text.hpp"

namespace gpubridge::client {

namespace {

using messages::compile_failure;

bool is_plain_host_code(const std::string& text, language written_in) {
  if (written_in != language::cuda || !(contains(text, "main") || contains(text, "<<"))) {
    return false;
  }
  const auto host = outline_of(text).host;
  return host && host->certain;
}

compile_failure without_nvcc(compile_failure failure) {
  auto& message = failure.cause.message;
  constexpr std::string_view verdict = " is host code";
  if (const auto at = message.find(std::string(verdict) + ":\n"); at != std::string::npos) {
    message.insert(at + verdict.size(), ". " + std::string(no_nvcc_advice));
  }
  return failure;
}

compile_failure better_of(compile_failure by_nvrtc, compile_failure by_nvcc) {
  if (by_nvrtc.diagnostics.empty()) {
    return by_nvcc;
  }
  if (confirms(by_nvcc, by_nvrtc.diagnostics)) {
    auto& message = by_nvrtc.cause.message;
    // A header that neither has is not host code.
    if (const auto reason = message.find(", because "); reason < message.find('\n')) {
      message.erase(reason, message.find(":\n") - reason);
    }
    return by_nvrtc;
  }
  if (by_nvcc.cause.code == errc::compile_failed && by_nvcc.diagnostics.empty()) {
    by_nvrtc.cause.message += "\nnvcc was tried too: " + by_nvcc.cause.message;
    return by_nvrtc;
  }
  return by_nvcc;
}

messages::compile_job as_last_resort(messages::compile_job job) {
  job.is_last_resort = true;
  return job;
}

/// The files that NVRTC compiled. One that uses `std` is left out: a function that takes one of its
/// classes has another symbol with each compiler.
std::vector<std::string> files_to_spare(const source& code, const compile_failure& by_nvrtc) {
  const auto lines = '\n' + by_nvrtc.cause.message;
  const auto files = messages::files_of(code);
  const auto has_failed = [&](const source& file) {
    return contains(lines, '\n' + file.name + " did not compile");
  };
  std::vector<std::string> spared;
  if (std::ranges::any_of(files, has_failed)) {
    for (const auto& file : files) {
      if (!has_failed(file) && !messages::mentions(file, "std")) {
        spared.push_back(file.name);
      }
    }
  }
  return spared;
}

} // namespace

bool starts_with_nvcc(const source& code) {
  return is_plain_host_code(code.text, code.written_in) ||
         std::ranges::any_of(code.linked, [](const source_file& file) {
           return is_plain_host_code(file.text, file.written_in);
         });
}

bool may_suit_nvcc(const compile_failure& by_nvrtc) {
  const auto is_in_a_file = [](const diagnostic& problem) {
    return problem.level == severity::error && problem.line > 0;
  };
  // A source reaches no file by its path, with either compiler.
  const auto leaves_its_headers = [](const diagnostic& problem) {
    return contains(problem.message, "open source file \"/") ||
           contains(problem.message, "open source file \"../");
  };
  if (by_nvrtc.has_last_resort) {
    return true;
  }
  return by_nvrtc.cause.code == errc::compile_failed &&
         std::ranges::any_of(by_nvrtc.diagnostics, is_in_a_file) &&
         std::ranges::none_of(by_nvrtc.diagnostics, leaves_its_headers);
}

messages::compile_result<messages::compile_job> last_resort(const messages::compile_job& job,
                                                            compile_failure first) {
  if (first.has_last_resort || first.diagnostics.empty()) {
    return as_last_resort(job);
  }
  return tl::unexpected(std::move(first));
}

messages::compile_result<messages::compile_job>
second_attempt(const messages::compile_job& job, compile_failure first, std::stop_token stop) {
  const bool nvrtc_tried = !first.diagnostics.empty();
  const auto nvcc = find_nvcc();
  if (!nvcc) {
    return last_resort(job, std::move(first)).map_error(without_nvcc);
  }
  auto made = compile_with_nvcc(
      job, {.program = *nvcc, .known_errors = first.diagnostics, .stop = std::move(stop)},
      files_to_spare(job.code, first));
  if (made) {
    auto second = job;
    second.code = std::move(*made);
    second.instances.clear();
    return second;
  }
  if (first.has_last_resort && made.error().cause.code == errc::compile_failed) {
    return as_last_resort(job);
  }
  // To NVRTC a function without an annotation is device code, and its launch that of a child.
  if (!nvrtc_tried && !messages::mentions(job.code, "main") &&
      contains(made.error().cause.message, "calling a __host__ function")) {
    return as_last_resort(job);
  }
  return tl::unexpected(better_of(std::move(first), std::move(made.error())));
}

} // namespace gpubridge::client
