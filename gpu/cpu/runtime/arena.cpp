#include "gpu/cpu/runtime/arena.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include <fmt/core.h>
#include <sys/mman.h>

#include "gpu/cpu/abi.hpp"
#include "gpu/cpu/alignment.hpp"
#include "gpu/cpu/runtime/machine.hpp"
#include "gpu/memory/margins.hpp"
#include "gpu/scheduling/mapping_limits.hpp"
#include "os/system_error.hpp"

namespace gpubridge::gpu::cpu {
namespace {

constexpr std::uint64_t granule_bytes = 256;
constexpr unsigned arena_address_bits = 46;
constexpr std::uint64_t max_space_bytes = std::uint64_t{1} << (arena_address_bits - 2);
constexpr std::uint64_t ample_space_bytes = std::uint64_t{128} << 30U;
constexpr std::uint64_t min_space_bytes = std::uint64_t{64} << 20U;
/// Below this, clearing memory is quicker than having the system replace its pages.
constexpr std::uint64_t large_bytes = std::uint64_t{1} << 20U;
constexpr std::size_t max_spares = 8;
/// The spare ranges together have at most this part of the device.
constexpr std::uint64_t spare_share = 16;
/// MADV_POPULATE_WRITE. A kernel before 5.14 refuses it, and gives the pages as they are written.
constexpr int populate_for_writing = 23;

/// Zones keep clients apart. Within one, a step past the end of a buffer is not yet in the next.
margins margins_in_zone(memory_owner owner, std::uint64_t size_bytes) {
  return owner.is_guarded ? margins_for(size_bytes, true)
                          : margins{granule_bytes, size_bytes == 0 ? 1U : 0U};
}

/// What a buffer counts against the device's limit.
std::uint64_t charge_for(memory_owner owner, std::uint64_t size_bytes) {
  return owner.client == 0 ? size_bytes
                           : counted_bytes(size_bytes, arena::footprint_bytes(owner, size_bytes));
}

/// One device's addresses are wild on another.
std::uint64_t next_address(bool is_fixed) {
  static std::atomic<std::uint16_t> created;
  return abi::global_floor +
         ((is_fixed ? UINT16_MAX : std::uint64_t{created++}) << arena_address_bits);
}

void clear(std::span<std::byte> range) {
  const auto cleared = range.size() < large_bytes ? range.first(0) : drop_pages(range);
  std::fill(range.begin(), cleared.begin(), std::byte{});
  std::fill(cleared.end(), range.end(), std::byte{});
}

} // namespace

class arena::allocation final : public buffer {
public:
  allocation(std::shared_ptr<arena> home, memory_owner owner, std::uint64_t start,
             std::uint64_t offset, std::uint64_t size_bytes)
      : buffer(home->data() + offset, home->address() + offset, size_bytes), home_(std::move(home)),
        owner_(owner), start_(start), uncommitted_bytes_(size_bytes < large_bytes ? 0 : size_bytes),
        committed_(round_up(uncommitted_bytes_, huge_page_bytes) / huge_page_bytes) {
    // Now rather than when it was freed, as a stray kernel may have written there since.
    clear({data(), round_up(size_bytes, granule_bytes)});
    if (owner_.is_guarded) {
      // Its margins may have been another owner's buffer.
      std::byte* const first = home_->data() + start;
      clear({first, data()});
      clear({data() + size_bytes, first + footprint_bytes(owner, size_bytes)});
      std::ranges::copy(guard_pattern(), data() - guard_bytes);
      std::ranges::copy(guard_pattern(), data() + size_bytes);
    }
  }

  ~allocation() override {
    home_->uncommitted_bytes_ -= uncommitted_bytes_;
    home_->give_back(owner_, start_, size_bytes(), is_reusable_ && !is_shared_ && is_committed());
  }

  bool is_guarded() const override { return owner_.is_guarded; }
  bool is_committed() const override { return uncommitted_bytes_ == 0; }

  void expect_overwrite() override {
    is_reusable_ = !owner_.is_guarded && size_bytes() >= large_bytes;
    if (is_reusable_) {
      const auto before = std::exchange(start_, home_->trade(owner_, start_, size_bytes()));
      move_to(home_->data() + start_ + (data() - (home_->data() + before)));
    }
  }

  void note_shared() override { is_shared_ = true; }

