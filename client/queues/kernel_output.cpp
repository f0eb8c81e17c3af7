#include "client/queues/kernel_output.hpp"

#include <unistd.h>

#include "cluster/runtime/timers.hpp"
#include "os/fork.hpp"
#include "os/log.hpp"
#include "os/text_output.hpp"

namespace gpubridge::client {

namespace {

/// As much as a node keeps for a client that is behind.
constexpr std::size_t max_waiting_bytes = std::size_t{192} << 20U;

std::string describe_gap(std::uint64_t pieces) {
  os::log_warning(std::to_string(pieces) +
                  " pieces of what kernels printed were dropped, as stdout took none");
  return "\n[output was dropped: the standard output takes it too slowly]\n";
}

struct standard_output {
  os::text_output text{{STDOUT_FILENO, stdout, max_waiting_bytes, describe_gap}};
};

/// Without a limit, as `exit` waits for the application's own text.
[[gnu::destructor]] void flush_at_exit() {
  os::per_process<standard_output>().text.flush(net::longest_delay);
}

} // namespace

void print_kernel_output(std::string text) {
  os::per_process<standard_output>().text.write(std::move(text));
}

} // namespace gpubridge::client
