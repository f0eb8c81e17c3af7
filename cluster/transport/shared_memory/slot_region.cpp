#include "cluster/transport/shared_memory/slot_region.hpp"

#include <cstring>

#include <sys/mman.h>

#include <fmt/core.h>

#include "os/shared_file.hpp"
#include "os/system_error.hpp"

namespace gpubridge::net {

namespace {

using messages::chunk_bytes;

/// The first chunk has the offer's secret, and then the flags, each on a cache line of its own.
constexpr std::size_t region_bytes = (slot_region::slots + 1) * chunk_bytes;
constexpr std::size_t line_bytes = 64;
/// The flag of the pages follows those of the slots.
constexpr std::uint32_t pages_flag = slot_region::slots;
constexpr const char* file_kind = "gpubridge-bulk";

/// Each takes up to 8 MiB, and any client can have a node make or map one.
constexpr unsigned max_regions = 128;
std::atomic<unsigned> regions = 0;

} // namespace

result<std::shared_ptr<slot_region>> slot_region::map(int file) {
  if (++regions > max_regions) {
    --regions;
    return fail(errc::overloaded,
                fmt::format("the process has its limit of {} shared regions", max_regions));
  }
  void* const mapping = ::mmap(nullptr, region_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapping == MAP_FAILED) {
    --regions;
    return os::system_failure("cannot map shared memory", errno, errc::out_of_memory);
  }
  ::madvise(mapping, region_bytes, MADV_DONTFORK);
  const auto unmap = [](std::byte* start) {
    ::munmap(start, region_bytes);
    --regions;
  };
  return std::make_shared<slot_region>(
      std::shared_ptr<std::byte>(static_cast<std::byte*>(mapping), unmap));
}

result<std::shared_ptr<slot_region>> slot_region::create(messages::region_offer& offer,
                                                         os::unique_fd& file) {
  return os::create_shared_file(file_kind, region_bytes, offer).and_then([&](os::unique_fd made) {
    file = std::move(made);
    return map(file.get());
  });
}

result<std::shared_ptr<slot_region>> slot_region::open(const messages::region_offer& offer) {
  return os::open_shared_file(file_kind, region_bytes, offer).and_then([](os::unique_fd file) {
    return map(file.get());
  });
}

std::atomic_ref<std::uint32_t> slot_region::flag_of(std::uint32_t slot) const {
  return std::atomic_ref(
      *reinterpret_cast<std::uint32_t*>(mapping_.get() + ((slot + 1) * line_bytes)));
}

bool slot_region::try_claim(std::uint32_t slot) const {
  return flag_of(slot).load(std::memory_order_relaxed) == 0 &&
         flag_of(slot).exchange(1, std::memory_order_acquire) == 0;
}

std::byte* slot_region::data_of(std::uint32_t slot) const {
  return mapping_.get() + ((slot + 1) * chunk_bytes);
}

std::optional<std::uint32_t> slot_region::put(std::span<const std::byte> payload) {
  // The first that is free is the likeliest to be in the processor's cache.
  for (std::uint32_t slot = 0; slot < slots; ++slot) {
    if (try_claim(slot)) {
      std::memcpy(data_of(slot), payload.data(), payload.size());
      return slot;
    }
  }
  return std::nullopt;
}

bool slot_region::trim() {
  if (!try_claim(pages_flag)) {
    return false;
  }
  bool are_all_free = true;
  for (std::uint32_t slot = 0; slot < slots; ++slot) {
    if (try_claim(slot)) {
      ::madvise(data_of(slot), chunk_bytes, MADV_REMOVE);
      flag_of(slot).store(0, std::memory_order_release);
    } else {
      are_all_free = false;
    }
  }
  flag_of(pages_flag).store(0, std::memory_order_release);
  return are_all_free;
}

result<shared_bytes> slot_region::take(messages::region_slot filled) {
  if (filled.slot >= slots || filled.size_bytes > chunk_bytes) {
    return fail(errc::protocol, "a payload lies outside the shared memory");
  }
  list_for_pinning();
  const auto give_back = [self = shared_from_this(), slot = filled.slot](const void*) {
    --self->payloads_;
    self->flag_of(slot).store(0, std::memory_order_release);
  };
  const auto* const data = data_of(filled.slot);
  return shared_bytes(std::shared_ptr<const void>(data, give_back), {data, filled.size_bytes});
}

void slot_region::list_for_pinning() {
  const std::scoped_lock lock(mutex_);
  ++payloads_;
  if (range_use_) {
    return;
  }
  if (const auto still_pinned = range_.lock()) {
    range_use_ = still_pinned->use();
  } else if (os::range_watcher::any_exists() && try_claim(pages_flag)) {
    range_use_ =
        os::host_range::list({data_of(0), slots * chunk_bytes}, os::range_origin::other_process,
                             [kept = mapping_, flag = flag_of(pages_flag)] {
                               flag.store(0, std::memory_order_release);
                             });
    range_ = range_use_->weak_from_this();
  }
}

bool slot_region::rest() {
  const std::scoped_lock lock(mutex_);
  if (payloads_ > 0) {
    return false;
  }
  range_use_.reset();
  return true;
}

} // namespace gpubridge::net
