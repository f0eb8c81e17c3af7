#include "gpu/cuda/cuda_device.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <future>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "gpu/cuda/engine.hpp"
#include "gpu/cuda/memory_pool.hpp"
#include "gpu/cuda/module.hpp"
#include "gpu/cuda/peer_blocks.hpp"
#include "gpu/memory/margins.hpp"

namespace gpubridge::gpu::cuda {
namespace {

/// The driver does not say which kernel faulted, so each one in flight is a suspect.
void name_suspects(error& cause, const std::vector<shared_batch>& running) {
  std::set<std::string_view> suspects;
  bool may_overflow = false;
  const auto note = [&](const operation& step) {
    if (const auto* launch = std::get_if<launch_operation>(&step)) {
      const kernel_info& kernel = kernel_of(*launch);
      suspects.insert(kernel.name);
      may_overflow |= kernel.metadata.extended.stack_bytes == unbounded_stack;
    }
  };
  for (const shared_batch& batch : running) {
    for (const operation& work : *batch) {
      for_each_step(work, note);
    }
  }
  if (!suspects.empty()) {
    cause.code = errc::kernel_fault;
    cause.message += fmt::format("; this queue was running {}", fmt::join(suspects, ", "));
  }
  if (may_overflow) {
    cause.message += "; a stack that is unbounded may need a larger gpu_stack_bytes";
  }
}

/// A kernel that faults costs the process its GPU, so the driver is asked whose memory it is.
result<void> check_borrowable(context& gpu, CUdeviceptr address, std::uint64_t size_bytes) {
  unsigned type = 0;
  int ordinal = -1;
  CUdeviceptr start = 0;
  std::size_t length = 0;
  std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, asked.size()> answers{&type, &ordinal, &start, &length};
  const auto status =
      gpu.api().cuPointerGetAttributes(asked.size(), asked.data(), answers.data(), address);
  if (status != CUDA_SUCCESS) {
    return gpu.failure(status, "look up the memory to borrow", errc::invalid_argument);
  }
  CUdevice holder = 0;
  if (type != CU_MEMORYTYPE_DEVICE || gpu.api().cuDeviceGet(&holder, ordinal) != CUDA_SUCCESS ||
      holder != gpu.handle()) {
    return fail(errc::invalid_argument, "the memory to borrow is not on " + gpu.info().name);
  }
  if (const auto room = start + length - address; size_bytes > room) {
    return fail(errc::out_of_range, fmt::format("the memory to borrow ends {} bytes beyond its "
                                                "allocation",
                                                size_bytes - room));
  }
  return {};
}

/// All that a device's threads use. It outlives the device if one of them is stuck in the driver.
///
/// It is opened and destroyed on threads of its own, because both make its context current, and
/// the application's threads may have theirs.
class machinery : public resource {
public:
  explicit machinery(const driver& api)
      : gpu_(api, [this](const loss& lost) { report(lost); }), pool_(gpu_, memory_thread_),
        staging_(gpu_, std::bind_front(&engine::put_off, &engine_)), engine_(gpu_, staging_),
        peers_(gpu_, std::bind_front(&engine::put_off, &engine_)) {}

  ~machinery() override {
    peers_.stop();
    staging_.pins().stop();
    // The engine may hand memory back.
    engine_.stop();
    memory_thread_.stop();
    borrowing_thread_.stop();
    is_dismantled_ = true;
    gpu_.adopt_thread();
  }

  result<void> open(std::string name, unsigned ordinal, const device_options& options,
                    loss_handler on_loss) {
    return gpu_.open(std::move(name), ordinal)
        .and_then([&] {
          return gpu_.set_limit(CU_LIMIT_STACK_SIZE, "gpu_stack_bytes", options.stack_bytes);
        })
        .and_then([&] {
          return gpu_.set_limit(CU_LIMIT_MALLOC_HEAP_SIZE, "gpu_heap_bytes", options.heap_bytes);
        })
        .and_then([&] {
          return gpu_.set_limit(CU_LIMIT_PRINTF_FIFO_SIZE, "gpu_printf_bytes",
                                options.printf_bytes);
        })
        .and_then([&] { return pool_.open(); })
        .and_then([&] { return staging_.open(); })
        .map([&] {
          on_loss_ = std::move(on_loss);
          in_service_ = true;
          memory_thread_.post([this] { gpu_.adopt_thread(); });
          borrowing_thread_.post([this] { gpu_.adopt_thread(); });
          engine_.start();
        });
  }

  /// Answers all that is pending.
  void close() {
    in_service_ = false;
    const error cause{errc::cancelled, gpu_.info().name + " was closed", {}, outcome::unknown};
    memory_thread_.refuse(cause);
    borrowing_thread_.refuse(cause);
    peers_.refuse(cause);
    engine_.refuse_loads(cause);
    engine_.close(cause);
  }

  void borrow(CUdeviceptr address, std::uint64_t size_bytes, const std::shared_ptr<void>& owner,
              const callback<std::shared_ptr<memory>>& done) {
    borrowing_thread_.request<std::shared_ptr<memory>>(
        [=, this] {
          return check_borrowable(gpu_, address, size_bytes)
              .and_then([&] {
                return gpu_.check(gpu_.api().cuStreamSynchronize(CU_STREAM_LEGACY),
                                  "wait for the default stream");
              })
              .map([&]() -> std::shared_ptr<memory> {
                return std::make_shared<memory_view>(address, size_bytes, owner);
              });
        },
        done);
  }

