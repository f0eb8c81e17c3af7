#include "node/process/shutdown_watch.hpp"

#include <cstdlib>

#include <fmt/core.h>

#include "os/log.hpp"

namespace gpubridge::node {

namespace {

constexpr std::chrono::milliseconds progress_interval{250};

std::atomic<const stop_flag*> flag_for_signals = nullptr;
std::atomic<int> last_signal = 0;

void request_stop(int signal) {
  last_signal = signal;
  if (const auto* flag = flag_for_signals.load()) {
    flag->set();
  }
}

} // namespace

result<std::unique_ptr<shutdown_watch>> shutdown_watch::start(int owner, listener on_grace) {
  auto requested = stop_flag::make();
  auto finished = stop_flag::make();
  if (!requested || !finished) {
    return fail((requested ? finished : requested).error());
  }
  return std::make_unique<shutdown_watch>(std::move(*requested), std::move(*finished), owner,
                                          std::move(on_grace));
}

shutdown_watch::shutdown_watch(stop_flag requested, stop_flag finished, int owner,
                               listener on_grace)
    : requested_(std::move(requested)), finished_(std::move(finished)),
      on_grace_(std::move(on_grace)), thread_([this, owner] { watch(owner); }) {
  // A handler, not a signalfd, since the application may have threads that do not block these.
  flag_for_signals = &requested_;
  last_signal = 0;
  for (std::size_t index = 0; index < signals.size(); ++index) {
    ::sigaction(signals[index], nullptr, &previous_actions_[index]);
    if (signals[index] == SIGHUP && previous_actions_[index].sa_handler != SIG_DFL) {
      continue; // As under nohup, or where the application reloads its settings on it.
    }
    struct sigaction action{};
    // A node outlives whoever reads its log.
    action.sa_handler = signals[index] == SIGPIPE ? SIG_IGN : request_stop;
    action.sa_flags = SA_RESTART;
    ::sigaction(signals[index], &action, nullptr);
  }
}

shutdown_watch::~shutdown_watch() {
  finished_.set();
  thread_.join();
  for (std::size_t index = 0; index < signals.size(); ++index) {
    ::sigaction(signals[index], &previous_actions_[index], nullptr);
  }
  flag_for_signals = nullptr;
}

void shutdown_watch::note_failure(std::string message) {
  const std::scoped_lock lock(mutex_);
  failure_ = std::move(message);
}

void shutdown_watch::watch(int owner) {
  using std::chrono::steady_clock;
  os::wait_readable({finished_.descriptor(), requested_.descriptor(), owner}, until_stopped);
  requested_.set();
  if (finished_.is_set()) {
    return;
  }
  if (grace_.load() == std::chrono::milliseconds::zero()) {
    std::_Exit(EXIT_SUCCESS);
  }
  if (last_signal == SIGHUP) {
    os::log_warning("stopping on SIGHUP; under nohup, a node outlives its terminal");
  }
  auto since = steady_clock::now();
  do {
    if (has_progressed_.exchange(false)) {
      since = steady_clock::now();
      on_grace_(grace_);
    }
    if (finished_.wait(progress_interval)) {
      return;
    }
  } while (has_progressed_ || steady_clock::now() < since + grace_.load());
  if (const std::scoped_lock lock(mutex_); !failure_.empty()) {
    os::log_error(failure_);
  }
  const auto log = hang_expected_ ? os::log_info : os::log_error;
  log(fmt::format("the node did not stop within {} ms of its last progress; exiting",
                  grace_.load().count()));
  os::flush_log(std::chrono::seconds(1));
  std::_Exit(EXIT_FAILURE);
}

} // namespace gpubridge::node
