#include "gpu/compiler/worker_process.hpp"

#include <array>
#include <csignal>
#include <fstream>
#include <mutex>

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <fmt/format.h>

#include "gpu/compiler/cache/cache_key.hpp"
#include "gpu/compiler/installation.hpp"
#include "gpu/compiler/worker_protocol.hpp"
#include "os/log.hpp"
#include "os/system_error.hpp"

namespace gpubridge::gpu::compiler {

namespace {

using namespace std::chrono_literals;

/// How often a waiting job looks at its cancel flag, its deadline and the process's memory. The
/// memory is watched from outside because NVRTC meets a failed allocation with an abort that says
/// nothing of the cause, and because RLIMIT_AS counts what is merely reserved.
constexpr int watch_interval_ms = 10;

void warn_once_of_open_sandbox(const std::string& problem) {
  static std::once_flag warned;
  std::call_once(warned, [&] {
    os::log_warning(fmt::format("the compiler runs without a sandbox ({}). Includes still reach "
                                "only the toolkit, but source that exploits a flaw in the compiler "
                                "could read and write this user's files and use the network",
                                problem));
  });
}

} // namespace

result<worker_process> worker_process::start(const node_limits& limits,
                                             const compile_target& target) {
  const auto found = find_installation();
  if (!found) {
    return fail(found.error());
  }
  const bool own_program = target.is_cpu() || target.is_opencl();
  const auto program = found->program.string() + (own_program ? "-" + target.architecture : "");
  if (std::error_code absent; !std::filesystem::exists(program, absent)) {
    return fail(errc::no_compiler,
                fmt::format("compiling for {} device needs {}, which is not installed",
                            target.is_cpu() ? "the CPU" : "an OpenCL", program));
  }
  auto scratch = target.is_opencl() ? os::temporary_folder::make("opencl") : os::temporary_folder();
  if (!scratch) {
    return fail(scratch.error());
  }
  auto command = target.is_opencl()
                     ? std::vector<std::string>{program, target.features, scratch->path()}
                     : std::vector<std::string>{program, found->nvrtc_library, found->include_dir};
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return os::system_failure("cannot make a socket for the compiler");
  }
  os::unique_fd ours(ends[0]);
  const os::unique_fd theirs(ends[1]);
  // Neither end blocks: a process that prints too much loses the excess.
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    return os::system_failure("cannot make a pipe for the compiler");
  }
  os::pipe_ends output{os::unique_fd(ends[0]), os::unique_fd(ends[1])};
  auto child = os::child_process::start(
      {.command = std::move(command),
       .descriptors = {theirs.get(), output.write.get(), output.write.get()}});
  if (!child) {
    return fail(errc::no_compiler, child.error().message);
  }
  worker_process process(limits, std::move(*child), std::move(ours), std::move(output.read));
  process.toolchain_version_ = version_of(*found);
  process.with_cpu_ = target.is_cpu();
  process.scratch_ = std::move(*scratch);
  return process;
}

worker_process::worker_process(const node_limits& limits, os::child_process child,
                               os::unique_fd socket, os::unique_fd output)
    : limits_(limits), child_(std::move(child)), socket_(std::move(socket)),
      output_(std::move(output)) {}

template <class Message>
result<Message> worker_process::receive_message(const job_bounds& bounds) {
  frame_length length = 0;
  if (auto got = receive(std::as_writable_bytes(std::span(&length, 1)), bounds); !got) {
    return fail(got.error());
  }
  if (length <= limits_.compile_memory_bytes) {
    bytes body(length);
    if (auto got = receive(body, bounds); !got) {
      return fail(got.error());
    }
    if (auto message = messages::decode<Message>(shared_bytes(std::move(body)))) {
      return message;
    }
  }
  return fail(errc::compiler_crashed, "the compiler process sent a malformed answer");
}

