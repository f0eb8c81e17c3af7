#include "os/host_range.hpp"

#include <map>
#include <mutex>
#include <utility>

#include <sys/mman.h>
#include <unistd.h>

#include <fmt/core.h>

#include "os/fork.hpp"
#include "os/system_error.hpp"

namespace gpubridge::os {

namespace {

struct range_table {
  struct entry {
    const std::byte* end = nullptr;
    std::weak_ptr<host_range> range;
  };

  std::mutex mutex;
  std::map<const std::byte*, entry> by_start;
};

struct watcher_table {
  std::mutex mutex;
  std::map<const range_watcher*, std::function<void(const host_range&)>> all;
};

} // namespace

host_range::host_range(std::span<std::byte> pages, range_origin origin,
                       std::function<void()> release)
    : pages_(pages), origin_(origin), release_(std::move(release)) {}

host_range::~host_range() {
  if (fork_count_ != detail::fork_count) {
    return;
  }
  {
    auto& [mutex, by_start] = per_process<range_table>();
    const std::scoped_lock lock(mutex);
    // The same pages may have been listed again already.
    if (const auto own = by_start.find(pages_.data());
        own != by_start.end() && own->second.range.expired()) {
      by_start.erase(own);
    }
  }
  release_();
}

std::shared_ptr<host_range> host_range::list(std::span<std::byte> pages, range_origin origin,
                                             std::function<void()> release) {
  const auto made = std::make_shared<host_range>(pages, origin, std::move(release));
  auto& [mutex, by_start] = per_process<range_table>();
  const std::scoped_lock lock(mutex);
  by_start[pages.data()] = {pages.data() + pages.size(), made};
  return made->use();
}

result<std::shared_ptr<host_range>> host_range::allocate(std::size_t size_bytes) {
  void* const start =
      ::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    const int number = errno;
    return system_failure(fmt::format("cannot allocate {} bytes of host memory", size_bytes),
                          number, errc::out_of_memory);
  }
  // After a fork, a write would move the parent to a copy of the page that the device has.
  ::madvise(start, size_bytes, MADV_DONTFORK);
  const auto page_bytes = static_cast<std::size_t>(::getpagesize());
  const std::span pages(static_cast<std::byte*>(start),
                        (size_bytes + page_bytes - 1) / page_bytes * page_bytes);
  return list(pages, range_origin::this_process, [pages] { ::munmap(pages.data(), pages.size()); });
}

std::shared_ptr<host_range> host_range::find(std::span<const std::byte> part) {
  auto& [mutex, by_start] = per_process<range_table>();
  const std::scoped_lock lock(mutex);
  const auto above = by_start.upper_bound(part.data());
  if (above == by_start.begin()) {
    return nullptr;
  }
  const auto& [end, range] = std::prev(above)->second;
  return std::less_equal()(part.data() + part.size(), end) ? range.lock() : nullptr;
}

std::shared_ptr<host_range> host_range::use() {
  ++uses_;
  // A weak pointer to the use keeps this function, so it has to let go of the range itself.
  return {this, [range = shared_from_this()](host_range*) mutable {
            const auto held = std::move(range);
            if (--held->uses_ == 0) {
              auto& [mutex, all] = per_process<watcher_table>();
              const std::scoped_lock lock(mutex);
              for (const auto& [watcher, on_unused] : all) {
                on_unused(*held);
              }
            }
          }};
}

range_watcher::range_watcher(std::function<void(const host_range&)> on_unused) {
  auto& [mutex, all] = per_process<watcher_table>();
  const std::scoped_lock lock(mutex);
  all.emplace(this, std::move(on_unused));
}

range_watcher::~range_watcher() {
  auto& [mutex, all] = per_process<watcher_table>();
  const std::scoped_lock lock(mutex);
  all.erase(this);
}

bool range_watcher::any_exists() {
  auto& [mutex, all] = per_process<watcher_table>();
  const std::scoped_lock lock(mutex);
  return !all.empty();
}

} // namespace gpubridge::os
