// Peer access and CUDA IPC. An exported block's pages are replaced by those of a shared file, and
// so are those of the allocation that stands for it in an importer.

#include <cstdlib>
#include <cstring>
#include <set>

#include <sys/mman.h>
#include <unistd.h>

#include "os/shared_file.hpp"
#include "tests/gpu/cuda/stand_in/memory.hpp"

using namespace gpubridge;
using namespace gpubridge::test::stand_in;

namespace {

constexpr const char* file_kind = "stand-in-block";
constexpr std::size_t page_bytes = 4096;
constexpr std::uint64_t open_mark = 0;

struct ipc_handle {
  os::shared_file_offer file;
  std::uint64_t size_bytes = 0;
  /// Of the block's start within its page.
  std::uint64_t skew = 0;
};

struct shared_block {
  ipc_handle handle;
  os::unique_fd file;
  std::byte* pages = nullptr;
  /// For an import, how often it has been opened.
  unsigned references = 0;
};

struct peer_state {
  std::set<std::pair<CUcontext, CUcontext>> enabled;
  std::map<CUdeviceptr, shared_block> exports;
  std::map<CUdeviceptr, shared_block> imports;
};

peer_state& peers() {
  static auto* const all = new peer_state;
  return *all;
}

bool is_peer_mode(std::string_view mode) {
  const char* const text = std::getenv("GPUBRIDGE_STAND_IN_PEERS");
  return text != nullptr && text == mode;
}

std::size_t mapped_bytes(const ipc_handle& handle) {
  return (handle.skew + handle.size_bytes + page_bytes - 1) / page_bytes * page_bytes;
}

/// The file's first page has its secret.
void map_pages(const shared_block& block, int flags) {
  const bool is_shared = flags == MAP_SHARED;
  if (::mmap(block.pages, mapped_bytes(block.handle), PROT_READ | PROT_WRITE, MAP_FIXED | flags,
             is_shared ? block.file.get() : -1, is_shared ? page_bytes : 0) == MAP_FAILED) {
    undefined_behaviour("the stand-in cannot map a block");
  }
}

void unshare(const shared_block& block) {
  map_pages(block, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
}

class imported_memory final : public gpu::memory {
public:
  imported_memory(std::shared_ptr<gpu::memory> room, std::uint64_t offset, std::uint64_t size_bytes)
      : room_(std::move(room)), offset_(offset), size_bytes_(size_bytes) {}

  std::uint64_t size_bytes() const override { return size_bytes_; }
  std::uint64_t address() const override { return room_->address() + offset_; }
  void* native_pointer(std::uint64_t offset) const override {
    return room_->native_pointer(offset_ + offset);
  }

private:
  std::shared_ptr<gpu::memory> room_;
  std::uint64_t offset_;
  std::uint64_t size_bytes_;
};

} // namespace

std::optional<CUresult> gpubridge::test::stand_in::copy_from_peer(machine_lock& lock,
                                                                  CUstream stream, const place& to,
                                                                  CUdeviceptr from,
                                                                  std::size_t size_bytes) {
  const auto above = state().device_memory.upper_bound(from);
  if (above == state().device_memory.begin()) {
    return std::nullopt;
  }
  const auto& [base, range] = *std::prev(above);
  const bool is_reachable =
      range.context == current_context()
          ? peers().imports.contains(base)
          : range.is_from_mem_alloc && peers().enabled.contains({current_context(), range.context});
  if (!is_reachable || from - base + size_bytes > range.memory->size_bytes()) {
    return std::nullopt;
  }
  const place source{base, range.memory, from - base};
  return enqueue(lock, *find<stream_object>(stream), [=] {
    const auto held = source.memory();
    const std::span data(static_cast<const std::byte*>(held->native_pointer(source.offset)),
                         size_bytes);
    return gpu::write_operation{to.memory(), to.offset,
                                is_peer_mode("damaged") ? shared_bytes(bytes(size_bytes))
                                                        : shared_bytes(held, data)};
  });
}

void gpubridge::test::stand_in::end_export(CUdeviceptr base) {
  if (const auto ended = peers().exports.extract(base)) {
    if (!os::bar_mark(ended.mapped().file, open_mark)) {
      undefined_behaviour("a block was freed while another process had it open");
    }
    unshare(ended.mapped());
  }
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return call(needs::context, [&](machine_lock&) {
    if (flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (peer == current_context() || peer->retained == 0) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    return peers().enabled.emplace(current_context(), peer).second
               ? CUDA_SUCCESS
               : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return call(needs::context, [&](machine_lock&) {
    const auto start = locate(address, 1);
    if (!start || start->offset != 0 || !state().device_memory[address].is_from_mem_alloc) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    auto& block = peers().exports[address];
    if (!block.file) {
      auto* const first = static_cast<std::byte*>(start->memory()->native_pointer(0));
      block.handle.size_bytes = start->memory()->size_bytes();
      block.handle.skew = reinterpret_cast<std::uintptr_t>(first) % page_bytes;
      block.pages = first - block.handle.skew;
      const auto size_bytes = mapped_bytes(block.handle);
      block.file =
          os::create_shared_file(file_kind, page_bytes + size_bytes, block.handle.file).value();
      if (::pwrite(block.file.get(), block.pages, size_bytes, page_bytes) !=
          static_cast<ssize_t>(size_bytes)) {
        undefined_behaviour("the stand-in cannot share a block");
      }
      map_pages(block, MAP_SHARED);
    }
    std::memcpy(handle->reserved, &block.handle, sizeof block.handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle given, unsigned flags) {
  return call(needs::context, [&](machine_lock&) {
    ipc_handle handle;
    std::memcpy(static_cast<void*>(&handle), given.reserved, sizeof handle);
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (handle.file.process == ::getpid()) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    for (auto& [base, known] : peers().imports) {
      if (known.handle.file.secret == handle.file.secret &&
          state().device_memory[base].context == current_context()) {
        ++known.references;
        *address = base;
        return CUDA_SUCCESS;
      }
    }
    auto file = os::open_shared_file(file_kind, page_bytes + mapped_bytes(handle), handle.file);
    if (!file || !os::set_mark(*file, open_mark)) {
      return CUDA_ERROR_INVALID_HANDLE;
    }
    const auto room = wait_for<std::shared_ptr<gpu::memory>>([&](const auto& done) {
      current_context()->engine->allocate(page_bytes + mapped_bytes(handle), done);
    });
    if (!room) {
      return CUDA_ERROR_MAP_FAILED;
    }
    auto* const first = static_cast<std::byte*>((*room)->native_pointer(0));
    const std::size_t gap = page_bytes - (reinterpret_cast<std::uintptr_t>(first) % page_bytes);
    const auto seen =
        std::make_shared<imported_memory>(*room, gap + handle.skew, handle.size_bytes);
    *address = seen->address();
    state().device_memory[*address] = {current_context(), seen};
    map_pages(peers().imports[*address] = {handle, std::move(*file), first + gap, 1}, MAP_SHARED);
    return CUDA_SUCCESS;
  });
}

/// It unmaps, which may wait for the device, so here it always does.
CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return call(needs::context, [&](machine_lock& lock) {
    if (const CUresult status = await(lock, [] { return state().tasks_in_flight == 0; });
        status != CUDA_SUCCESS) {
      return status;
    }
    const auto found = peers().imports.find(address);
    if (found == peers().imports.end() || !locate(address, 1)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (--found->second.references == 0) {
      unshare(found->second);
      peers().imports.erase(found);
      state().device_memory.erase(address);
    }
    return CUDA_SUCCESS;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
