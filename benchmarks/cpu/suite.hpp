#pragma once

#include <string_view>
#include <vector>

#include <gpubridge/node.hpp>

#include "benchmarks/harness.hpp"

namespace gpubridge::bench {

/// The text of kernels.cu, kernels.cl and streams.cu.
std::string_view cuda_kernels();
std::string_view opencl_kernels();
std::string_view streaming_kernels();

/// One launch of a kernel that takes its output, then its inputs, then its scalars.
struct workload {
  const char* kernel;
  const char* description;
  extent grid;
  extent block;
  /// `f32` or `i32`. The output starts as zeros.
  dtype output_type;
  std::size_t output_count;
  std::vector<shared_bytes> inputs;
  std::vector<std::pair<dtype, bytes>> scalars;
};

/// Each makes its data when it is called.
std::vector<workload (*)()> workloads();

/// Runs the kernel that `wanted` names, or all of them for "pocl".
void compare_with_pocl(const cluster& client, std::string_view wanted);
void compare_with_native_loops(const cluster& client);

round translating(compiled_code code);
/// A few declarations count too.
double count_instructions(const compiled_code& code);

/// A part of `latency` that can be run by its name.
struct row {
  std::string_view name;
  std::function<void(const cluster&)> measure;
};

void measure_translation(const cluster& client);
void measure_first_use(const cluster& client);
void measure_cancelling(const cluster& client);
/// One for each shape of a long kernel.
std::vector<row> growth_rows();

} // namespace gpubridge::bench
