#include "gpu/cuda/host_copier.hpp"

#include <algorithm>
#include <utility>

#include <pthread.h>

#include "os/allotment.hpp"
#include "os/spin.hpp"

namespace gpubridge::gpu::cuda {
namespace {

constexpr std::size_t share_bytes = std::size_t{256} << 10U;

/// Half of the cores are left to the engine and the application.
std::size_t thread_limit() {
  return std::clamp(os::allotted_cores() / 2, 2U, 8U);
}

bool order_matters(const std::vector<host_copy>& copies) {
  for (auto later = copies.begin(); later != copies.end(); ++later) {
    if (std::any_of(copies.begin(), later, [&](const host_copy& earlier) {
          return earlier.writes_to({later->to, later->from.size()});
        })) {
      return true;
    }
  }
  return false;
}

std::vector<std::vector<host_copy>> cut_into_shares(std::vector<host_copy> copies) {
  if (order_matters(copies)) {
    return {std::move(copies)};
  }
  std::vector<std::vector<host_copy>> shares(1);
  std::size_t room_bytes = share_bytes;
  for (host_copy rest : copies) {
    while (!rest.from.empty()) {
      if (room_bytes == 0) {
        shares.emplace_back();
        room_bytes = share_bytes;
      }
      const std::size_t count = std::min(room_bytes, rest.from.size());
      shares.back().push_back({rest.from.first(count), rest.to});
      rest = {rest.from.subspan(count), rest.to + count};
      room_bytes -= count;
    }
  }
  return shares;
}

} // namespace

host_copier::host_copier(context& gpu, std::function<void()> on_copied)
    : gpu_(gpu), on_copied_(std::move(on_copied)), max_threads_(thread_limit()) {}

std::future<void> host_copier::start(std::vector<host_copy> copies) {
  auto shares = cut_into_shares(std::move(copies));
  const auto whole = std::make_shared<job>();
  whole->shares_left = shares.size();
  auto copied = whole->done.get_future();
  {
    const std::lock_guard lock(mutex_);
    for (auto& each : shares) {
      waiting_.push_back({whole, std::move(each)});
    }
    has_work_ = true;
    while (threads_.size() < std::min(max_threads_, waiting_.size())) {
      threads_.emplace_back([this] { run(); });
    }
  }
  for (std::size_t woken = 0; woken < shares.size(); ++woken) {
    wake_.notify_one();
  }
  return copied;
}

void host_copier::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& each : std::exchange(threads_, {})) {
    each.join();
  }
}

void host_copier::run() {
  ::pthread_setname_np(::pthread_self(), "gb-cuda-staging");
  while (true) {
    // A large transfer's next slot comes sooner than a thread wakes.
    os::spin_until([this] { return has_work_.load(); });
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return is_stopping_ || !waiting_.empty(); });
    if (waiting_.empty()) {
      return;
    }
    const share own = std::move(waiting_.front());
    waiting_.pop_front();
    has_work_ = !waiting_.empty();
    lock.unlock();
    for (const host_copy& each : own.copies) {
      gpu_.copy_unless_lost(each.to, each.from);
    }
    if (--own.whole->shares_left == 0) {
      own.whole->done.set_value();
      on_copied_();
    }
  }
}

} // namespace gpubridge::gpu::cuda