  result<void> commit(std::uint64_t offset, std::uint64_t size_bytes) override {
    result<void> outcome;
    for (auto piece = offset / huge_page_bytes;
         outcome && !is_committed() && piece * huge_page_bytes < offset + size_bytes; ++piece) {
      outcome = commit_piece(piece);
    }
    return outcome;
  }

private:
  result<void> commit_piece(std::uint64_t piece) {
    if (committed_[piece]) {
      return {};
    }
    const auto piece_bytes = std::min(huge_page_bytes, size_bytes() - piece * huge_page_bytes);
    if (const auto booked = home_->host_->book(piece_bytes); !booked) {
      return fail(errc::out_of_memory,
                  fmt::format("cannot write a buffer of {} bytes on the CPU device: by now {}",
                              size_bytes(), booked.error().message),
                  outcome::unknown);
    }
    if (!committed_[piece].exchange(true)) {
      std::byte* const first = data() + piece * huge_page_bytes;
      const auto skew = reinterpret_cast<std::uintptr_t>(first) % page_bytes();
      ::madvise(first - skew, piece_bytes + skew, populate_for_writing);
      home_->uncommitted_bytes_ -= piece_bytes;
      uncommitted_bytes_ -= piece_bytes;
    }
    return {};
  }

  std::shared_ptr<arena> home_;
  memory_owner owner_;
  std::uint64_t start_;
  bool is_reusable_ = false;
  std::atomic<bool> is_shared_ = false;
  std::atomic<std::uint64_t> uncommitted_bytes_;
  /// For each piece of a huge page's size.
  std::vector<std::atomic<bool>> committed_;
};

result<std::shared_ptr<arena>> arena::create(std::uint64_t limit_bytes,
                                             const std::filesystem::path& system_root,
                                             bool has_fixed_address) {
  auto host = std::make_unique<host_memory>(system_root);
  limit_bytes = std::min(limit_bytes > 0 ? limit_bytes : host->usable_bytes(), max_space_bytes / 2);
  // Most of the space is for the gaps. Threads, code and the heap need addresses too.
  auto space_bytes = std::min(std::clamp(8 * limit_bytes, ample_space_bytes, max_space_bytes),
                              measure_mapping_room().unused_bytes / 2);
  const auto map = [&] {
    return ::mmap(nullptr, space_bytes + huge_page_bytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  };
  void* mapped = map();
  // Strict overcommit bounds a mapping too.
  const auto wanted_bytes = space_bytes;
  while (mapped == MAP_FAILED && space_bytes / 2 >= min_space_bytes) {
    space_bytes /= 2;
    mapped = map();
  }
  if (mapped == MAP_FAILED) {
    return os::system_failure(
        fmt::format("cannot reserve addresses for {} bytes on the CPU device", space_bytes), errno,
        errc::out_of_memory);
  }
  auto* const start = static_cast<std::byte*>(mapped);
  if (space_bytes < wanted_bytes) { // It may have taken all that was left.
    const auto kept_bytes = round_up(space_bytes / 2, huge_page_bytes);
    ::munmap(start + kept_bytes + huge_page_bytes, space_bytes - kept_bytes);
    space_bytes = kept_bytes;
  }
  const std::span mapping(start, space_bytes + huge_page_bytes);
  // Both are only hints. A child process needs none of it, and copying its tables slows a fork.
  ::madvise(mapping.data(), mapping.size(), MADV_HUGEPAGE);
  ::madvise(mapping.data(), mapping.size(), MADV_DONTFORK);
  const auto space =
      mapping.subspan(-reinterpret_cast<std::uintptr_t>(start) % huge_page_bytes, space_bytes);
  return std::shared_ptr<arena>(new arena(mapping, space, std::min(limit_bytes, space_bytes / 2),
                                          next_address(has_fixed_address), std::move(host)));
}

arena::arena(std::span<std::byte> mapping, std::span<std::byte> space, std::uint64_t limit_bytes,
             std::uint64_t address, std::unique_ptr<host_memory> host)
    : mapping_(mapping), space_(space), limit_bytes_(limit_bytes), address_(address),
      host_(std::move(host)), zones_(space) {}

arena::~arena() {
  ::munmap(mapping_.data(), mapping_.size());
}

std::uint64_t arena::footprint_bytes(memory_owner owner, std::uint64_t size_bytes) {
  return margins_in_zone(owner, size_bytes).around(size_bytes);
}

result<std::shared_ptr<buffer>> arena::allocate(memory_owner owner, std::uint64_t size_bytes) {
  return take(owner, size_bytes).map([&](std::uint64_t start) -> std::shared_ptr<buffer> {
    return std::make_shared<allocation>(shared_from_this(), owner, start,
                                        start + margins_in_zone(owner, size_bytes).before_bytes,
                                        size_bytes);
  });
}

result<std::shared_ptr<buffer>> arena::allocate_apart(std::uint64_t client,
                                                      std::uint64_t size_bytes) {
  return allocate({client, true}, size_bytes).and_then([&](std::shared_ptr<buffer> made) {
    return made->commit(0, size_bytes).map([&] { return std::move(made); });
  });
}

std::map<std::uint64_t, std::uint64_t> arena::buffers() const {
  const std::lock_guard lock(mutex_);
  return buffers_;
}

std::uint64_t arena::free_bytes() const {
  const std::lock_guard lock(mutex_);
  return limit_bytes_ - used_bytes_;
}

result<std::uint64_t> arena::take(memory_owner owner, std::uint64_t size_bytes) {
  const std::lock_guard lock(mutex_);
  const auto refuse = [&](std::string_view remark) {
    return fail(errc::out_of_memory,
                fmt::format("cannot allocate {} bytes: the CPU device has {} of {} bytes free{}",
                            size_bytes, limit_bytes_ - used_bytes_, limit_bytes_, remark));
  };
  if (size_bytes > limit_bytes_ || charge_for(owner, size_bytes) > limit_bytes_ - used_bytes_) {
    return refuse("");
  }
  const auto taken_bytes = footprint_bytes(owner, size_bytes);
  const auto deferred_bytes = size_bytes < large_bytes ? 0 : size_bytes;
  if (const auto booked =
          host_->book(taken_bytes - deferred_bytes, uncommitted_bytes_ + deferred_bytes);
      !booked) {
    return refuse(fmt::format(", but {}, and its buffers have yet to take {}",
                              booked.error().message, uncommitted_bytes_.load()));
  }
  auto start = zones_.take(owner.client, taken_bytes);
  if (!start) {
    drop_spares([](const spare_range&) { return true; });
    start = zones_.take(owner.client, taken_bytes);
  }
  if (!start) {
    return refuse(", but not in one piece");
  }
  used_bytes_ += charge_for(owner, size_bytes);
  uncommitted_bytes_ += deferred_bytes;
  extent_bytes_ = zones_.extent_bytes();
  buffers_.emplace(address_ + *start + margins_in_zone(owner, size_bytes).before_bytes, size_bytes);
  return *start;
}

void arena::give_back(memory_owner owner, std::uint64_t start, std::uint64_t size_bytes,
                      bool is_kept) {
  const auto range = space_.subspan(start, footprint_bytes(owner, size_bytes));
  // Outside the lock, as these may take long.
  is_kept = is_kept && range.size() <= limit_bytes_ / spare_share && !offer_pages(range).empty();
  const bool has_pages = is_kept || size_bytes < large_bytes || drop_pages(range).empty();
  const std::lock_guard lock(mutex_);
  used_bytes_ -= charge_for(owner, size_bytes);
  buffers_.erase(address_ + start + margins_in_zone(owner, size_bytes).before_bytes);
  if (is_kept) {
    spares_.push_back({owner.client, start, range.size()});
    auto count = spares_.size();
    auto spare_bytes = std::transform_reduce(spares_.begin(), spares_.end(), std::uint64_t{0},
                                             std::plus(), std::mem_fn(&spare_range::size_bytes));
    drop_spares([&](const spare_range& oldest) {
      const bool is_too_much = count > max_spares || spare_bytes > limit_bytes_ / spare_share;
      count -= is_too_much ? 1 : 0;
      spare_bytes -= is_too_much ? oldest.size_bytes : 0;
      return is_too_much;
    });
  } else {
    zones_.give_back(start, range.size(), has_pages);
  }
  extent_bytes_ = zones_.extent_bytes();
}

std::uint64_t arena::trade(memory_owner owner, std::uint64_t start, std::uint64_t size_bytes) {
  const auto taken_bytes = footprint_bytes(owner, size_bytes);
  const std::lock_guard lock(mutex_);
  const auto spare = std::ranges::find_if(spares_, [&](const spare_range& each) {
    return each.client == owner.client && each.size_bytes == taken_bytes;
  });
  if (spare == spares_.end()) {
    return start;
  }
  const auto reused = spare->start;
  spares_.erase(spare);
  const auto lead = address_ + margins_in_zone(owner, size_bytes).before_bytes;
  buffers_.erase(lead + start);
  buffers_.emplace(lead + reused, size_bytes);
  zones_.give_back(start, taken_bytes, false);
  extent_bytes_ = zones_.extent_bytes();
  return reused;
}

void arena::forget(std::uint64_t client) {
  const std::lock_guard lock(mutex_);
  drop_spares([client](const spare_range& each) { return each.client == client; });
  extent_bytes_ = zones_.extent_bytes();
}

void arena::drop_spares(const std::function<bool(const spare_range&)>& is_unwanted) {
  for (const auto& each : std::exchange(spares_, {})) {
    if (is_unwanted(each)) {
      zones_.give_back(each.start, each.size_bytes,
                       drop_pages(space_.subspan(each.start, each.size_bytes)).empty());
    } else {
      spares_.push_back(each);
    }
  }
}

} // namespace gpubridge::gpu::cpu
