#include <algorithm>
#include <optional>

#include "tests/gpu/cuda/stand_in/memory.hpp"

using namespace gpubridge;
using namespace gpubridge::test::stand_in;

namespace {

struct pool_object : object {};

std::uint64_t reserved_bytes(const CUctx_st& device) {
  return device.used_bytes + device.pooled_bytes;
}

/// What new memory holds.
constexpr std::byte dirt{0xa5};

CUresult allocate(CUctx_st& device, CUdeviceptr& address, std::size_t size_bytes) {
  if (size_bytes == 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (size_bytes > state().memory_bytes - device.used_bytes) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  const auto made = wait_for<std::shared_ptr<gpu::memory>>(
      [&](const auto& done) { device.engine->allocate(size_bytes, done); });
  if (!made) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  device.used_bytes += size_bytes;
  address = (*made)->address();
  state().device_memory[address] = {&device, *made};
  return CUDA_SUCCESS;
}

CUresult fill(machine_lock& lock, stream_object& stream, const place& start, std::size_t size_bytes,
              const bytes& pattern) {
  return size_bytes == 0 ? CUDA_SUCCESS : enqueue(lock, stream, [=] {
    return gpu::fill_operation{start.memory(), start.offset, size_bytes, pattern};
  });
}

} // namespace

std::shared_ptr<gpu::memory> place::memory() const {
  const auto entry = state().device_memory.find(base);
  if (entry == state().device_memory.end() || entry->second.memory != owner.lock()) {
    undefined_behaviour("device memory was freed under work in flight");
  }
  return entry->second.memory;
}

std::optional<place> gpubridge::test::stand_in::locate(CUdeviceptr address,
                                                       std::size_t size_bytes) {
  const auto above = state().device_memory.upper_bound(address);
  if (above == state().device_memory.begin()) {
    return std::nullopt;
  }
  const auto& [base, range] = *std::prev(above);
  if (range.context != current_context() ||
      address - base + size_bytes > range.memory->size_bytes()) {
    return std::nullopt;
  }
  return place{base, range.memory, address - base};
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  return call(needs::context, [&](machine_lock&) {
    if (!state().has_pools) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    const auto ordinal = static_cast<std::size_t>(properties->location.id);
    if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        ordinal >= state().devices.size() || &state().devices[ordinal] != current_context()) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    return publish(handle, std::make_shared<pool_object>());
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return call(needs::context, [&](machine_lock&) {
    current_context()->pooled_bytes = current_context()->unseen_bytes = 0;
    return destroy<pool_object>(handle);
  });
}

/// As in cuda.h, an address that is not CUDA's gives zeros and no error.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* asked, void** answers,
                                CUdeviceptr address) {
  return call(needs::initialisation, [&](machine_lock&) {
    const auto& all = state().device_memory;
    const auto holder = std::ranges::find_if(all, [&](const auto& each) {
      return address - each.first < each.second.memory->size_bytes();
    });
    const bool is_known = holder != all.end();
    for (unsigned index = 0; index < count; ++index) {
      const auto give = [&]<class T>(T value) { *static_cast<T*>(answers[index]) = value; };
      if (asked[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
        give(is_known ? unsigned{CU_MEMORYTYPE_DEVICE} : 0U);
      } else if (asked[index] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
        const auto& devices = state().devices;
        give(is_known ? static_cast<int>(std::ranges::find(devices, holder->second.context,
                                                           [](auto& each) { return &each; }) -
                                         devices.begin())
                      : 0);
      } else if (asked[index] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) {
        give(is_known ? holder->first : 0);
      } else if (asked[index] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) {
        give(is_known ? holder->second.memory->size_bytes() : 0);
      } else {
        undefined_behaviour("this pointer attribute is not modelled");
      }
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetInfo(std::size_t* free_bytes, std::size_t* total_bytes) {
  return call(needs::context, [&](machine_lock&) {
    *total_bytes = state().memory_bytes;
    *free_bytes = state().memory_bytes - reserved_bytes(*current_context());
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute which, void* value) {
  return call(needs::context, [&](machine_lock&) {
    if (which != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) {
      undefined_behaviour("this pool attribute is not modelled");
    }
    const CUctx_st& device = *find<pool_object>(handle)->context;
    *static_cast<cuuint64_t*>(value) = reserved_bytes(device) - device.plain_bytes;
    return CUDA_SUCCESS;
  });
}

/// The stand-in's pools keep what is free until they are trimmed, whatever is set here.
CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute /*which*/, void* value) {
  return call(needs::context, [&](machine_lock&) {
    find<pool_object>(handle);
    return value != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, std::size_t kept_bytes) {
  return call(needs::context, [&](machine_lock&) {
    CUctx_st& device = *find<pool_object>(handle)->context;
    device.pooled_bytes =
        std::clamp(kept_bytes - std::min(kept_bytes, device.used_bytes - device.plain_bytes),
                   device.unseen_bytes, device.pooled_bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, std::size_t size_bytes, CUmemoryPool pool,
                                 CUstream stream) {
  return call(needs::context, [&](machine_lock& lock) {
    CUctx_st& device = *find<pool_object>(pool)->context;
    if (const CUresult status = allocate(device, *address, size_bytes); status != CUDA_SUCCESS) {
      return status;
    }
    device.pooled_bytes -= std::min(device.pooled_bytes, size_bytes);
    device.unseen_bytes = std::min(device.unseen_bytes, device.pooled_bytes);
    return fill(lock, *find<stream_object>(stream),
                {*address, state().device_memory[*address].memory}, size_bytes, {dirt});
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t size_bytes) {
  return call(needs::context, [&](machine_lock& lock) {
    CUctx_st& device = *current_context();
    if (const CUresult status = allocate(device, *address, size_bytes); status != CUDA_SUCCESS) {
      return status;
    }
    device_range& made = state().device_memory[*address];
    made.is_from_mem_alloc = true;
    device.plain_bytes += size_bytes;
    const gpu::fill_operation soil{made.memory, 0, size_bytes, {dirt}};
    lock.unlock();
    const auto stream = device.engine->open_stream();
    const auto soiled = wait_for<void>([&](const auto& done) { stream->submit({soil}, done); });
    return soiled ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
  });
}

/// cuda.h says that it may synchronise, so here it always does.
CUresult cuMemFree(CUdeviceptr address) {
  return call(needs::context, [&](machine_lock& lock) {
    if (const CUresult status = await(lock, [] { return state().tasks_in_flight == 0; });
        status != CUDA_SUCCESS) {
      return status;
    }
    const auto start = locate(address, 1);
    if (!start || start->offset != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (!state().device_memory[address].is_from_mem_alloc) {
      undefined_behaviour("cuMemFree is modelled only for the blocks of cuMemAlloc");
    }
    current_context()->used_bytes -= start->memory()->size_bytes();
    current_context()->plain_bytes -= start->memory()->size_bytes();
    end_export(address);
    state().device_memory.erase(address);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return call(needs::context, [&](machine_lock& lock) {
    if (!state().has_pools) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    const auto stream = find<stream_object>(handle);
    const auto start = locate(address, 1);
    if (!start || start->offset != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const std::uint64_t size_bytes = start->memory()->size_bytes();
    current_context()->used_bytes -= size_bytes;
    current_context()->pooled_bytes += size_bytes;
    current_context()->unseen_bytes += size_bytes;
    // The last write spoils the start of the block, and holds it until its turn has come.
    return enqueue(lock, *stream, [start] {
      gpu::write_operation spoil{start->memory(), 0, shared_bytes(bytes{std::byte{0xdd}})};
      state().device_memory.erase(start->base);
      return spoil;
    });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, std::size_t size_bytes,
                         CUstream stream) {
  return call(needs::context, [&](machine_lock& lock) {
    const auto to = locate(address, size_bytes);
    state().zeroed_bytes += value == 0 ? size_bytes : 0;
    return to ? fill(lock, *find<stream_object>(stream), *to, size_bytes, {std::byte{value}})
              : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, std::size_t count, CUstream stream) {
  return call(needs::context, [&](machine_lock& lock) {
    const auto to = locate(address, count * sizeof value);
    if (!to || address % sizeof value != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const auto pattern = std::as_bytes(std::span(&value, 1));
    return fill(lock, *find_stream(stream), *to, count * sizeof value,
                bytes(pattern.begin(), pattern.end()));
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to_address, CUdeviceptr from_address, std::size_t size_bytes,
                           CUstream stream) {
  return call(needs::context, [&](machine_lock& lock) {
    const auto to = locate(to_address, size_bytes);
    if (const auto status =
            to ? copy_from_peer(lock, stream, *to, from_address, size_bytes) : std::nullopt) {
      return *status;
    }
    const auto from = locate(from_address, size_bytes);
    if (!to || !from) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (to_address < from_address + size_bytes && from_address < to_address + size_bytes) {
      undefined_behaviour("the two ranges of a copy overlap");
    }
    return enqueue(lock, *find<stream_object>(stream), [=] {
      return gpu::copy_operation{from->memory(), from->offset, to->memory(), to->offset,
                                 size_bytes};
    });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
