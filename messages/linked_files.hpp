#pragma once

// What compiling a program's files with NVRTC on a node and with nvcc on a client have in common.
// Either turns each file into PTX, whose comments tell what its symbols do not.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "messages/compile_job.hpp"

namespace gpubridge::messages {

inline constexpr std::string_view ptx_note_start = "// gpubridge ";

/// Then comes a kernel's symbol, and a name that it answers to.
inline constexpr std::string_view kernel_note_start = "// gpubridge kernel ";

/// The PTX has line information so that errors can name the user's lines, whatever its options.
inline constexpr std::string_view own_lines_note = "// gpubridge lines\n";

/// The PTX without that line information.
std::string without_lines(std::string_view ptx);

bool asks_for_lines(const compile_options& options);

/// A whole line.
std::string kernel_note(std::string_view symbol, std::string_view name);

/// Then comes a warning's line, its file, a tab and its message.
inline constexpr std::string_view warning_note_start = "// gpubridge warning ";

inline std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

/// Whether each is a name on one line.
result<void> check_instances(const std::vector<std::string>& instances);

/// The C++ for the address of a template instance, which may be named with its parameter types.
std::string name_expression(std::string_view instance);

/// The error for an instance whose name expression the compiler rejects with `complaint`.
error refusal_of_instance(std::string_view instance, std::string_view file,
                          std::string_view complaint);

/// Reads `instantiation of "f<int>" at line 2 of k.cu`, whose file is left out where it is `file`.
std::optional<diagnostic> read_instantiation(std::string_view line, std::string_view file);

/// Whether `word` is a whole identifier anywhere in a source's text or headers.
bool mentions(const source& code, std::string_view word);

/// The files of a program, the first included, each as a source of its own.
std::vector<source> files_of(const source& code);

template <class T>
using compile_result = tl::expected<T, compile_failure>;

inline tl::unexpected<compile_failure> give_up(error cause, std::vector<diagnostic> found = {}) {
  return tl::unexpected(compile_failure{std::move(cause), std::move(found)});
}

/// Gives PTX with a `kernel_note` for each of the job's instances, or `errc::entry_not_found`.
using file_compiler = std::function<compile_result<std::string>(const compile_job&)>;

/// The files of a job's program, with PTX in place of CUDA C++. Each template instance is generated
/// in the first file that defines its template.
compile_result<std::vector<source>> compile_files(const compile_job& job,
                                                  const file_compiler& compile);

} // namespace gpubridge::messages
