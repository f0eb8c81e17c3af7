#include "gpu/cuda/peer_blocks.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <random>
#include <vector>

#include "os/fork.hpp"
#include "os/ids.hpp"
#include "os/shared_file.hpp"

namespace gpubridge::gpu::cuda {
namespace {

/// A block starts with its pattern, and then room for a copy of another's.
constexpr std::size_t pattern_bytes = 4096;
constexpr std::size_t head_bytes = 2 * pattern_bytes;
constexpr const char* file_kind = "gpubridge-readers";
constexpr std::size_t file_bytes = 64;
constexpr std::uint64_t open_mark = 0;

struct block_handle {
  std::uint64_t id = 0;
  std::uint64_t size_bytes = 0;
  os::shared_file_offer readers;
  CUipcMemHandle for_others{};
  /// That of `cuIpcGetMemHandle`, without which peers in the process still have their way.
  std::uint64_t status = CUDA_SUCCESS;
};

std::uint64_t mark_of(std::uint64_t job) {
  return (job >> 2U) + 1;
}

std::vector<std::uint64_t> pattern_of(std::uint64_t id) {
  std::vector<std::uint64_t> words(pattern_bytes / sizeof id);
  std::ranges::generate(words, std::mt19937_64(id));
  return words;
}

} // namespace

/// It has a hold of its own on the primary context.
class exported_block final : public own_block {
public:
  std::shared_ptr<memory> storage() override {
    return std::make_shared<memory_view>(base + head_bytes, described.size_bytes);
  }

  bytes handle() const override {
    const auto raw = std::as_bytes(std::span(&described, 1));
    return {raw.begin(), raw.end()};
  }

  bool is_read_for(std::uint64_t job) override { return !os::bar_mark(readers, mark_of(job)); }

