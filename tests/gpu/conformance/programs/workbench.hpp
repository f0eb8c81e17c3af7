#pragma once

#include "tests/gpu/conformance/back_end.hpp"
#include "tests/gpu/conformance/values.hpp"

namespace gpubridge::test {

/// The back end under test, with one CUDA source loaded.
///
/// GPUBRIDGE_TEST_PTX has the source go through another compiler's PTX first, as with
/// "nvcc:120" or "nvrtc:90". Without that compiler or architecture, the program exits with 77.
class workbench : public rig {
public:
  explicit workbench(std::string_view cuda_source);
  /// The CPU device gets NVRTC's PTX for that GPU, as in 80 for sm_80. With 0, and on a GPU, the
  /// source is compiled as usual.
  workbench(std::string_view cuda_source, int architecture);

  /// Runs a kernel to its end.
  template <class... Arguments>
  void launch(std::string_view kernel, extent grid, extent block, const Arguments&... arguments) {
    launch_sharing(0, kernel, grid, block, arguments...);
  }

  /// The same, with dynamic shared memory.
  template <class... Arguments>
  void launch_sharing(std::uint32_t shared_bytes, std::string_view kernel, extent grid,
                      extent block, const Arguments&... arguments) {
    auto made = program_.launch(kernel, grid, block, arguments...);
    made.dynamic_shared_bytes = shared_bytes;
    must(run({std::move(made)}));
  }

  /// Runs one block of a kernel whose first argument takes a word for each thread.
  template <class... Arguments>
  words run_block(std::string_view kernel, extent block, const Arguments&... arguments) {
    const auto out = zeros(block.x * block.y * block.z);
    launch(kernel, {}, block, out, arguments...);
    return download(out);
  }

  /// Elements of 32 bits.
  memory_ptr zeros(std::size_t count) { return allocate(count * 4); }

  template <class T>
  memory_ptr put(std::vector<T> values) {
    return upload_values(*this, std::move(values));
  }

  const program_on_device& program() const { return program_; }

private:
  program_on_device program_;
};

/// True on a GPU that is older, where it also records why the current case does not apply.
bool excluded_before(int architecture);

/// Blocks of `size` threads that cover `count` elements.
constexpr std::uint32_t blocks_for(std::uint32_t count, std::uint32_t size) {
  return (count + size - 1) / size;
}

} // namespace gpubridge::test