result<job_outcome> worker_process::run(const messages::compile_job& job,
                                        const std::atomic<bool>& cancelled) {
  // The clamp keeps "no limit", spelled as the longest duration, from overflowing the clock.
  const auto patience = std::min<std::chrono::milliseconds>(limits_.compile_time, 24h * 365);
  const job_bounds bounds{std::chrono::steady_clock::now() + patience, &cancelled};
  // Hashing now overlaps with a new process's start.
  auto id = cache_key(job, toolchain_version_);
  auto reply =
      await_greeting(bounds).and_then([&] { return send(make_frame(job), bounds); }).and_then([&] {
        return receive_message<worker_reply>(bounds);
      });
  if (!reply) {
    return fail(reply.error());
  }
  take_output();
  if (auto* failure = std::get_if<messages::compile_failure>(&*reply)) {
    return job_outcome(tl::unexpect, std::move(*failure));
  }
  auto& code = std::get<compiled_code>(*reply);
  code.id = std::move(id);
  return result<job_outcome>(tl::in_place, std::make_shared<const compiled_code>(std::move(code)));
}

bool worker_process::is_fit() {
  return !child_.wait(0ms) && resident_bytes() <= limits_.compile_memory_bytes / 2;
}

bool worker_process::kill() {
  child_.signal(SIGKILL);
  return child_.wait(0ms).has_value();
}

result<void> worker_process::await_greeting(const job_bounds& bounds) {
  if (std::exchange(greeted_, true)) {
    return {};
  }
  const auto hello = receive_message<greeting>(bounds);
  if (!hello || hello->failure) {
    return fail(hello ? *hello->failure : hello.error());
  }
  if (!hello->sandbox_problem.empty()) {
    warn_once_of_open_sandbox(hello->sandbox_problem);
  }
  return {};
}

result<void> worker_process::send(std::span<const std::byte> data, const job_bounds& bounds) {
  while (!data.empty()) {
    if (auto ready = await_socket(POLLOUT, bounds); !ready) {
      return ready;
    }
    const auto count = ::send(socket_.get(), data.data(), data.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count > 0) {
      data = data.subspan(count);
    } else if (errno != EAGAIN && errno != EINTR) {
      return fail(explain_death());
    }
  }
  return {};
}

result<void> worker_process::receive(std::span<std::byte> data, const job_bounds& bounds) {
  while (!data.empty()) {
    if (auto ready = await_socket(POLLIN, bounds); !ready) {
      return ready;
    }
    const auto count = ::recv(socket_.get(), data.data(), data.size(), MSG_DONTWAIT);
    if (count > 0) {
      data = data.subspan(count);
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      return fail(explain_death());
    }
  }
  return {};
}

result<void> worker_process::await_socket(short events, const job_bounds& bounds) const {
  for (pollfd socket{socket_.get(), events, 0};;) {
    if (*bounds.cancelled) {
      return fail(errc::cancelled, "the compile was cancelled");
    }
    if (std::chrono::steady_clock::now() > bounds.deadline) {
      return fail(errc::limit_exceeded,
                  fmt::format("the compile took longer than the limit compile_time, {} ms",
                              limits_.compile_time.count()));
    }
    if (::poll(&socket, 1, watch_interval_ms) > 0) {
      return {};
    }
    if (resident_bytes() > limits_.compile_memory_bytes) {
      return fail(
          errc::limit_exceeded,
          fmt::format("the compile took more memory than the limit compile_memory_bytes, {}",
                      limits_.compile_memory_bytes));
    }
  }
}

std::uint64_t worker_process::resident_bytes() const {
  std::uint64_t mapped_pages = 0;
  std::uint64_t resident_pages = 0;
  std::uint64_t file_pages = 0;
  std::ifstream(fmt::format("/proc/{}/statm", child_.id())) >> mapped_pages >> resident_pages >>
      file_pages;
  return (resident_pages - file_pages) * static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
}

std::string worker_process::take_output() const {
  std::string text(64 * 1024, '\0');
  text.resize(std::max<ssize_t>(::read(output_.get(), text.data(), text.size()), 0));
  return text.substr(0, std::min<std::size_t>(text.find_last_not_of('\n') + 1, 1000));
}

error worker_process::explain_death() {
  const auto status = child_.wait(1s);
  auto message =
      fmt::format("the compiler process {}", status ? to_string(*status) : "fell silent");
  if (const auto output = take_output(); !output.empty()) {
    message += fmt::format(" after printing: {}", output);
  } else if (status && status->signal == SIGSEGV) {
    message += "; source that is nested too deeply does that";
  }
  return {.code = errc::compiler_crashed, .message = std::move(message), .origin = {}};
}

} // namespace gpubridge::gpu::compiler
