#pragma once

// Instances of array_kernels.cu. Their pointers are all to void, and their counts 64 bits wide.

#include <string>

#include <gpubridge/cluster.hpp>

namespace gpubridge::client {

inline constexpr std::uint32_t fold_threads = 128;
inline constexpr std::uint64_t run_length = 32;

/// Fails for a struct that device code cannot know.
result<void> check_known(const detail::element& type);

/// One source's kernels, which hold no anchor.
class kernel_family {
public:
  kernel_family(const cluster& owner, std::string own_text);

  any_kernel operator[](const std::string& entry) const;

private:
  std::shared_ptr<cluster_state> owner_;
  std::string text_;
};

/// `(out, count, in)`
any_kernel map_kernel(const cluster& owner, const detail::element& in, const detail::element& out,
                      const std::string& function);
/// "fold_elements" and "fold_results", each `(data, count, identity, out)`.
kernel_family fold_kernels(const cluster& owner, const detail::element& in,
                           const detail::element& out, const std::string& combine,
                           const std::string& map);
/// "sum_elements" and "sum_sums" as `sum_runs`; "scan_elements" and "scan_sums" as `scan_runs`;
/// and for integers "find_overflow".
kernel_family scan_kernels(const cluster& owner, dtype in, dtype sums);
any_kernel histogram_kernel(const cluster& owner, dtype in);
/// "count_digits", "pick_digit" and "collect".
kernel_family selection_kernels(const cluster& owner, dtype in);

/// Few enough blocks that adding up their counts costs little.
launch_shape counting_shape(const queue& on, std::uint64_t count);

} // namespace gpubridge::client
