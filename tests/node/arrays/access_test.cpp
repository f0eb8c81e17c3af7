// How the arrays' kernels use memory on a GPU. Their PTX for sm_90 runs on the CPU device, with a
// probe before each load and store that counts what the warp's access would cost.

#include <complex>
#include <numeric>
#include <regex>
#include <sstream>

#include <fmt/core.h>

#include "client/arrays/array_kernels.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/arrays/statistics/summary.hpp"
#include "tests/node/api/nodes.hpp"
#include "tests/node/arrays/records.hpp"

namespace gpubridge::test {
namespace {

using detail::element_of;
using u64 = std::uint64_t;

/// An access in which all lanes have one address does not count.
struct traffic {
  u64 wanted_bytes;
  /// Global memory moves in sectors of 32 bytes.
  u64 moved_bytes;
  /// Lanes that need another word of a bank than the lanes that are served with them.
  u64 bank_conflicts;
};

constexpr const char* global_probe = R"(
  match.any.sync.b64 same, at, active;
  setp.ne.u32 spread, same, active;
  and.b32 same, same, below;
  setp.eq.and.u32 counts, same, 0, spread;
  @counts red.global.add.u64 [traffic], {0};
  shr.u64 at, at, 5;
  match.any.sync.b64 same, at, active;
  and.b32 same, same, below;
  setp.eq.and.u32 counts, same, 0, spread;
  @counts red.global.add.u64 [traffic+8], 32;)";

/// The 32 banks serve {1} lanes at a time, with a word of {0} bytes each.
constexpr const char* shared_probe = R"(
  mov.u32 group, %laneid;
  div.u32 group, group, {1};
  match.any.sync.b32 group, group, active;
  div.u64 at, at, {0};
  match.any.sync.b64 same, at, active;
  rem.u64 at, at, {1};
  match.any.sync.b64 bank, at, active;
  xor.b32 bank, bank, same;
  and.b32 bank, bank, group;
  setp.ne.u32 counts, bank, 0;
  @counts red.global.add.u64 [traffic+16], 1;)";

std::string probe_for(const std::string& line) {
  static const std::regex access(R"(^\s*(?:ld|st)\.(global|shared)\S*?(?:\.v(\d))?\.[a-z](\d+)\s)"
                                 R"(.*\[(%r(d?)\d+)(?:\+(-?\d+))?\].*)");
  std::smatch parts;
  if (!std::regex_match(line, parts, access)) {
    static const std::regex harmless(R"(^\s*(ld|st)\.(param|local|const|.*\[[^%]).*)");
    REQUIRE_MESSAGE(std::regex_match(line, harmless), "there is no probe for", line);
    return {};
  }
  const int size_bytes = (parts[2].matched ? std::stoi(parts[2]) : 1) * std::stoi(parts[3]) / 8;
  const int word_bytes = std::max(size_bytes, 4);
  return fmt::format(R"({{
  .reg .b64 at;
  .reg .b32 active, below, same, group, bank;
  .reg .pred spread, counts;
  {} at, {};
  add.s64 at, at, {};
  activemask.b32 active;
  mov.u32 below, %lanemask_lt;{}
}}
)",
                     parts[5].length() != 0 ? "mov.u64" : "cvt.u64.u32", parts[4].str(),
                     parts[6].matched ? parts[6].str() : "0",
                     parts[1] == "global"
                         ? fmt::format(global_probe, size_bytes)
                         : fmt::format(shared_probe, word_bytes, 128 / word_bytes));
}

std::string with_probes(const std::string& ptx) {
  std::string probed;
  std::istringstream lines(ptx);
  for (std::string line; std::getline(lines, line);) {
    if (line.find("\tld.") != std::string::npos || line.find("\tst.") != std::string::npos ||
        line.find(" ld.") != std::string::npos || line.find(" st.") != std::string::npos) {
      probed += probe_for(line);
    }
    probed += line + '\n';
    if (line.starts_with(".address_size")) {
      probed += ".visible .global .align 8 .u64 traffic[3];\n";
    }
  }
  return probed;
}

struct probe {
  any_buffer zeros(u64 size_bytes) const { return commands.allocate<std::byte>(size_bytes); }

  /// Also checks that no kernel of the source spills registers.
  traffic measure(const source& code, const std::string& entry, const launch_shape& shape,
                  const std::vector<argument>& arguments) const {
    const auto built = must(client.compile(code, {.architecture = "sm_90"}).ready().get()).code;
    INFO(built->resource_report);
    CHECK(built->resource_report.find(" 0 bytes spill stores") != std::string::npos);
    CHECK(!std::regex_search(built->resource_report, std::regex("[1-9][0-9]* bytes spill")));
    const auto probed = client.compile(
        {.text = with_probes(built->ptx), .name = "probed.ptx", .written_in = language::ptx});
    commands.launch_with(probed.entry(entry), shape, arguments);
    const auto found =
        must(commands.download(probed.variable<u64>(client.device(), "traffic", 3)).get());
    return {found[0], found[1], found[2]};
  }