  CUdevice device = 0;
  CUcontext owner = nullptr;
  CUdeviceptr base = 0;
  block_handle described;
  os::unique_fd readers;
  bool has_outlived_device = false;
};

namespace {

struct process_blocks {
  std::mutex mutex;
  std::map<std::uint64_t, std::shared_ptr<exported_block>> by_id;
};

/// It may change the thread's context.
void free_abandoned_blocks(const driver& api) {
  auto& [mutex, by_id] = os::per_process<process_blocks>();
  std::vector<std::shared_ptr<exported_block>> unused;
  {
    const std::lock_guard lock(mutex);
    std::erase_if(by_id, [&](const auto& entry) {
      const auto& block = entry.second;
      const bool is_unused = block->has_outlived_device && os::bar_mark(block->readers, open_mark);
      if (is_unused) {
        unused.push_back(block);
      }
      return is_unused;
    });
  }
  for (const auto& block : unused) {
    api.cuCtxSetCurrent(block->owner);
    api.cuMemFree(block->base);
    api.cuDevicePrimaryCtxRelease(block->device);
  }
}

std::shared_ptr<exported_block> find_in_process(std::uint64_t id) {
  auto& [mutex, by_id] = os::per_process<process_blocks>();
  const std::lock_guard lock(mutex);
  const auto found = by_id.find(id);
  return found == by_id.end() ? nullptr : found->second;
}

class imported_block final : public peer_block,
                             public std::enable_shared_from_this<imported_block> {
public:
  imported_block(context& gpu, peer_blocks::postponer put_off, os::unique_fd readers,
                 CUdeviceptr base, std::uint64_t size_bytes, bool is_mapped)
      : gpu_(gpu), put_off_(std::move(put_off)),
        readers_(std::make_shared<os::unique_fd>(std::move(readers))), base_(base),
        size_bytes_(size_bytes), is_mapped_(is_mapped) {}

  ~imported_block() override {
    if (is_mapped_) {
      put_off_(
          [&api = gpu_.api(), base = base_, readers = readers_] { api.cuIpcCloseMemHandle(base); });
    }
  }

  std::shared_ptr<memory> storage_for(std::uint64_t job) override {
    if (!os::set_mark(*readers_, mark_of(job))) {
      return nullptr;
    }
    return {new memory_view(base_ + head_bytes, size_bytes_),
            [self = shared_from_this(), job](const memory* storage) {
              delete storage;
              os::clear_mark(*self->readers_, mark_of(job));
            }};
  }

private:
  context& gpu_;
  peer_blocks::postponer put_off_;
  std::shared_ptr<os::unique_fd> readers_;
  CUdeviceptr base_;
  std::uint64_t size_bytes_;
  bool is_mapped_;
};

} // namespace

peer_blocks::~peer_blocks() {
  if (gpu_.lost()) {
    return;
  }
  if (stream_ != nullptr) {
    gpu_.api().cuStreamDestroy(stream_);
  }
  if (own_) {
    const std::lock_guard lock(os::per_process<process_blocks>().mutex);
    own_->has_outlived_device = true;
  }
  if (stream_ != nullptr) {
    free_abandoned_blocks(gpu_.api());
    gpu_.make_current();
  }
}

std::string peer_blocks::machine() const {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return boot;
}

void peer_blocks::open_own(std::uint64_t size_bytes, callback<std::shared_ptr<own_block>> done) {
  thread_.request<std::shared_ptr<own_block>>(
      [this, size_bytes] { return own_ ? own_ : export_block(size_bytes); }, std::move(done));
}

void peer_blocks::open_peer(bytes handle, callback<std::shared_ptr<peer_block>> done) {
  thread_.request<std::shared_ptr<peer_block>>(
      [this, handle = std::move(handle)] { return import_block(handle); }, std::move(done));
}

result<std::shared_ptr<own_block>> peer_blocks::export_block(std::uint64_t size_bytes) {
  const driver& api = gpu_.api();
  free_abandoned_blocks(api);
  gpu_.adopt_thread();
  const auto block = std::make_shared<exported_block>();
  block->device = gpu_.handle();
  block->described.id = os::random_number();
  block->described.size_bytes = size_bytes;
  auto readers = os::create_shared_file(file_kind, file_bytes, block->described.readers);
  if (!readers) {
    return fail(readers.error());
  }
  block->readers = std::move(*readers);
  call_sequence calls;
  if (stream_ == nullptr) {
    calls.run(api.cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  }
  calls.run(api.cuMemAlloc, &block->base, head_bytes + size_bytes);
  if (calls.status != CUDA_SUCCESS) {
    return gpu_.failure(calls.status, "allocate its block for direct copies");
  }
  const auto pattern = pattern_of(block->described.id);
  calls.run(api.cuMemcpyHtoDAsync, block->base, pattern.data(), pattern_bytes, stream_);
  calls.run(api.cuStreamSynchronize, stream_);
  calls.run(api.cuDevicePrimaryCtxRetain, &block->owner, block->device);
  if (calls.status != CUDA_SUCCESS) {
    put_off_([&api, base = block->base] { api.cuMemFree(base); });
    return gpu_.failure(calls.status, "prepare its block for direct copies");
  }
  block->described.status = api.cuIpcGetMemHandle(&block->described.for_others, block->base);
  auto& [mutex, by_id] = os::per_process<process_blocks>();
  const std::lock_guard lock(mutex);
  return own_ = by_id[block->described.id] = block;
}

result<std::shared_ptr<peer_block>> peer_blocks::import_block(const bytes& handle) {
  const driver& api = gpu_.api();
  block_handle described;
  if (!own_ || handle.size() != sizeof described) {
    return fail(errc::protocol, "the handle of a GPU's block is malformed");
  }
  std::memcpy(static_cast<void*>(&described), handle.data(), sizeof described);
  auto readers = os::open_shared_file(file_kind, file_bytes, described.readers);
  if (!readers) {
    return fail(readers.error());
  }
  if (!os::set_mark(*readers, open_mark)) {
    return fail(errc::device_lost, "the other GPU has been closed");
  }
  CUdeviceptr base = 0;
  const auto local = find_in_process(described.id);
  if (local) {
    base = local->base;
    const CUresult status =
        local->owner == own_->owner ? CUDA_SUCCESS : api.cuCtxEnablePeerAccess(local->owner, 0);
    if (status != CUDA_SUCCESS && status != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
      return gpu_.failure(status, "enable peer access", errc::unsupported);
    }
  } else if (described.status != CUDA_SUCCESS) {
    return fail(errc::unsupported, "the other GPU gives no IPC handle: " +
                                       api.describe(static_cast<CUresult>(described.status)));
  } else if (const CUresult status = api.cuIpcOpenMemHandle(&base, described.for_others,
                                                            CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
             status != CUDA_SUCCESS) {
    return gpu_.failure(status, "open an IPC handle", errc::unsupported);
  }
  std::shared_ptr<peer_block> opened = std::make_shared<imported_block>(
      gpu_, put_off_, std::move(*readers), base, own_->described.size_bytes, !local);
  if (described.size_bytes != own_->described.size_bytes) {
    return fail(errc::protocol, "the blocks of two GPUs differ in size");
  }
  return prove(base, described.id).map([&] { return opened; });
}

/// Where an IOMMU or a PCIe switch stands in the way, the driver's calls succeed and the data is
/// lost.
result<void> peer_blocks::prove(CUdeviceptr peer, std::uint64_t id) {
  const driver& api = gpu_.api();
  const CUdeviceptr room = own_->base + pattern_bytes;
  const auto expected = pattern_of(id);
  std::vector<std::uint64_t> found(expected.size());
  call_sequence calls;
  calls.run(api.cuMemsetD8Async, room, 0, pattern_bytes, stream_);
  calls.run(api.cuMemcpyDtoDAsync, room, peer, pattern_bytes, stream_);
  calls.run(api.cuMemcpyDtoHAsync, found.data(), room, pattern_bytes, stream_);
  calls.run(api.cuStreamSynchronize, stream_);
  if (calls.status == CUDA_SUCCESS && found != expected) {
    return fail(errc::corrupt, "a test pattern from the other GPU arrived damaged");
  }
  return gpu_.check(calls.status, "copy a test pattern from the other GPU");
}

} // namespace gpubridge::gpu::cuda
