#include "gpu/opencl/allocator.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include <malloc.h>

#include "gpu/memory/margins.hpp"

namespace gpubridge::gpu::opencl {
namespace {

/// A driver need not align a block so far, so each has this much more.
constexpr std::uint64_t alignment = 256;
/// Some drivers fill unit by unit, so the longest pattern clears much faster than a byte.
constexpr std::array<std::byte, 128> zeros{};
/// Clearing is what takes the host's memory, which others may be taking at the same time.
constexpr std::uint64_t host_step_bytes = std::uint64_t{16} << 20U;
/// What lies before a block may be the driver's or the node's own.
constexpr std::uint64_t min_before_bytes = 4096;

margins own_margins(std::uint64_t size_bytes, bool is_guarded) {
  const margins usual = margins_for(size_bytes, is_guarded);
  return {std::max(usual.before_bytes, min_before_bytes), usual.after_bytes};
}

} // namespace

class allocator::block final : public memory {
public:
  block(allocator& owner, void* base, std::uint64_t size_bytes, bool is_guarded)
      : owner_(owner), base_(static_cast<std::byte*>(base)), size_bytes_(size_bytes),
        margins_(own_margins(size_bytes, is_guarded)), is_guarded_(is_guarded) {
    owner_.used_bytes_ += footprint_bytes(size_bytes_, is_guarded_);
  }

  // Operations hold a block until they have ended, so no queue has to be waited for.
  ~block() override {
    owner_.thread_.post(
        [&owner = owner_, base = base_, taken_bytes = footprint_bytes(size_bytes_, is_guarded_)] {
          if (!owner.driver_.lost()) {
            clSVMFree(owner.driver_.handle(), base);
          }
          owner.used_bytes_ -= taken_bytes;
        });
  }

  std::uint64_t size_bytes() const override { return size_bytes_; }
  bool is_guarded() const override { return is_guarded_; }

  std::uint64_t address() const override {
    return reinterpret_cast<std::uintptr_t>(native_pointer(0));
  }

  void* native_pointer(std::uint64_t offset) const override {
    return with_margins().data() + margins_.before_bytes + offset;
  }

  std::span<std::byte> with_margins() const {
    return {base_ + (-reinterpret_cast<std::uintptr_t>(base_) % alignment),
            margins_.around(size_bytes_)};
  }

private:
  allocator& owner_;
  std::byte* base_;
  std::uint64_t size_bytes_;
  margins margins_;
  bool is_guarded_;
};

std::uint64_t allocator::footprint_bytes(std::uint64_t size_bytes, bool is_guarded) {
  return own_margins(size_bytes, is_guarded).around(size_bytes) + alignment;
}

result<void> allocator::open() {
  cl_device_id device = driver_.device();
  const auto limit = query_value<cl_ulong>(clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  max_block_bytes_ = limit - std::min(limit, footprint_bytes(limit, false) - limit + alignment);
  if (query_value<cl_bool>(clGetDeviceInfo, device, CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_TRUE) {
    host_.emplace();
  }
  return driver_.create_queue().map(
      [&](owned<cl_command_queue> made) { queue_ = std::move(made); });
}

void allocator::allocate(std::uint64_t size_bytes, bool is_guarded,
                         callback<std::shared_ptr<memory>> done) {
  thread_.request<std::shared_ptr<memory>>(
      [this, size_bytes, is_guarded] { return take(size_bytes, is_guarded); }, std::move(done));
}

void allocator::trim() {
  // Such a driver takes its blocks from the C library, which keeps those below one that is in use.
  if (host_) {
    thread_.post([] { ::malloc_trim(0); });
  }
}

result<std::shared_ptr<memory>> allocator::take(std::uint64_t size_bytes, bool is_guarded) {
  const auto refuse = [&, free = free_bytes()](const std::string& remark) {
    return fail(
        errc::out_of_memory,
        fmt::format("{} cannot allocate {} bytes ({} of {} bytes free; a buffer can have {}){}",
                    driver_.info().name, size_bytes, free, driver_.info().memory_bytes,
                    max_block_bytes_, remark.empty() ? "" : ": " + remark));
  };
  const auto taken_bytes = footprint_bytes(size_bytes, is_guarded);
  if (size_bytes > max_block_bytes_ || taken_bytes > free_bytes()) {
    return refuse("");
  }
  void* const base = clSVMAlloc(driver_.handle(), CL_MEM_READ_WRITE, taken_bytes, 0);
  if (base == nullptr) {
    return refuse("");
  }
  auto taken = std::make_shared<block>(*this, base, size_bytes, is_guarded);
  if (const auto cleared = clear(*taken); !cleared) {
    return cleared.error().code == errc::out_of_memory ? refuse(cleared.error().message)
                                                       : fail(cleared.error());
  }
  return std::shared_ptr<memory>(std::move(taken));
}

result<void> allocator::clear(const block& fresh) {
  command_events commands;
  const auto finish = [&](cl_int status) {
    // A driver may put off finding the memory until its first use.
    const errc code =
        status == CL_MEM_OBJECT_ALLOCATION_FAILURE ? errc::out_of_memory : errc::internal;
    return driver_.check(status, "clear memory", code).and_then([&] {
      return driver_.finish(queue_.get(), commands);
    });
  };
  result<void> cleared;
  for (auto rest = fresh.with_margins(); cleared && !rest.empty();) {
    const auto step = host_ ? rest.first(std::min(rest.size(), host_step_bytes)) : rest;
    rest = rest.subspan(step.size());
    cleared = (host_ ? host_->book(step.size(), rest.size()) : result<void>()).and_then([&] {
      return finish(clEnqueueSVMMemFill(queue_.get(), step.data(), zeros.data(), zeros.size(),
                                        step.size(), 0, nullptr, commands.next()));
    });
  }
  auto* const start = static_cast<std::byte*>(fresh.native_pointer(0));
  for (std::byte* guard : {start - guard_bytes, start + fresh.size_bytes()}) {
    if (cleared && fresh.is_guarded()) {
      cleared = finish(clEnqueueSVMMemcpy(queue_.get(), CL_FALSE, guard, guard_pattern().data(),
                                          guard_bytes, 0, nullptr, commands.next()));
    }
  }
  return cleared;
}

} // namespace gpubridge::gpu::opencl