  /// `size_bytes` is what the kernel has to read and write.
  void check_coalesces(const source& code, const std::string& entry, const launch_shape& shape,
                       const std::vector<argument>& arguments, u64 size_bytes) const {
    INFO(entry);
    const auto found = measure(code, entry, shape, arguments);
    CHECK(found.wanted_bytes >= size_bytes);
    // A warp that is one element off a sector's start moves 9 sectors for 8.
    CHECK(found.moved_bytes <= size_bytes + (size_bytes / 8));
    CHECK(found.bank_conflicts == 0);
  }

  template <class Element, class State>
  source fold_source(const std::string& combine, const std::string& map) const {
    return client::fold_kernels(client, element_of<Element>(), element_of<State>(), combine, map)
        .code();
  }

  template <class Element, class State>
  void check_fold(const std::string& combine, const std::string& map) const {
    INFO("elements of ", sizeof(Element), " bytes, states of ", sizeof(State));
    check_coalesces(fold_source<Element, State>(combine, map), "fold_elements",
                    client::fold_elements_shape(sizeof(Element), count),
                    {zeros(count * sizeof(Element)), count, zeros(sizeof(State)),
                     zeros(count / 128 * sizeof(State))},
                    count * sizeof(Element));
  }

  template <class In, class Out>
  void check_map(const std::string& function) const {
    INFO("from ", sizeof(In), " bytes to ", sizeof(Out));
    check_coalesces(
        client::map_kernels(client, element_of<In>(), element_of<Out>(), function).code(),
        "map_elements", client::map_shape(sizeof(In), sizeof(Out), count),
        {zeros(count * sizeof(Out)), count, zeros(count * sizeof(In))},
        count * (sizeof(In) + sizeof(Out)));
  }

  template <class Element, class Sum>
  void check_scan() const {
    const auto start = zeros(sizeof(Sum));
    INFO(to_string(dtype_of<Element>));
    const auto code = client::scan_kernels(client, dtype_of<Element>, dtype_of<Sum>).code();
    const auto data = zeros(count * sizeof(Element));
    const auto ends = zeros(count / client::scan_span * sizeof(Sum));
    const auto sums = zeros(count * sizeof(Sum));
    check_coalesces(code, "sum_elements", client::scan_shape(count), {data, count, ends},
                    data.size_bytes());
    check_coalesces(code, "scan_elements", client::scan_shape(count),
                    {data, count, ends, start, sums}, data.size_bytes() + sums.size_bytes());
    if constexpr (std::is_integral_v<Sum>) {
      // It reads each sum twice.
      check_coalesces(code, "find_overflow", over(count), {sums, count, start, zeros(8)},
                      2 * (count - 1) * sizeof(Sum));
    }
  }

  /// Whole warps for every type here; one warp at an array's end takes single elements.
  static constexpr u64 count = u64{2048} * 3 * 5 * 7;
  test_nodes nodes;
  cluster client = nodes.embedded();
  queue commands = client.device().queue();
};

TEST_SUITE_BEGIN("access");

TEST_CASE_FIXTURE(probe, "the probe counts scattered reads and bank conflicts") {
  const source code{.text =
                        R"(extern "C" __global__ void pass(const void* from, void* to, int apart) {
    __shared__ float held[1024];
    held[threadIdx.x * apart] = ((const float*)from)[threadIdx.x * apart];
    __syncthreads();
    ((float*)to)[threadIdx.x] = held[(threadIdx.x ^ 1) * apart];
  })"};
  const auto with = [&](int apart) {
    const auto found = measure(code, "pass", {.block = {32}}, {zeros(4096), zeros(128), apart});
    return std::array{found.wanted_bytes, found.moved_bytes, found.bank_conflicts};
  };
  CHECK(with(1) == std::array<u64, 3>{256, 256, 0});
  CHECK(with(3) == std::array<u64, 3>{256, 512, 0});
  CHECK(with(32) == std::array<u64, 3>{256, 1152, 64});
}