  context& gpu() { return gpu_; }
  memory_pool& pool() { return pool_; }
  peer_blocks& peers() { return peers_; }
  engine& streams() { return engine_; }

private:
  /// The handler comes last, as it may end the process and the failures should get out first.
  void report(const loss& lost) {
    if (is_dismantled_) { // One part's last driver call has found the loss, and others have gone.
      return;
    }
    memory_thread_.refuse(lost.cause);
    borrowing_thread_.refuse(lost.cause);
    peers_.refuse(lost.cause);
    staging_.reads().await_after_loss();
    engine_.refuse_loads(lost.cause);
    engine_.abandon(lost.cause, lost.by_kernel_fault ? name_suspects : nullptr);
    if (in_service_ && on_loss_) {
      on_loss_(lost.cause);
    }
  }

  loss_handler on_loss_;
  std::atomic<bool> in_service_ = false;
  std::atomic<bool> is_dismantled_ = false;
  context gpu_;
  job_thread memory_thread_{"gb-cuda-memory"};
  /// It waits for the application's kernels, which must not hold up allocations.
  job_thread borrowing_thread_{"gb-cuda-borrow"};
  memory_pool pool_;
  staging_area staging_;
  engine engine_;
  peer_blocks peers_;
};

class cuda_device final : public device {
public:
  explicit cuda_device(std::unique_ptr<machinery> parts) : parts_(std::move(parts)) {}

  ~cuda_device() override {
    parts_->close();
    const context& gpu = parts_->gpu();
    tear_down(std::move(parts_), gpu);
  }

  const device_info& info() const override { return parts_->gpu().info(); }

  memory_usage usage() const override { return parts_->pool().usage(); }

  void allocate_for(memory_owner owner, std::uint64_t size_bytes,
                    callback<std::shared_ptr<memory>> done) override {
    parts_->pool().allocate(owner, size_bytes, std::move(done));
  }

  void borrow(void* pointer, std::uint64_t size_bytes, const std::shared_ptr<void>& owner,
              const callback<std::shared_ptr<memory>>& done) override {
    parts_->borrow(std::bit_cast<CUdeviceptr>(pointer), size_bytes, owner, done);
  }

  std::uint64_t footprint_bytes(memory_owner owner, std::uint64_t size_bytes) const override {
    return margins_for(size_bytes, owner.is_guarded).around(size_bytes);
  }

  void forget(std::uint64_t client) override { parts_->pool().forget(client); }

  void load(std::shared_ptr<const compiled_code> code,
            callback<std::shared_ptr<loaded_code>> done) override {
    parts_->streams().load(std::move(code), std::move(done));
  }

  std::unique_ptr<stream> open_stream() override { return parts_->streams().open_stream(); }

  peer_access* peers() override { return &parts_->peers(); }
  path_log* paths() override { return &parts_->gpu().paths(); }

  void limit_cancels(std::chrono::milliseconds limit, const overdue_handler& on_overdue) override {
    parts_->streams().limit_cancels(limit, on_overdue);
  }

  void give_up(const std::string& reason) override { parts_->gpu().lose(reason); }

private:
  std::unique_ptr<machinery> parts_;
};

result<std::unique_ptr<device>> assemble(const driver& api, std::string name, unsigned ordinal,
                                         const device_options& options, loss_handler on_loss) {
  auto parts = std::make_unique<machinery>(api);
  if (const auto opened = parts->open(std::move(name), ordinal, options, std::move(on_loss));
      !opened) {
    return fail(errc::no_device, opened.error().message);
  }
  return std::make_unique<cuda_device>(std::move(parts));
}

/// The driver's present ordinal for the device `name`, which is `uuid` or else has `ordinal`.
result<unsigned> locate(const std::string& name, unsigned ordinal, const std::string& uuid) {
  return list_uuids().and_then([&](const std::vector<std::string>& all) -> result<unsigned> {
    const std::size_t found = uuid.empty() ? ordinal : std::ranges::find(all, uuid) - all.begin();
    if (found >= all.size()) {
      return fail(errc::no_device, fmt::format("there is no {}: this machine shows {} GPU{}{}",
                                               name, all.size(), all.size() == 1 ? "" : "s",
                                               uuid.empty() ? "" : ", but not its card " + uuid));
    }
    return static_cast<unsigned>(found);
  });
}

} // namespace

result<unsigned> count_devices() {
  return load_driver().and_then([](const driver* api) -> result<unsigned> {
    int count = 0;
    if (const CUresult status = api != nullptr ? api->cuDeviceGetCount(&count) : CUDA_SUCCESS;
        status != CUDA_SUCCESS) {
      return fail(errc::no_device, "the CUDA driver cannot count GPUs: " + api->describe(status));
    }
    return static_cast<unsigned>(count);
  });
}

result<std::vector<std::string>> list_uuids() {
  return count_devices().map([](unsigned count) {
    std::vector<std::string> uuids(count);
    for (unsigned ordinal = 0; ordinal < count; ++ordinal) {
      uuids[ordinal] = read_uuid(**load_driver(), ordinal);
    }
    return uuids;
  });
}

result<std::unique_ptr<device>> open_device(unsigned ordinal, loss_handler on_loss,
                                            const device_options& options) {
  const std::string name = fmt::format("cuda:{}", ordinal);
  return locate(name, ordinal, options.uuid).and_then([&](unsigned present) {
    const auto open = [&] {
      return assemble(**load_driver(), name, present, options, std::move(on_loss));
    };
    return std::async(std::launch::async, open).get();
  });
}

} // namespace gpubridge::gpu::cuda
