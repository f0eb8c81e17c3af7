#pragma once

// Instances of the templates in kernels/. Their pointers are all to void, and their counts 64 bits
// wide.

#include <string>
#include <vector>

#include <gpubridge/cluster.hpp>

namespace gpubridge::client {

/// The elements of a scan that have one sum.
inline constexpr std::uint64_t scan_span = 2048;

/// The counterpart of `moments` in kernels/folding.cu.
struct moments {
  double count = 0;
  double origin = 0;
  double mean = 0;
  double squares = 0;
};

/// Fails for a struct that device code cannot know.
result<void> check_known(const detail::element& type);

/// Its name in device code.
std::string_view stored_name(const detail::element& type);

/// A kernel with C linkage, in whose body the templates are known.
std::string entry_text(std::string_view signature, std::string_view body);

// The files of kernels/.
std::string_view access_text();
std::string_view counting_text();
std::string_view filtering_text();
std::string_view folding_text();
std::string_view grouping_text();
std::string_view ranking_text();
std::string_view bisecting_text();
std::string_view scanning_text();
std::string_view sorting_text();
std::string_view states_text();
std::string_view summaries_text();

/// One source's kernels, which hold no anchor.
class kernel_family {
public:
  /// The source has access.cu, then the `templates`, and then `own_text`.
  kernel_family(const cluster& owner, std::vector<std::string_view> templates,
                std::string own_text);

  any_kernel operator[](const std::string& entry) const;
  source code() const;

private:
  std::shared_ptr<cluster_state> owner_;
  std::vector<std::string_view> templates_;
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
/// "sum_totals"; and for integers "find_overflow". A `start` is given by its address.
kernel_family scan_kernels(const cluster& owner, dtype in, dtype sums);
/// "count_bins".
kernel_family histogram_kernels(const cluster& owner, dtype in);
/// "count_digits", "pick_digit" and "collect".
kernel_family selection_kernels(const cluster& owner, dtype in);

/// At least one block.
launch_shape blocks_for(std::uint64_t count, std::uint32_t threads, std::uint64_t per_thread);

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
