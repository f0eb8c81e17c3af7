#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace gpubridge::gpu::cpu {

/// A vector clock: for each thread of a block, the time before which its accesses are known to have
/// happened. Most know only of one warp, so only the range of threads that is in use is stored.
class thread_times {
public:
  std::uint64_t of(std::uint32_t thread) const {
    return thread - first_ < times_.size() ? times_[thread - first_] : 0;
  }

  void set(std::uint32_t thread, std::uint64_t time) {
    cover(thread, thread + 1);
    times_[thread - first_] = time;
  }

  void merge(const thread_times& other) {
    if (!other.times_.empty()) {
      cover(other.first_, other.end());
      const auto own = times_.begin() + (other.first_ - first_);
      std::transform(other.times_.begin(), other.times_.end(), own, own, std::ranges::max);
    }
  }

  void clear() { times_.clear(); }

private:
  std::uint32_t end() const { return first_ + static_cast<std::uint32_t>(times_.size()); }

  void cover(std::uint32_t first, std::uint32_t last_end) {
    if (times_.empty()) {
      first_ = first;
    } else if (first < first_) {
      times_.insert(times_.begin(), first_ - first, 0);
      first_ = first;
    }
    times_.resize(std::max(end(), last_end) - first_);
  }

  std::uint32_t first_ = 0;
  std::vector<std::uint64_t> times_;
};

} // namespace gpubridge::gpu::cpu
