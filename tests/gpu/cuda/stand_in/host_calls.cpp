// Pinned memory, and copies between the host and a device.

#include <cstdlib>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/unique_fd.hpp"
#include "tests/gpu/cuda/stand_in/memory.hpp"
#include "tests/gpu/cuda/stand_in_copies.hpp"

using namespace gpubridge;
using namespace gpubridge::test::stand_in;

namespace {

struct pinned_range {
  std::span<const std::byte> range;
  /// Null for one that was registered.
  std::unique_ptr<std::byte[]> storage;
  bool is_portable = false;
  CUcontext context = current_context();
};

host_counts& counts() {
  static auto* const kept = [] {
    const char* const path = std::getenv("GPUBRIDGE_STAND_IN_HOST_COUNTS");
    if (path == nullptr) {
      return new host_counts;
    }
    const os::unique_fd file(::open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    void* const mapped = ::ftruncate(file.get(), sizeof(host_counts)) == 0
                             ? ::mmap(nullptr, sizeof(host_counts), PROT_READ | PROT_WRITE,
                                      MAP_SHARED, file.get(), 0)
                             : MAP_FAILED;
    if (mapped == MAP_FAILED) {
      undefined_behaviour("the file of GPUBRIDGE_STAND_IN_HOST_COUNTS cannot be mapped");
    }
    return static_cast<host_counts*>(mapped);
  }();
  return *kept;
}

bool is_mapped(std::span<const std::byte> range) {
  const auto excess = reinterpret_cast<std::uintptr_t>(range.data()) % ::getpagesize();
  return ::msync(const_cast<std::byte*>(range.data() - excess), range.size() + excess, MS_ASYNC) ==
         0;
}

void check_intact(const pinned_range& held) {
  if (held.context->retained == 0) {
    undefined_behaviour("pinned memory is used after its context was released");
  }
  if (!held.storage && !is_mapped(held.range)) {
    undefined_behaviour("registered memory was unmapped");
  }
}

std::map<const std::byte*, std::shared_ptr<pinned_range>>& pinned() {
  static auto* const all = new std::map<const std::byte*, std::shared_ptr<pinned_range>>;
  return *all;
}

/// The last pinned range that overlaps `range`, or null.
std::shared_ptr<pinned_range> pinned_owner(std::span<const std::byte> range) {
  const auto above = pinned().lower_bound(range.data() + range.size());
  if (above == pinned().begin()) {
    return nullptr;
  }
  const auto& owner = std::prev(above)->second;
  return range.data() < owner->range.data() + owner->range.size() ? owner : nullptr;
}

bool is_partly_pinned(std::span<const std::byte> range) {
  const auto owner = pinned_owner(range);
  return owner && (range.data() < owner->range.data() ||
                   range.data() + range.size() > owner->range.data() + owner->range.size());
}

/// Counts a copy. Null if the current context does not have that memory pinned.
std::shared_ptr<pinned_range> start_copy(std::span<const std::byte> host, copied_bytes& counted) {
  auto owner = pinned_owner(host);
  if (!owner || (!owner->is_portable && owner->context != current_context())) {
    counted.pageable += host.size();
    return nullptr;
  }
  check_intact(*owner);
  (owner->storage ? counted.allocated : counted.registered) += host.size();
  return owner;
}

/// Both ways to unpin may wait for the device, so here they always do.
CUresult unpin(machine_lock& lock, void* address, bool is_allocated, CUresult if_unknown) {
  if (const CUresult status = await(lock, [] { return state().tasks_in_flight == 0; });
      status != CUDA_SUCCESS) {
    return status;
  }
  const auto found = pinned().find(static_cast<std::byte*>(address));
  if (found == pinned().end() || (found->second->storage != nullptr) != is_allocated) {
    return if_unknown;
  }
  check_intact(*found->second);
  counts().registered_bytes -= is_allocated ? 0 : found->second->range.size();
  pinned().erase(found);
  return CUDA_SUCCESS;
}

/// Only a copy with pinned memory returns before it is done.
CUresult transfer(machine_lock& lock, CUstream handle, bool pinned,
                  std::function<gpu::operation()> task) {
  const auto stream = find<stream_object>(handle);
  const CUresult status = enqueue(lock, *stream, std::move(task));
  if (status != CUDA_SUCCESS || pinned) {
    return status;
  }
  return await(lock, [&, position = stream->enqueued] { return stream->finished >= position; });
}

} // namespace

std::size_t gpubridge::test::stand_in::pinned_ranges() {
  return pinned().size();
}

void stand_in_host_counts(host_counts* copy) {
  const std::lock_guard lock(state().mutex);
  *copy = counts();
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.

CUresult cuMemHostAlloc(void** address, std::size_t size_bytes, unsigned flags) {
  return call(needs::context, [&](machine_lock&) {
    auto storage = std::make_unique<std::byte[]>(size_bytes);
    const std::span range(storage.get(), size_bytes);
    pinned()[range.data()] = std::make_shared<pinned_range>(
        pinned_range{range, std::move(storage), (flags & CU_MEMHOSTALLOC_PORTABLE) != 0});
    *address = range.data();
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeHost(void* address) {
  return call(needs::context, [&](machine_lock& lock) {
    return unpin(lock, address, true, CUDA_ERROR_INVALID_VALUE);
  });
}

CUresult cuMemHostRegister(void* address, std::size_t size_bytes, unsigned flags) {
  return call(needs::context, [&](machine_lock&) {
    const std::span range(static_cast<const std::byte*>(address), size_bytes);
    if (range.empty() || !is_mapped(range)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (pinned_owner(range)) {
      return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    }
    pinned()[range.data()] = std::make_shared<pinned_range>(
        pinned_range{range, nullptr, (flags & CU_MEMHOSTREGISTER_PORTABLE) != 0});
    counts().registered_bytes += size_bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostUnregister(void* address) {
  return call(needs::context, [&](machine_lock& lock) {
    return unpin(lock, address, false, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr address, const void* host, std::size_t size_bytes,
                           CUstream stream) {
  return call(needs::context, [&](machine_lock& lock) {
    const auto to = locate(address, size_bytes);
    if (!to) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const std::span from(static_cast<const std::byte*>(host), size_bytes);
    if (is_partly_pinned(from)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const auto owner = start_copy(from, counts().up);
    const char* const mode = std::getenv("GPUBRIDGE_STAND_IN_REGISTERED");
    const bool is_stale =
        owner && !owner->storage && mode != nullptr && std::string_view(mode) == "stale";
    const auto data = is_stale ? shared_bytes(bytes(size_bytes)) : shared_bytes(owner, from);
    return transfer(lock, stream, owner != nullptr,
                    [=] { return gpu::write_operation{to->memory(), to->offset, data}; });
  });
}

CUresult cuMemcpyDtoHAsync(void* host, CUdeviceptr address, std::size_t size_bytes,
                           CUstream stream) {
  return call(needs::context, [&](machine_lock& lock) {
    const auto from = locate(address, size_bytes);
    if (!from) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const std::span to(static_cast<std::byte*>(host), size_bytes);
    if (is_partly_pinned(to)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const auto owner = start_copy(to, counts().down);
    return transfer(lock, stream, owner != nullptr,
                    [=] { return gpu::read_operation{from->memory(), from->offset, to, owner}; });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
