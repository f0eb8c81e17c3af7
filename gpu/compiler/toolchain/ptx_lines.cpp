#include "gpu/compiler/toolchain/ptx_lines.hpp"

#include "gpu/compiler/toolchain/compiler_log.hpp"
#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "messages/linked_files.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

bool has_own_lines(std::string_view ptx) {
  return contains(ptx, messages::own_lines_note);
}

messages::compile_failure at_own_lines(messages::compile_failure failure, std::string_view ptx,
                                       const std::string& name) {
  auto& message = failure.cause.message;
  const auto traced = [&](diagnostic problem) {
    const auto place = source_line_of(ptx, problem.line).value_or(source_line{name, 0});
    problem.file = place.file;
    problem.line = place.line;
    return problem;
  };
  if (const auto rest = after(message, "PTX line "); !rest.empty()) {
    failure.diagnostics.push_back(
        traced({severity::error, name, leading_number(rest), std::string(after(rest, ": "))}));
    message = name + " did not compile:\n" + to_string(failure.diagnostics.back());
    return failure;
  }
  // The assembler's diagnostics are the message's lines, after the first.
  for (auto& problem : failure.diagnostics) {
    const auto line = '\n' + to_string(problem);
    if (const auto at = message.find(line); at != std::string::npos && problem.line > 0) {
      problem = traced(problem);
      message.replace(at + 1, line.size() - 1, to_string(problem));
    }
  }
  return failure;
}

} // namespace gpubridge::gpu::compiler
