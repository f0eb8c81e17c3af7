#include "client/arrays/array_kernels.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "client/arrays/reduction/tile_pass.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::client {

namespace {

using detail::element;

// As in the kernels.
constexpr std::uint32_t warp_lanes = 32;
constexpr std::uint32_t block_threads = 256;
constexpr std::uint32_t fold_threads = 128;
constexpr std::size_t max_staged_bytes = 64;
constexpr std::size_t max_slice_bytes = 240;
constexpr std::size_t element_run = 30;
constexpr std::size_t result_run = 8;
constexpr std::uint64_t moments_span = 8192;

launch_shape fold_shape(std::size_t least_run, std::size_t element_bytes, std::uint64_t count) {
  const auto group_bytes = std::lcm<std::size_t>(element_bytes, 16);
  if (element_bytes > max_staged_bytes || group_bytes > max_slice_bytes) {
    return blocks_for(count, fold_threads, least_run);
  }
  const auto slice = (((max_slice_bytes / group_bytes) - 1) | 1U) * group_bytes / element_bytes;
  return blocks_for(count, fold_threads, (least_run + slice - 1) / slice * slice);
}

std::size_t pack_length(std::size_t element_bytes) {
  return 16 % element_bytes == 0 ? 16 / element_bytes : 1;
}

/// Names `in` and `out` as they are stored, and `seen(stored)` as an expression sees it.
std::string types_text(const element& in, const element& out = {dtype::u8}) {
  return fmt::format(R"({}
using gpubridge_in = {};
using gpubridge_out = {};
namespace gpubridge {{
using in = gpubridge_in;
using out = gpubridge_out;
__device__ inline auto seen(const in& stored) {{ return {}; }}
}}
)",
                     detail::definitions_of({in, out}), stored_name(in), stored_name(out),
                     in.type == dtype::opaque ? "stored" : "as_x(value_of(stored))");
}

/// The expression stands on the first line of a file of that name, as errors show it.
std::string function_text(std::string_view name, std::string_view parameters,
                          const std::string& expression) {
  return fmt::format(R"(
namespace gpubridge_expression {{
__device__ inline gpubridge::out gpubridge_{0}({1}) {{
  gpubridge::out gpubridge_result;
#line 1 "{0}"
  gpubridge::store(gpubridge_result, (
#line 1 "{0}"
{2}
)); return gpubridge_result; }} }}
using gpubridge_expression::gpubridge_{0};
)",
                     name, parameters, expression);
}

std::string map_text(const std::string& expression) {
  return std::string(expression_headers) +
         function_text("map", "const decltype(gpubridge::seen({})) x", expression);
}

constexpr const char* mapping = "[](const in& each) { return gpubridge_map(seen(each)); }";
constexpr const char* keeping = "[](const out& each) { return each; }";

} // namespace

launch_shape blocks_for(std::uint64_t count, std::uint32_t threads, std::uint64_t per_thread) {
  const auto per_block = threads * per_thread;
  const auto blocks = std::max<std::uint64_t>((count + per_block - 1) / per_block, 1);
  return {.grid = {static_cast<std::uint32_t>(blocks)}, .block = {threads}};
}

std::string_view stored_name(const element& type) {
  return type.name != nullptr ? type.name : stored_type(type.type);
}

std::string entry_text(std::string_view signature, std::string_view body) {
  return fmt::format(
      "namespace gpubridge::entries {{ extern \"C\" __global__ void {} {{ {} }} }}\n", signature,
      body);
}

result<void> check_known(const element& type) {
  if (type.type == dtype::opaque && type.name == nullptr) {
    return fail(errc::invalid_argument,
                "device code does not know this struct; define it with GPUBRIDGE_STRUCT");
  }
  return {};
}

kernel_family::kernel_family(const cluster& owner, std::vector<std::string_view> templates,
                             std::string own_text)
    : owner_(handle_access::state(owner)), templates_(std::move(templates)),
      text_(std::move(own_text)) {}

any_kernel kernel_family::operator[](const std::string& entry) const {
  return any_kernel(
      {owner_->library_kernel(entry + text_, entry, [this] { return code(); }), nullptr});
}

source kernel_family::code() const {
  std::string text(access_text());
  for (const auto each : templates_) {
    text += each;
  }
  return library_source(text + text_);
}

kernel_family map_kernels(const cluster& owner, const element& in, const element& out,
                          const std::string& function) {
  return {owner,
          {},
          types_text(in, out) + map_text(function) +
              entry_text(
                  "map_elements(void* __restrict__ to, u64 count, const void* __restrict__ from)",
                  fmt::format("map_packs((const in*)from, count, (out*)to, {});", mapping))};
}

