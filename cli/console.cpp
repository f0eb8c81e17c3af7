#include "cli/console.hpp"

#include <csignal>
#include <cstdio>

#include <fcntl.h>
#include <unistd.h>

#include "os/files.hpp"
#include "os/system_error.hpp"

namespace gpubridge::cli {

namespace {

int results = STDOUT_FILENO;

} // namespace

result<void> open_console() {
  // Both would end the process without a word, where a failed write names the cause.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const bool has_stdout = ::fcntl(STDOUT_FILENO, F_GETFD) >= 0;
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(descriptor, F_GETFD) < 0) {
      // Opened the wrong way round, so that using it still fails.
      ::open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    }
  }
  if (!has_stdout) {
    return fail(errc::io, "standard output is closed");
  }
  return {};
}

void reserve_stdout_for_results() {
  if (const int own = ::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0); own >= 0) {
    results = own;
    ::dup2(STDERR_FILENO, STDOUT_FILENO);
  }
}

result<void> print_result(std::string_view text) {
  // Kernels print through the C library.
  if (std::fflush(stdout) != 0 || !os::write_all(results, text)) {
    return os::system_failure("cannot write to standard output");
  }
  return {};
}

void print_aside(std::string_view text) {
  os::write_all(STDERR_FILENO, text);
}

void print_warning(std::string_view message) {
  print_aside("gpubridge: warning: " + std::string(message) + "\n");
}

} // namespace gpubridge::cli
