#pragma once

// Instances of array_kernels.cu. Their pointers are all to void, and their counts 64 bits wide.

#include <string>

#include <gpubridge/cluster.hpp>

namespace gpubridge::client {

/// The elements of a scan that have one sum.
inline constexpr std::uint64_t scan_span = 2048;

/// The counterpart of `moments` in array_kernels.cu.
struct moments {
  double count = 0;
  double origin = 0;
  double mean = 0;
  double squares = 0;
};

/// Fails for a struct that device code cannot know.
result<void> check_known(const detail::element& type);

/// One source's kernels, which hold no anchor.
class kernel_family {
public:
  kernel_family(const cluster& owner, std::string own_text);

  any_kernel operator[](const std::string& entry) const;
  source code() const;

private:
  std::shared_ptr<cluster_state> owner_;
  std::string text_;
};

/// "map_elements", `(out, count, in)`.
kernel_family map_kernels(const cluster& owner, const detail::element& in,
                          const detail::element& out, const std::string& function);
/// "fold_elements" and "fold_results", each `(data, count, identity, out)`.
kernel_family fold_kernels(const cluster& owner, const detail::element& in,
                           const detail::element& out, const std::string& combine,
                           const std::string& map);
/// "moments_of_elements" and "merge_moments", each `(data, count, out)`.
kernel_family variance_kernels(const cluster& owner, const detail::element& in,
                               const std::string& map);
/// "sum_elements" and "sum_sums" as `sum_spans`; "scan_elements" and "scan_sums" as `scan_spans`;
/// and for integers "find_overflow".
kernel_family scan_kernels(const cluster& owner, dtype in, dtype sums);
/// "count_bins".
kernel_family histogram_kernels(const cluster& owner, dtype in);
/// "count_digits", "pick_digit" and "collect".
kernel_family selection_kernels(const cluster& owner, dtype in);

// The launches for `count` elements. A block of a fold or of moments gives one result.
launch_shape map_shape(std::size_t in_bytes, std::size_t out_bytes, std::uint64_t count);
launch_shape fold_elements_shape(std::size_t element_bytes, std::uint64_t count);
/// Also for "merge_moments".
launch_shape fold_results_shape(std::size_t result_bytes, std::uint64_t count);
launch_shape moments_shape(std::uint64_t count);
launch_shape scan_shape(std::uint64_t count);
/// Few enough blocks that adding up their counts costs little.
launch_shape counting_shape(const queue& on, std::uint64_t count);

} // namespace gpubridge::client