TEST_CASE_FIXTURE(probe, "a fold coalesces, with no bank conflict") {
  check_fold<float, float>("a + b", "x");
  check_fold<std::uint8_t, int>("a ^ b", "x");
  check_fold<half, double>("a + b", "x");
  check_fold<double, double>("a * b", "x");
  check_fold<bytes_3, int>("a + b", "x.parts[0] * x.parts[1] + x.parts[2]");
  check_fold<bytes_12, int>("a + b", "x.parts[0] * x.parts[1] + x.parts[2]");
  check_fold<bytes_32, int>("a + b", "x.parts[0] + x.parts[7]");
  check_fold<float, bytes_256>(expression<bytes_256, 2>(compose_all).text,
                               "bytes_256{{1, unsigned(x)}}");
}

// A missing __syncwarp changes no answer on the CPU device.
TEST_CASE_FIXTURE(probe, "a fold in several slices has no race, and stays within its array") {
  auto code = fold_source<bytes_32, int>("a + b", "x.parts[0] + x.parts[7]");
  code.options.check_bounds = true;
  constexpr u64 ragged = 4479;
  // All differ, since a write that changes nothing is no race.
  std::vector<std::uint32_t> parts(ragged * 8);
  std::iota(parts.begin(), parts.end(), 1);
  commands.launch_with(client.compile(code).entry("fold_elements"),
                       client::fold_elements_shape(sizeof(bytes_32), ragged),
                       std::vector<argument>{commands.upload(parts), ragged, zeros(4), zeros(4)});
  must(commands.flush().get());
}

TEST_CASE_FIXTURE(probe, "a map coalesces, whatever the widths of its numbers") {
  check_map<float, float>("2 * x + 1");
  check_map<std::uint8_t, std::uint8_t>("x + 1");
  check_map<std::int16_t, double>("x");
  check_map<std::complex<double>, half>("x.real() * x.imag()");
  check_map<bytes_16, bytes_16>("x");
}

TEST_CASE_FIXTURE(probe, "a scan coalesces") {
  check_scan<float, double>();
  check_scan<std::int8_t, std::int64_t>();
  check_scan<std::complex<float>, std::complex<double>>();
}

TEST_CASE_FIXTURE(probe, "a reduction of two arrays coalesces, whole and along either axis") {
  constexpr u64 rows = 256;
  constexpr u64 columns = 1024;
  const auto code = must(client::formula_code::make(
      "formula", "x * y", {{"x", element_of<float>()}, {"y", element_of<float>()}}));
  const statistic wanted = sum;
  const auto data = zeros(rows * columns * sizeof(float));
  const auto check = [&](const std::optional<client::axis_split>& along, u64 slabs, u64 width) {
    const u64 inner = along ? along->inner : 1;
    // Threads beyond the last leaf do nothing, but a block for all values takes a tile.
    const launch_shape shape{.grid = {along ? 32U : 4U}, .block = {256}};
    check_coalesces(client::summary(client, code, {&wanted, 1}, along).kernels().code(),
                    "take_leaves", shape,
                    {data, data, slabs, rows * columns / slabs, width, inner, u64{0},
                     zeros(2 * columns * 16), u64{0}, nullptr},
                    2 * data.size_bytes());
  };
  check(std::nullopt, 1, 1);
  check(must(client::axis_split::of({rows, columns}, 0)), 1, columns);
  check(must(client::axis_split::of({rows, columns}, 1)), rows, 32);
}

TEST_CASE_FIXTURE(probe, "a sum, a variance, a histogram and a selection coalesce") {
  constexpr u64 many = 131'072;
  const auto data = zeros(many * sizeof(float));
  const auto check = [&](const source& code, const char* entry, const launch_shape& shape,
                         std::vector<argument> rest) {
    rest.insert(rest.begin(), {data, many});
    check_coalesces(code, entry, shape, rest, data.size_bytes());
  };
  check(client::tile_source(dtype::f32, reduce_op::sum, {}), client::tile_entry,
        {.grid = {2}, .block = {256}}, {commands.allocate<client::partial>(2)});
  const auto variance = client::variance_kernels(client, element_of<float>(), "x").code();
  check(variance, "moments_of_elements", client::moments_shape(many), {zeros(64)});
  check_coalesces(variance, "merge_moments", client::fold_results_shape(32, 1792),
                  {data, u64{1792}, zeros(32)}, u64{32} * 1792);
  const launch_shape counting{.grid = {4}, .block = client::counting_shape(commands, many).block};
  check(client::histogram_kernels(client, dtype::f32).code(), "count_bins", counting,
        {zeros(64), u64{8}, -1.0, 1.0});
  const auto selection = client::selection_kernels(client, dtype::f32).code();
  check(selection, "count_digits", counting, {zeros(4096), 0U});
  // With the highest threshold, it takes none.
  check(selection, "collect", over(many),
        {commands.upload(std::vector<u64>(512, UINT64_MAX)), zeros(24)});
}

} // namespace
} // namespace gpubridge::test
