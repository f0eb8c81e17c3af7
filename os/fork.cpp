#include "os/fork.hpp"

#include <map>

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "os/unique_fd.hpp"

namespace gpubridge {

std::uint32_t detail::fork_count = 0;

namespace os {

namespace {

using file_identity = std::pair<dev_t, ino_t>;

std::optional<file_identity> identity_of(int descriptor) {
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 ? std::optional(std::pair(status.st_dev, status.st_ino))
                                           : std::nullopt;
}

struct guarded_sockets {
  /// Held across a fork.
  std::mutex mutex;
  std::map<const close_on_fork*, std::pair<int, std::optional<file_identity>>> all;
};

void lock_sockets() {
  per_process<guarded_sockets>().mutex.lock();
}

void unlock_sockets() {
  per_process<guarded_sockets>().mutex.unlock();
}

void leave_parent() {
  // Replaced and not closed, so that each number stays taken for the object that holds it.
  const unique_fd dead(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  for (const auto& [guard, socket] : per_process<guarded_sockets>().all) {
    if (const auto& [descriptor, identity] = socket; identity_of(descriptor) == identity) {
      ::dup3(dead.get(), descriptor, O_CLOEXEC);
    }
  }
  ++detail::fork_count;
}

[[maybe_unused]] const int registered =
    ::pthread_atfork(lock_sockets, unlock_sockets, leave_parent);

} // namespace

close_on_fork::close_on_fork(int descriptor) {
  auto& [mutex, all] = per_process<guarded_sockets>();
  const std::scoped_lock lock(mutex);
  all.try_emplace(this, descriptor, identity_of(descriptor));
}

close_on_fork::~close_on_fork() {
  auto& [mutex, all] = per_process<guarded_sockets>();
  const std::scoped_lock lock(mutex);
  all.erase(this);
}

} // namespace os

} // namespace gpubridge