kernel_family fold_kernels(const cluster& owner, const element& in, const element& out,
                           const std::string& combine, const std::string& map) {
  const auto entry = [](const char* name, const char* run, const char* stored, const char* mapped) {
    return entry_text(
        fmt::format("{}(const void* data, u64 count, const void* identity, void* to)", name),
        fmt::format("fold_blocks<{}>((const {}*)data, count, *(const out*)identity, (out*)to, {},"
                    " [](const out& a, const out& b) {{ return gpubridge_combine(value_of(a), "
                    "value_of(b)); }});",
                    run, stored, mapped));
  };
  return {
      owner,
      {folding_text()},
      types_text(in, out) + map_text(map) +
          function_text("combine",
                        "const decltype(gpubridge::value_of(gpubridge::out{})) a, decltype(a) b",
                        combine) +
          entry("fold_elements", "element_run", "in", mapping) +
          entry("fold_results", "result_run", "out", keeping)};
}

kernel_family variance_kernels(const cluster& owner, const element& in, const std::string& map) {
  return {owner,
          {folding_text()},
          types_text(in, {dtype::opaque, sizeof(moments), "gpubridge::moments"}) +
              map_text("gpubridge::moments_of(" + map + "\n)") +
              entry_text("moments_of_elements(const void* data, u64 count, void* to)",
                         fmt::format("moments_of_blocks((const in*)data, count, (out*)to, {});",
                                     mapping)) +
              entry_text("merge_moments(const void* data, u64 count, void* to)",
                         fmt::format("fold_blocks<result_run>((const out*)data, count, out{{}}, "
                                     "(out*)to, {}, merging{{}});",
                                     keeping))};
}

kernel_family scan_kernels(const cluster& owner, dtype in, dtype sums) {
  // Unsigned sums wrap without harm, and have the bits of signed ones.
  auto text = types_text({in}, {sums == dtype::i64 ? dtype::u64 : sums});
  text += entry_text("sum_totals(const void* totals, u64 count, void* start)",
                     "gpubridge::sum_totals((const out*)totals, count, (out*)start);");
  if (!is_floating(part_of(in))) {
    text += entry_text("find_overflow(const void* sums, u64 count, const void* start, void* found)",
                       fmt::format("gpubridge::find_overflow<{0}>((const {0}*)sums, count, "
                                   "start_at<{0}>(start), (u64*)found);",
                                   stored_type(sums)));
  }
  for (const auto& [name, stored] : {std::pair("elements", "in"), std::pair("sums", "out")}) {
    text += entry_text(fmt::format("sum_{}(const void* data, u64 count, void* sums)", name),
                       fmt::format("sum_spans((const {}*)data, count, (out*)sums);", stored));
    text += entry_text(
        fmt::format("scan_{}(const void* data, u64 count, const void* ends, const void* start, "
                    "void* to)",
                    name),
        fmt::format("scan_spans((const {}*)data, count, (const out*)ends, start_at<out>(start), "
                    "(out*)to);",
                    stored));
  }
  return {owner, {scanning_text()}, std::move(text)};
}

kernel_family histogram_kernels(const cluster& owner, dtype in) {
  return {owner,
          {counting_text()},
          types_text({in}) +
              entry_text("count_bins(const void* data, u64 count, void* counts, u64 bins, double "
                         "low, double high)",
                         "histogram((const in*)data, count, (u64*)counts, bins, low, high);")};
}

kernel_family selection_kernels(const cluster& owner, dtype in) {
  return {
      owner,
      {counting_text()},
      types_text({in}) +
          entry_text("count_digits(const void* data, u64 count, void* state, unsigned pass)",
                     "gpubridge::count_digits((const in*)data, count, (selection*)state, pass);") +
          entry_text("pick_digit(void* state, u64 wanted, unsigned pass)",
                     "gpubridge::pick_digit((selection*)state, wanted, pass);") +
          entry_text("collect(const void* data, u64 count, void* state, void* to)",
                     "gpubridge::collect((const in*)data, count, (selection*)state, "
                     "(ranked_element*)to);")};
}

launch_shape map_shape(std::size_t in_bytes, std::size_t out_bytes, std::uint64_t count) {
  return blocks_for(count, block_threads, std::min(pack_length(in_bytes), pack_length(out_bytes)));
}

launch_shape fold_elements_shape(std::size_t element_bytes, std::uint64_t count) {
  return fold_shape(element_run, element_bytes, count);
}

launch_shape fold_results_shape(std::size_t result_bytes, std::uint64_t count) {
  return fold_shape(result_run, result_bytes, count);
}

launch_shape moments_shape(std::uint64_t count) {
  return blocks_for(count, block_threads, moments_span / warp_lanes);
}

launch_shape scan_shape(std::uint64_t count) {
  return blocks_for(count, block_threads, scan_span / warp_lanes);
}

launch_shape counting_shape(const queue& on, std::uint64_t count) {
  const std::uint64_t enough = std::uint64_t{8} * std::max(on.device().info().compute_units, 1U);
  // A block's own counts have 32 bits.
  const auto blocks = std::max(std::min((count / block_threads) + 1, enough), (count >> 31U) + 1);
  return {.grid = {static_cast<std::uint32_t>(blocks)}, .block = {block_threads}};
}

} // namespace gpubridge::client
