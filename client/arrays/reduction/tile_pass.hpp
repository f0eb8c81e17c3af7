#pragma once

#include <string>
#include <vector>

#include <gpubridge/cluster.hpp>

#include "client/arrays/reduction/partial.hpp"

namespace gpubridge::client {

/// For an application's expression.
inline constexpr std::string_view expression_headers =
    "\n#include <cfloat>\n#include <climits>\n#include <cmath>\n#include <cstddef>\n#include "
    "<cstdint>\n";

/// Its name in device code.
std::string_view stored_type(dtype element);

/// tile_kernel.cu, and then `own_text`.
source library_source(const std::string& own_text);

/// The complete source of the kernel `tile_entry`.
source tile_source(dtype element, reduce_op op, const std::string& map);
inline constexpr const char* tile_entry = "reduce_tiles";

/// The device's part of a reduction.
class tile_pass {
public:
  tile_pass(const cluster& owner, dtype element, reduce_op op, const std::string& map);

  /// One `partial` for each tile of `data`, which starts at a tile's boundary.
  future<bytes> run(const queue& on, const any_buffer& data) const;
  /// The same as `subtree`s, of which there are few. `first_tile` is its place in its array.
  future<bytes> run_and_combine(const queue& on, const any_buffer& data,
                                std::uint64_t first_tile) const;

private:
  buffer<partial> launch(const queue& on, const any_buffer& data) const;

  std::size_t element_bytes_;
  reduce_op op_;
  any_kernel kernel_;
  any_kernel subtree_kernel_;
};

result<void> check_whole_elements(dtype element, std::uint64_t size_bytes);
/// Fails for a struct, and for a complex number.
result<void> check_ordered(dtype element);
result<void> check_reduction(dtype element, reduce_op op, const std::string& map);

} // namespace gpubridge::client
