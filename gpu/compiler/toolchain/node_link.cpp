#include "gpu/compiler/toolchain/node_link.hpp"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "gpu/compiler/worker_protocol.hpp"

namespace gpubridge::gpu::compiler {

namespace {

/// Far more than valid code needs, and soon used up by source that nests without end.
constexpr rlim_t stack_bytes = rlim_t{64} << 20U;

template <class Bytes, class Transfer>
bool transfer_all(Bytes data, Transfer transfer) {
  while (!data.empty()) {
    const auto count = TEMP_FAILURE_RETRY(transfer(STDIN_FILENO, data.data(), data.size()));
    if (count <= 0) {
      return false;
    }
    data = data.subspan(count);
  }
  return true;
}

template <class Message>
bool send(const Message& message) {
  const auto frame = make_frame(message);
  return transfer_all(std::span(frame), ::write);
}

std::optional<messages::compile_job> receive_job() {
  frame_length length = 0;
  if (!transfer_all(std::as_writable_bytes(std::span(&length, 1)), ::read)) {
    return std::nullopt;
  }
  bytes body(length);
  if (!transfer_all(std::span(body), ::read)) {
    return std::nullopt;
  }
  auto job = messages::decode<messages::compile_job>(shared_bytes(std::move(body)));
  return job ? std::optional(std::move(*job)) : std::nullopt;
}

} // namespace

int refuse_manual_start() {
  std::fputs("gpubridge starts this program itself; to compile a file, run 'gpubridge compile'\n",
             stderr);
  return 2;
}

void limit_own_harm() {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_file{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core_file);
  // The node explains an overflowed stack by its signal, which a sanitizer would catch.
  static_cast<void>(std::signal(SIGSEGV, SIG_DFL));
  if (rlimit stack{}; ::getrlimit(RLIMIT_STACK, &stack) == 0) {
    stack.rlim_cur = std::min(stack_bytes, stack.rlim_max);
    ::setrlimit(RLIMIT_STACK, &stack);
  }
  // Should the machine run out of memory before the cap is met, this process goes first.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  // Debug information records the working folder, which must not tell one node from another.
  std::error_code ignored;
  std::filesystem::current_path("/", ignored);
}

int refuse_jobs(const error& cause) {
  send(greeting{cause, {}});
  return EXIT_FAILURE;
}

int serve_jobs(
    const result<void>& confined,
    const std::function<compile_result<compiled_code>(const messages::compile_job&)>& build) {
  bool connected = send(greeting{std::nullopt, confined ? "" : confined.error().message});
  while (const auto job = connected ? receive_job() : std::nullopt) {
    const auto started = std::chrono::steady_clock::now();
    auto built = build(*job);
    if (built) {
      built->compiled_at = std::chrono::system_clock::now();
      built->compile_time =
          std::chrono::ceil<std::chrono::microseconds>(std::chrono::steady_clock::now() - started);
    }
    connected = send(built ? worker_reply(std::move(*built)) : worker_reply(built.error()));
  }
  return EXIT_SUCCESS;
}

} // namespace gpubridge::gpu::compiler
