#pragma once

#include <optional>
#include <vector>

#include <gpubridge/program.hpp>
#include <gpubridge/queue.hpp>

#include "cli/arrays/array_reader.hpp"
#include "cli/kernel_argument.hpp"
#include "cli/output_files.hpp"
#include "cli/reports.hpp"

namespace gpubridge::cli {

/// An argument, a variable's value or a part of either, on its way from the command line to the
/// device, and back.
struct operand {
  const kernel_argument* given = nullptr;
  dtype type = dtype::opaque;
  array_shape shape{};
  std::optional<array_reader> reader{};
  std::optional<std::size_t> output_file{};
  any_buffer memory = nullptr;
  std::vector<operand> members{};
  std::vector<pointer_member> pointers{};
};

/// All that `gpubridge run` hands to a kernel. Its functions are called in this order, and what it
/// is opened with outlives it.
class operands {
public:
  result<void> open(const std::vector<kernel_argument>& arguments,
                    const std::vector<variable_value>& variables, output_files& outputs);
  result<void> assign_variables(const program& owner, const compiled_code& code,
                                const queue& commands);
  /// The result borrows from this object.
  std::vector<argument> allocate(const queue& commands);
  result<void> upload_inputs(const queue& commands);
  result<std::vector<written_array>> save_outputs(const queue& commands, output_files& outputs);

private:
  /// The arguments, and then the variables.
  std::vector<operand> all_;
  std::span<const variable_value> variables_;
};

} // namespace gpubridge::cli
