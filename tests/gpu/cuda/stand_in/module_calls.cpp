#include <algorithm>

#include "tests/gpu/cuda/stand_in/cubin_index.hpp"
#include "tests/gpu/cuda/stand_in/kernel_call.hpp"

using namespace gpubridge;
using namespace gpubridge::test::stand_in;

namespace {

constexpr int default_shared_bytes = 48 * 1024;

struct module_object : object {
  twin_code code;
  std::shared_ptr<gpu::loaded_code> loaded;
  std::map<std::size_t, CUfunction> functions;
  std::vector<CUdeviceptr> variables;
};

struct function_object : object {
  std::weak_ptr<module_object> owner;
  std::size_t index = 0;
  kernel_metadata metadata;
  bool runs_on_cpu = false;
  int max_dynamic_shared_bytes = 0;
  bool allows_large_clusters = false;
  /// By any kernel of its module.
  std::vector<CUlimit> limits_used;

  int static_shared_bytes() const { return static_cast<int>(metadata.required_shared_memory); }
};

template <class Info>
std::size_t index_of(const std::vector<Info>& listed, const char* symbol) {
  return std::ranges::find(listed, symbol, &Info::symbol) - listed.begin();
}

CUresult load(module_object& made, const void* image) {
  gpu::device& engine = *current_context()->engine;
  auto twin = find_twin(image, engine.info().target);
  if (!twin) {
    if (twin.error().code != errc::entry_not_found) {
      undefined_behaviour(twin.error().message);
    }
    return CUDA_ERROR_INVALID_IMAGE;
  }
  if (twin->gpu->target.architecture != "sm_" + std::to_string(state().architecture)) {
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  }
  auto loaded = wait_for<std::shared_ptr<gpu::loaded_code>>(
      [&](const auto& done) { engine.load(twin->cpu, done); });
  if (!loaded) {
    undefined_behaviour(loaded.error().message);
  }
  made.code = std::move(*twin);
  made.loaded = std::move(*loaded);
  return CUDA_SUCCESS;
}

CUresult hold_up_all_calls_until_idle(machine_lock& lock) {
  if (!state().loads_block) {
    return CUDA_SUCCESS;
  }
  state().seized = true;
  const CUresult status = await(lock, [] { return state().tasks_in_flight == 0; });
  state().seized = false;
  state().changed.notify_all();
  return status;
}

CUresult check_launch(const function_object& function, extent grid, extent block,
                      unsigned shared_bytes) {
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  if (threads == 0 || threads > 1024 || block.z > 64 || std::min({grid.x, grid.y, grid.z}) == 0 ||
      grid.x > 0x7fff'ffff || std::max(grid.y, grid.z) > 0xffff ||
      shared_bytes > static_cast<unsigned>(function.max_dynamic_shared_bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (threads > function.metadata.extended.thread_limit) {
    return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  }
  return function.runs_on_cpu ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

bytes gather(const std::vector<parameter>& parameters, void* const* pointers) {
  bytes packed;
  for (const parameter& each : parameters) {
    const auto* value = static_cast<const std::byte*>(*pointers++);
    packed.insert(packed.end(), value, value + each.size_bytes);
  }
  return packed;
}

/// A multiprocessor of sm_75 holds 32 warps in at most 16 blocks. Registers are not modelled.
std::uint64_t resident_blocks(extent block) {
  const std::uint64_t warps = (std::uint64_t{block.x} * block.y * block.z + 31) / 32;
  return 32 / std::max<std::uint64_t>(warps, 2) * multiprocessors;
}

/// cuda.h promises clusters of 8 blocks, and an H100 has 16 for a function that asks.
bool is_sound_cluster(const function_object& function, const kernel_call& call) {
  const extended_metadata& own = function.metadata.extended;
  if (!call.cluster && !own.cluster) {
    return !own.needs_cluster;
  }
  const extent cluster = call.cluster ? *call.cluster : *own.cluster;
  const std::uint64_t blocks = std::uint64_t{cluster.x} * cluster.y * cluster.z;
  return state().architecture >= 90 && cluster == own.cluster.value_or(cluster) && blocks > 0 &&
         blocks <= (function.allows_large_clusters ? 16U : 8U) &&
         (own.max_cluster_blocks == 0 || blocks <= own.max_cluster_blocks) &&
         call.grid.x % cluster.x == 0 && call.grid.y % cluster.y == 0 &&
         call.grid.z % cluster.z == 0;
}

CUresult launch(machine_lock& lock, kernel_call call, bool is_cooperative, CUstream stream,
                void* const* arguments, void* const* extra) {
  if (is_cooperative &&
      std::uint64_t{call.grid.x} * call.grid.y * call.grid.z > resident_blocks(call.block)) {
    return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
  }
  std::function<gpu::operation()> task;
  CUresult status = complete_call(call, arguments, extra);
  if (status == CUDA_SUCCESS) {
    status = make_task(call, task);
  }
  return status == CUDA_SUCCESS ? enqueue(lock, *find<stream_object>(stream), task) : status;
}

} // namespace

CUresult gpubridge::test::stand_in::complete_call(kernel_call& call, void* const* arguments,
                                                  void* const* extra) {
  const auto function = find<function_object>(call.function);
  const auto& parameters = function->metadata.extended.parameters;
  if (extra != nullptr || (arguments == nullptr && !parameters.empty())) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  call.arguments = gather(parameters, arguments);
  return check_launch(*function, call.grid, call.block, call.shared_bytes);
}

CUresult gpubridge::test::stand_in::make_task(const kernel_call& call,
                                              std::function<gpu::operation()>& task) {
  const auto function = find<function_object>(call.function);
  if (!is_sound_cluster(*function, call)) {
    return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  for (const CUlimit used : function->limits_used) {
    function->context->limits.at(used).is_fixed = true;
  }
  task = [function, call] {
    const auto owner = function->owner.lock();
    if (!owner) {
      undefined_behaviour("a module was unloaded under a launch in flight");
    }
    const extent cluster =
        call.cluster.value_or(function->metadata.extended.cluster.value_or(extent{}));
    state().clusters += std::uint64_t{call.grid.x / cluster.x} * (call.grid.y / cluster.y) *
                        (call.grid.z / cluster.z);
    return gpu::launch_operation{owner->loaded,     function->index, call.grid, call.block,
                                 call.shared_bytes, call.arguments,  {}};
  };
  return CUDA_SUCCESS;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return call(needs::context, [&](machine_lock& lock) {
    CUresult status = hold_up_all_calls_until_idle(lock);
    const auto made = std::make_shared<module_object>();
    if (status == CUDA_SUCCESS) {
      lock.unlock();
      status = load(*made, image);
      lock.lock();
    }
    return status == CUDA_SUCCESS ? publish(handle, made) : status;
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return call(needs::context, [&](machine_lock& lock) {
    if (const CUresult status = hold_up_all_calls_until_idle(lock); status != CUDA_SUCCESS) {
      return status;
    }
    const auto gone = find<module_object>(handle);
    for (const auto& [index, function] : gone->functions) {
      destroy<function_object>(function);
    }
    for (const CUdeviceptr address : gone->variables) {
      state().device_memory.erase(address);
    }
    return destroy<module_object>(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule from, const char* symbol) {
  return call(needs::context, [&](machine_lock&) {
    const auto owner = find<module_object>(from);
    const std::size_t index = index_of(owner->code.gpu->kernels, symbol);
    if (index == owner->code.gpu->kernels.size()) {
      return CUDA_ERROR_NOT_FOUND;
    }
    if (!owner->functions.contains(index)) {
      const auto made = std::make_shared<function_object>();
      made->owner = owner;
      made->index = index;
      made->metadata = owner->code.gpu->kernels[index].metadata;
      made->runs_on_cpu = owner->code.cpu->kernels[index].unsupported.empty();
      made->max_dynamic_shared_bytes = default_shared_bytes - made->static_shared_bytes();
      for (const auto& [name, limit] : {std::pair{"malloc", CU_LIMIT_MALLOC_HEAP_SIZE},
                                        std::pair{"vprintf", CU_LIMIT_PRINTF_FIFO_SIZE}}) {
        if (owner->code.gpu->ptx.find(name) != std::string::npos) {
          made->limits_used.push_back(limit);
        }
      }
      publish(&owner->functions[index], made);
    }
    *handle = owner->functions[index];
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, std::size_t* size_bytes, CUmodule from,
                           const char* symbol) {
  return call(needs::context, [&](machine_lock&) {
    const auto owner = find<module_object>(from);
    const std::size_t index = index_of(owner->code.cpu->variables, symbol);
    if (index == owner->code.cpu->variables.size()) {
      return CUDA_ERROR_NOT_FOUND;
    }
    const auto storage = owner->loaded->variable(index);
    *address = storage->address();
    *size_bytes = storage->size_bytes();
    state().device_memory.try_emplace(*address, device_range{owner->context, storage});
    owner->variables.push_back(*address);
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return call(needs::context, [&](machine_lock&) {
    if (attribute != CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) {
      undefined_behaviour("this function attribute is not modelled");
    }
    *value = find<function_object>(handle)->static_shared_bytes();
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return call(needs::context, [&](machine_lock&) {
    const auto function = find<function_object>(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED &&
        state().architecture >= 90) {
      function->allows_large_clusters = value != 0;
      return CUDA_SUCCESS;
    }
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value < 0 ||
        value > max_shared_bytes - function->static_shared_bytes()) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    function->max_dynamic_shared_bytes = value;
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return call(needs::context, [&](machine_lock& lock) {
    return launch(lock,
                  {handle, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes},
                  false, stream, arguments, extra);
  });
}

CUresult cuLaunchCooperativeKernel(CUfunction handle, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void** arguments) {
  return call(needs::context, [&](machine_lock& lock) {
    return launch(lock,
                  {handle, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes},
                  true, stream, arguments, nullptr);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** arguments,
                          void** extra) {
  return call(needs::context, [&](machine_lock& lock) {
    kernel_call wanted{handle,
                       {config->gridDimX, config->gridDimY, config->gridDimZ},
                       {config->blockDimX, config->blockDimY, config->blockDimZ},
                       config->sharedMemBytes};
    bool is_cooperative = false;
    for (const CUlaunchAttribute& each : std::span(config->attrs, config->numAttrs)) {
      if (each.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
        const auto [x, y, z] = each.value.clusterDim;
        wanted.cluster = extent{x, y, z};
      } else if (each.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
        is_cooperative = each.value.cooperative != 0;
      } else {
        undefined_behaviour("this launch attribute is not modelled");
      }
    }
    return launch(lock, wanted, is_cooperative, config->hStream, arguments, extra);
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
