#include "client/arrays/reduction/tile_pass.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "client/programs/type_headers.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::client {

std::string_view subtree_kernel_text();
std::string_view tile_kernel_text();

namespace {

constexpr std::uint32_t block_threads = 256;
/// Fewer are not worth a launch.
constexpr std::uint64_t min_combined_tiles = 32;

/// As in `operation` of tile_kernel.cu.
constexpr std::array operation_names{"sum", "sum_as_double", "least", "greatest"};

int operation_of(reduce_op op) {
  switch (op) {
  case reduce_op::sum: return 0;
  case reduce_op::mean: return 1;
  case reduce_op::min:
  case reduce_op::argmin: return 2;
  default: return 3;
  }
}

std::string_view operation_for(reduce_op op) {
  return operation_names.at(operation_of(op));
}

/// The expression stands alone on the first line of a file called "map", as errors show it.
std::string map_function(const std::string& map) {
  return fmt::format(R"({}
namespace gpubridge_expression {{
__device__ auto gpubridge_map(const decltype(gpubridge::as_x(gpubridge::value_of(gpubridge_stored{{}}))) x) {{
#line 1 "map"
  return gpubridge::map_must_give_a_number((
#line 1 "map"
{}
)); }} }}
)",
                     expression_headers, map);
}

} // namespace

std::string_view stored_type(dtype element) {
  switch (element) {
  case dtype::boolean: return "gpubridge::stored_bool";
  case dtype::i8: return "signed char";
  case dtype::i16: return "short";
  case dtype::i32: return "int";
  case dtype::i64: return "long long";
  case dtype::u16: return "unsigned short";
  case dtype::u32: return "unsigned";
  case dtype::u64: return "unsigned long long";
  case dtype::f16: return "gpubridge::stored_half";
  case dtype::bf16: return "gpubridge::stored_bfloat16";
  case dtype::c64: return "std::complex<float>";
  case dtype::c128: return "std::complex<double>";
  case dtype::f32: return "float";
  case dtype::f64: return "double";
  default: return "unsigned char";
  }
}

source library_source(const std::string& own_text) {
  // Each product is rounded, as NumPy's is, whichever device's assembler would have fused it.
  // Warnings would be about the templates that this instance leaves out.
  return {.text = type_headers_for(own_text).append(tile_kernel_text()) + own_text,
          .name = "reduce.cu",
          .options = {.flags = {"--fmad=false", "-w"}}};
}

source tile_source(dtype element, reduce_op op, const std::string& map) {
  auto text = fmt::format(R"(
using gpubridge_stored = {0};{1}
extern "C" __global__ void __launch_bounds__(gpubridge::block_threads)
{2}(const void* __restrict__ data, unsigned long long count, gpubridge::partial* __restrict__ out) {{
  gpubridge::reduce_tile<gpubridge::operation::{3}>(static_cast<const gpubridge_stored*>(data), count, out,
      [](auto value) {{ return {4}; }});
}}
)",
                          stored_type(element), map.empty() ? "" : map_function(map), tile_entry,
                          operation_for(op),
                          map.empty() ? "value" : "gpubridge_expression::gpubridge_map(value)");
  return library_source(text);
}

tile_pass::tile_pass(const cluster& owner, dtype element, reduce_op op, const std::string& map)
    : element_bytes_(size_of(element)), op_(op),
      kernel_({handle_access::state(owner)->library_kernel(
                   fmt::format("{} {} {}", to_string(element), operation_for(op), map), tile_entry,
                   [&] { return tile_source(element, op, map); }),
               nullptr}),
      subtree_kernel_({handle_access::state(owner)->library_kernel(
                           "subtrees", "combine_tiles",
                           [] { return library_source(std::string(subtree_kernel_text())); }),
                       nullptr}) {}

buffer<partial> tile_pass::launch(const queue& on, const any_buffer& data) const {
  const auto tiles = std::max<std::uint64_t>((data.size_bytes() + tile_bytes - 1) / tile_bytes, 1);
  const std::uint64_t count = data.size_bytes() / element_bytes_;
  auto partials = allocate_for_overwrite<partial>(on, tiles);
  on.launch_with(kernel_, {.grid = {static_cast<std::uint32_t>(tiles)}, .block = {block_threads}},
                 std::array<argument, 3>{data, count, partials});
  return partials;
}

future<bytes> tile_pass::run(const queue& on, const any_buffer& data) const {
  return on.download(buffer<std::byte>(launch(on, data)));
}

future<bytes> tile_pass::run_and_combine(const queue& on, const any_buffer& data,
                                         std::uint64_t first_tile) const {
  auto partials = launch(on, data);
  const std::uint64_t end = first_tile + partials.size();
  const bool is_combined = partials.size() >= min_combined_tiles;
  std::vector<subtree> found;
  for (auto at = first_tile; at < end; at += found.back().tiles) {
    found.push_back({{}, is_combined ? subtree_at(at, end) : 1});
  }
  if (is_combined) {
    const auto tiles = std::exchange(partials, allocate_for_overwrite<partial>(on, found.size()));
    const int op = operation_of(op_);
    on.launch_with(subtree_kernel_, {.block = {block_threads}},
                   std::array<argument, 5>{tiles, first_tile, end, op, partials});
  }
  return on.download(partials).transform([found](const std::vector<partial>& combined) mutable {
    for (std::size_t index = 0; index < found.size(); ++index) {
      found[index].combined = combined[index];
    }
    const auto raw = std::as_bytes(std::span(found));
    return bytes(raw.begin(), raw.end());
  });
}

result<void> check_whole_elements(dtype element, std::uint64_t size_bytes) {
  if (element == dtype::opaque) {
    return fail(errc::invalid_argument, "the elements must be numbers, not opaque");
  }
  if (size_bytes % size_of(element) != 0) {
    return fail(errc::invalid_argument, fmt::format("{} bytes are no whole number of {} values",
                                                    size_bytes, to_string(element)));
  }
  return {};
}

result<void> check_ordered(dtype element) {
  if (is_complex(element)) {
    return fail(errc::invalid_argument,
                "complex numbers have no order; map them first, as by 'abs(x)' or 'x.real()'");
  }
  return check_whole_elements(element, 0);
}

result<void> check_reduction(dtype element, reduce_op op, const std::string& map) {
  if (op == reduce_op::product) {
    return fail(errc::invalid_argument,
                "only collectives have a product; that of an array is fold(1.0, \"a * b\")");
  }
  const bool compares = op != reduce_op::sum && op != reduce_op::mean && map.empty();
  return compares ? check_ordered(element) : check_whole_elements(element, 0);
}

} // namespace gpubridge::client
