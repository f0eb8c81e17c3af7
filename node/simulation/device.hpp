#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "gpu/device.hpp"
#include "node/simulation/process.hpp"

namespace gpubridge::testing {

/// A node's device, whose work the one real CPU device does. Each operation is an event that runs
/// whole, after a delay that the seed decides, so streams interleave in any order.
class device final : public gpu::device {
public:
  struct setting {
    gpu::device& real;
    std::uint64_t memory_bytes;
    std::chrono::milliseconds kernel_time;
  };

  /// What its streams and memory share with it.
  struct status {
    std::shared_ptr<process> owner;
    gpu::loss_handler on_loss;
    std::uint64_t used_bytes = 0;
    std::optional<error> loss{};

    void lose(const std::string& reason);
  };

  device(const setting& chosen, std::shared_ptr<status> shared);
  ~device() override;

  const device_info& info() const override { return info_; }
  gpu::memory_usage usage() const override;
  void allocate_for(gpu::memory_owner owner, std::uint64_t size_bytes,
                    gpu::callback<std::shared_ptr<gpu::memory>> done) override;
  std::uint64_t footprint_bytes(gpu::memory_owner owner, std::uint64_t size_bytes) const override;
  void forget(std::uint64_t client) override { setting_.real.forget(client); }
  void load(std::shared_ptr<const compiled_code> code,
            gpu::callback<std::shared_ptr<gpu::loaded_code>> done) override;
  void load_deferred(const std::shared_ptr<gpu::loaded_code>& program,
                     const std::shared_ptr<const compiled_code>& kernel,
                     const gpu::callback<std::shared_ptr<gpu::loaded_code>>& done) override;
  std::unique_ptr<gpu::stream> open_stream() override;

private:
  /// Gives `done` what `ask(callback)` gets from the real device, a little later.
  template <class T, class Ask>
  void answer_later(gpu::callback<T> done, Ask ask);

  const setting setting_;
  const std::shared_ptr<status> status_;
  device_info info_;
};

} // namespace gpubridge::testing
