#pragma once

#include <memory>

#include "actors/compile/code_source.hpp"
#include "actors/transfer/lasting_step.hpp"
#include "messages/exchange.hpp"

namespace gpubridge::actors {

struct location {
  std::shared_ptr<gpu::memory> memory;
  std::uint64_t offset = 0;
};

/// The kernels that do on a GPU what a `combination` does on the host, with the same bits. Their
/// ranges are aligned for their elements, and `size_bytes` is that of the elements as they are
/// stored. Only a mean needs `begin` and `conclude`.
class device_combination {
public:
  /// Compiles and loads them, and fails unless they agree with the host on a small pattern. It is
  /// called within the device's grain, and goes on there.
  static void prepare(dtype type, messages::combiner op, gpu::device& device,
                      const code_source& get_code, const resumer& resume,
                      gpu::callback<std::shared_ptr<const device_combination>> done);

  device_combination(std::shared_ptr<const compiled_code> code,
                     std::shared_ptr<gpu::loaded_code> loaded, std::uint64_t element_bytes)
      : code_(std::move(code)), loaded_(std::move(loaded)), element_bytes_(element_bytes) {}

  gpu::operation begin(const location& elements, const location& partial,
                       std::uint64_t size_bytes) const;
  /// The result replaces `right`.
  gpu::operation combine(const location& left, const location& right,
                         std::uint64_t size_bytes) const;
  gpu::operation conclude(const location& partial, const location& elements,
                          std::uint64_t size_bytes, std::uint32_t members) const;

private:
  gpu::operation launch(std::string_view name, const location& from, const location& to,
                        std::uint64_t size_bytes, std::uint64_t members) const;

  const std::shared_ptr<const compiled_code> code_;
  const std::shared_ptr<gpu::loaded_code> loaded_;
  const std::uint64_t element_bytes_;
};

} // namespace gpubridge::actors
