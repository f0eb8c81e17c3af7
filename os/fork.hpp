#pragma once

// What keeps the child of an application's `fork` apart from its parent.

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include <gpubridge/detail/fork_count.hpp>

namespace gpubridge::os {

/// This process's one `T`; a forked child gets a new one. It is never destroyed, as threads and
/// static objects use it while the process exits.
template <class T>
T& per_process() {
  struct slot {
    /// Keeps the parent's reachable, for a leak checker.
    slot* inherited = nullptr;
    std::uint32_t fork_count = detail::fork_count;
    std::once_flag made{};
    std::optional<T> value{};
  };
  static std::atomic<slot*> current;
  auto* own = current.load();
  if (own == nullptr || own->fork_count != detail::fork_count) {
    auto fresh = std::make_unique<slot>();
    fresh->inherited = own;
    if (current.compare_exchange_strong(own, fresh.get())) {
      own = fresh.release();
    }
  }
  std::call_once(own->made, [own] { own->value.emplace(); });
  return *own->value;
}

/// While this lives, a forked child finds a dead socket in place of `descriptor`. Otherwise the
/// child would keep the connection open after the parent has died. The descriptor may be closed
/// first.
class close_on_fork {
public:
  explicit close_on_fork(int descriptor);
  close_on_fork(const close_on_fork&) = delete;
  close_on_fork& operator=(const close_on_fork&) = delete;
  ~close_on_fork();
};

} // namespace gpubridge::os
