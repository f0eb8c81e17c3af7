#pragma once

#include <atomic>
#include <bit>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "gpu/cuda/driver.hpp"
#include "gpu/scheduling/driver_context.hpp"
#include "gpu/scheduling/path_log.hpp"

namespace gpubridge::gpu::cuda {

/// A block that still holds what was there before. `pipeline_clearing.cpp` sees to that.
struct uncleared_block {
  /// With its margins.
  CUdeviceptr address = 0;
  std::uint64_t padded_bytes = 0;
  /// All that it holds was put there by its own client, or is zero.
  bool holds_own_data = false;
  /// As `memory::expect_overwrite`.
  bool expects_overwrite = false;
  /// The pipeline that is clearing it.
  const void* clearer = nullptr;
};

/// The driver's addresses are the pointers that the runtime API and its libraries take.
class device_memory : public memory {
public:
  void* native_pointer(std::uint64_t offset) const final {
    return std::bit_cast<void*>(address() + offset);
  }

  void note_shared() final { is_shared_ = true; }
  bool is_shared() const { return is_shared_; }

  /// Empty once any stream may use it. From its first use on, only the engine's thread touches
  /// this.
  std::optional<uncleared_block> uncleared;

private:
  std::atomic<bool> is_shared_ = false;
};

/// Device memory that is another's to free. It keeps `owner`.
class memory_view final : public device_memory {
public:
  memory_view(CUdeviceptr address, std::uint64_t size_bytes, std::shared_ptr<void> owner = {})
      : address_(address), size_bytes_(size_bytes), owner_(std::move(owner)) {}

  std::uint64_t size_bytes() const override { return size_bytes_; }
  std::uint64_t address() const override { return address_; }

private:
  CUdeviceptr address_;
  std::uint64_t size_bytes_;
  std::shared_ptr<void> owner_;
};

/// For host memory that a GPU may still use.
void keep_for_good(std::shared_ptr<void> owner);

/// As nvidia-smi prints it, or empty if the driver does not tell.
std::string read_uuid(const driver& api, unsigned ordinal);

/// A GPU's primary context. A lost one is left as it is: freeing anything in it would fail, or wait
/// for a kernel that never ends.
class context : public driver_context {
public:
  context(const driver& api, std::function<void(const loss&)> on_loss)
      : driver_context(std::move(on_loss)), api_(api) {}
  ~context() override;

  /// Also adopts this thread.
  result<void> open(std::string name, unsigned ordinal);

  /// With 0, it leaves what the driver or the application has set. `setting` names it for users.
  result<void> set_limit(CUlimit limit, std::string_view setting, std::uint64_t size_bytes);

  /// Every thread of the back end calls this before it calls the driver.
  void adopt_thread();

  /// The part of that which application code gets.
  void make_current();

  const driver& api() const { return api_; }
  CUdevice handle() const { return device_; }
  CUcontext primary() const { return context_; }
  path_log& paths() { return paths_; }
  /// Fractional virtual GPUs have none.
  bool has_memory_pools() const { return has_memory_pools_; }
  bool has_clusters() const { return has_clusters_; }
  /// Of all streams, as the engine counts them.
  std::atomic<std::size_t>& launches_in_flight() { return launches_in_flight_; }

  /// The error for a driver call that failed while trying to `action`; `code` serves where the
  /// status implies none. A status that poisons the context also loses the device.
  tl::unexpected<error> failure(CUresult status, std::string_view action,
                                errc code = errc::internal);

  /// Success, or `failure(status, action)`.
  result<void> check(CUresult status, std::string_view action);

  /// Sees that `spares` has an event.
  result<void> stock_event(std::vector<CUevent>& spares, CUevent_flags flags);

  using driver_context::lose;
  error lose(CUresult status);

private:
  result<void> read_properties();
  CUresult enter();

  const driver& api_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  path_log paths_;
  bool has_memory_pools_ = false;
  bool has_clusters_ = false;
  std::atomic<std::size_t> launches_in_flight_ = 0;
};

} // namespace gpubridge::gpu::cuda
