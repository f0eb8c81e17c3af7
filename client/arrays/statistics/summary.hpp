#pragma once

#include "client/arrays/joint_job.hpp"
#include "client/arrays/statistics/wanted.hpp"

namespace gpubridge::client {

/// An array as slabs, each with `length` places along an axis, and `inner` values at each.
struct axis_split {
  /// Fails for an axis that the shape has not. One below 0 counts from the end.
  static result<axis_split> of(std::vector<std::uint64_t> axes, int axis);

  std::uint64_t length = 0;
  std::uint64_t inner = 1;
  /// Otherwise each row of the array has whole slabs.
  bool is_first = true;
  /// Those of the result.
  std::vector<std::uint64_t> other_axes{};
};

/// How the states of a result start and end, as `from_nothing` in kernels/summaries.cu.
struct summary_rule {
  std::string instance = "from_nothing<state>{}";
  /// Those that the instance is made of, with a comma after each.
  std::string parameters{};
  /// Of the file that defines it.
  std::string_view text{};
  /// Where that is not what the statistics need.
  std::optional<std::uint64_t> state_bytes{};
};

/// The steps of a reduction of all values or along an axis. kernels/summaries.cu has the order.
class summary {
public:
  /// Appends the arguments for the rule's parameters, for a launch on that queue.
  using rule_arguments = std::function<void(const queue&, std::vector<argument>&)>;

  /// Quantiles need a rule of their own. Without an axis, the results are single numbers.
  summary(const cluster& owner, formula_code values, std::span<const statistic> wanted,
          const std::optional<axis_split>& along, const summary_rule& rule = {});

  void set_rule_arguments(rule_arguments add) { add_rule_arguments_ = std::move(add); }
  const wanted_code& wanted() const { return wanted_; }

  /// Values that are cut into pieces of a power of two times this many give the same results.
  std::uint64_t leaf_elements() const { return plan_.leaf_elements; }
  /// Of a row of states.
  std::uint64_t row_bytes() const { return plan_.state_width * state_bytes_; }

  /// For the results of so many slabs.
  result_sink sink_for(const queue& on, std::uint64_t slabs, bool is_read_whole) const;

  /// Reduces one slab, whose first element has the index `first`. The sink is on the first part's
  /// queue. Without one, it gives a row of states there.
  any_buffer reduce(const spread& elements, const result_sink* to, std::uint64_t first = 0) const;
  /// The same for several slabs of `count` elements each, on one device.
  void reduce_slabs(stretch elements, std::uint64_t slabs, const result_sink& to) const;
  /// As `reduce`, for rows of states that follow each other.
  any_buffer merge(const queue& on, const any_buffer& states, const result_sink* to) const;

  const kernel_family& kernels() const { return kernels_; }

private:
  struct plan {
    /// A function of `summarising`.
    std::string leaves;
    std::uint64_t threads_a_leaf = 1;
    std::uint64_t inner = 1;
    /// The values in a row of a leaf, and the states that it gives.
    std::uint64_t width = 1;
    std::uint64_t state_width = 1;
    std::uint64_t leaf_elements = 0;
  };

  /// Launches on some units, and gets the last arguments.
  using launcher = std::function<void(const stretch&, std::span<const argument> sink)>;

  static plan plan_for(const formula_code& values, std::uint64_t state_bytes,
                       const std::optional<axis_split>& along);

  /// Turns each `group` of units into a row of `width` states for each slab. Where that leaves one
  /// row and there is a sink, the results go there instead.
  std::optional<spread> step(const spread& units, std::uint64_t group, std::uint64_t width,
                             std::uint64_t slabs, const result_sink* to,
                             const launcher& launch) const;
  std::optional<spread> take_leaves(const spread& elements, std::uint64_t slabs,
                                    const result_sink* to, std::uint64_t first) const;
  std::optional<spread> merge_rows(std::optional<spread> states, std::uint64_t width,
                                   std::uint64_t slabs, const result_sink* to) const;
  any_buffer conclude(std::optional<spread> states, std::uint64_t slabs,
                      const result_sink* to) const;
  bool has_last_row() const { return plan_.state_width == plan_.inner; }

  formula_code values_;
  wanted_code wanted_;
  std::uint64_t state_bytes_;
  plan plan_;
  kernel_family kernels_;
  rule_arguments add_rule_arguments_ = [](const queue&, std::vector<argument>&) {};
};

} // namespace gpubridge::client
