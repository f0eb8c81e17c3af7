#include "gpu/opencl/opencl_device.hpp"

#include <atomic>
#include <chrono>
#include <utility>

#include "gpu/opencl/allocator.hpp"
#include "gpu/opencl/dispatcher.hpp"
#include "gpu/opencl/loaded_program.hpp"

namespace gpubridge::gpu::opencl {
namespace {

/// All that a device's threads use. It outlives the device if one of them is stuck in the driver.
class machinery : public resource {
public:
  machinery() : driver_([this](const loss& lost) { report(lost.cause); }) {}

  ~machinery() override {
    // Each may hand memory or code to those after it.
    streams_.stop();
    program_thread_.stop();
    memory_thread_.stop();
  }

  result<void> open(unsigned ordinal, loss_handler on_loss) {
    on_loss_ = std::move(on_loss);
    return driver_.open(ordinal).and_then([&] { return buffers_.open(); });
  }

  /// Answers all that is pending.
  void close() {
    closed_ = true;
    const error cause{errc::cancelled, driver_.info().name + " was closed", {}, outcome::unknown};
    memory_thread_.refuse(cause);
    program_thread_.refuse(cause);
    streams_.close(cause);
  }

  context& driver() { return driver_; }
  allocator& buffers() { return buffers_; }
  dispatcher& streams() { return streams_; }

  void load(std::shared_ptr<const compiled_code> code,
            callback<std::shared_ptr<loaded_code>> done) {
    program_thread_.request<std::shared_ptr<loaded_code>>(
        [this, code = std::move(code)] {
          auto loaded = std::make_shared<loaded_program>(driver_, program_thread_, code);
          return loaded->load().map(
              [&] { return std::shared_ptr<loaded_code>(std::move(loaded)); });
        },
        std::move(done));
  }

private:
  /// The handler comes last, as it may end the process and the failures should get out first.
  void report(const error& cause) {
    memory_thread_.refuse(cause);
    program_thread_.refuse(cause);
    streams_.abandon(cause);
    if (!closed_ && on_loss_) {
      on_loss_(cause);
    }
  }

  loss_handler on_loss_;
  std::atomic<bool> closed_ = false;
  context driver_;
  job_thread memory_thread_{"gb-opencl-mem"};
  job_thread program_thread_{"gb-opencl-load"};
  allocator buffers_{driver_, memory_thread_};
  dispatcher streams_{driver_};
};

class opencl_device final : public device {
public:
  explicit opencl_device(std::unique_ptr<machinery> parts) : parts_(std::move(parts)) {}

  ~opencl_device() override {
    parts_->close();
    const context& driver = parts_->driver();
    tear_down(std::move(parts_), driver,
              driver.lost() ? std::chrono::seconds(0) : teardown_patience);
  }

  const device_info& info() const override { return parts_->driver().info(); }

  memory_usage usage() const override { return {.free_bytes = parts_->buffers().free_bytes()}; }

  void allocate_for(memory_owner owner, std::uint64_t size_bytes,
                    callback<std::shared_ptr<memory>> done) override {
    parts_->buffers().allocate(size_bytes, owner.is_guarded, std::move(done));
  }

  std::uint64_t footprint_bytes(memory_owner owner, std::uint64_t size_bytes) const override {
    return allocator::footprint_bytes(size_bytes, owner.is_guarded);
  }

  void forget(std::uint64_t /*client*/) override { parts_->buffers().trim(); }

  void load(std::shared_ptr<const compiled_code> code,
            callback<std::shared_ptr<loaded_code>> done) override {
    parts_->load(std::move(code), std::move(done));
  }

  std::unique_ptr<stream> open_stream() override { return parts_->streams().open_stream(); }

  void limit_cancels(std::chrono::milliseconds limit, const overdue_handler& on_overdue) override {
    parts_->streams().cancels().set_limit(limit, on_overdue);
  }

  void give_up(const std::string& reason) override { parts_->driver().lose(reason); }

private:
  std::unique_ptr<machinery> parts_;
};

} // namespace

unsigned count_devices() {
  return static_cast<unsigned>(all_devices().size());
}

result<std::unique_ptr<device>> open_device(unsigned ordinal, loss_handler on_loss) {
  auto parts = std::make_unique<machinery>();
  if (const auto opened = parts->open(ordinal, std::move(on_loss)); !opened) {
    return fail(errc::no_device, opened.error().message);
  }
  return std::make_unique<opencl_device>(std::move(parts));
}

} // namespace gpubridge::gpu::opencl
