#include "actors/transfer/direct/device_combination.hpp"

#include <algorithm>
#include <array>
#include <random>

#include <fmt/core.h>

#include "actors/transfer/combination.hpp"
#include "messages/exchange_plan.hpp"

namespace gpubridge::actors {

std::string_view arithmetic_header();
std::string_view combination_kernels();

namespace {

using messages::combiner;

constexpr std::uint32_t block_threads = 256;
constexpr std::uint32_t block_elements = 4 * block_threads;
constexpr std::uint64_t pattern_bytes = 4096;
constexpr std::uint32_t pattern_members = 3;

/// All but the products of complex numbers work on their parts.
dtype element_type(dtype type, combiner op) {
  return op == combiner::product ? type : part_of(type);
}

std::string name_in_kernels(dtype type) {
  switch (type) {
  case dtype::boolean: return "stored_bool";
  case dtype::f16: return "stored_half";
  case dtype::bf16: return "stored_bfloat16";
  case dtype::f32: return "float";
  case dtype::f64: return "double";
  case dtype::c64:
  case dtype::c128: return "complex_number<" + name_in_kernels(part_of(type)) + ">";
  default:
    return fmt::format("std::{}int{}_t", to_string(type).starts_with('u') ? "u" : "",
                       8 * size_of(type));
  }
}

shared_job job_for(dtype type, combiner op, const compile_target& target) {
  constexpr std::array rules{"sum", "min", "max", "product", "sum"};
  compile_options options{
      .defines = {"GPUBRIDGE_STORED=" + name_in_kernels(element_type(type, op)),
                  fmt::format("GPUBRIDGE_RULE={}", rules.at(static_cast<std::size_t>(op))),
                  fmt::format("GPUBRIDGE_MEAN={:d}", op == combiner::mean)},
      .headers = {{"arithmetic.hpp", std::string(arithmetic_header())}},
      .flags = {"--fmad=false"}};
  return std::make_shared<const messages::compile_job>(messages::compile_job{
      {std::string(combination_kernels()), "combination.cu", language::cuda, std::move(options)},
      {},
      target});
}

/// Random bits have numbers of every size in them, and NaNs.
void prove(const std::shared_ptr<const device_combination>& kernels, const combination& host,
           gpu::device& device, const std::shared_ptr<gpu::memory>& memory,
           const gpu::callback<std::shared_ptr<const device_combination>>& done) {
  std::vector<std::uint64_t> bits(2 * pattern_bytes / sizeof(std::uint64_t));
  std::ranges::generate(bits, std::mt19937_64(pattern_bytes)); // NOLINT(cert-msc51-cpp)
  const shared_bytes pattern(std::move(bits));
  const auto expected =
      host.conclude(host.combine(host.begin(pattern.slice(0, pattern_bytes)),
                                 host.begin(pattern.slice(pattern_bytes, pattern_bytes))));
  const location left{memory, 0};
  const location right{memory, pattern_bytes};
  std::vector<gpu::operation> batch{gpu::write_operation{memory, 0, pattern}};
  if (host.op == combiner::mean) {
    const location wide_left{memory, 2 * pattern_bytes};
    const location wide_right{memory,
                              (2 + messages::widening_of(host.type, host.op)) * pattern_bytes};
    batch.insert(batch.end(), {kernels->begin(left, wide_left, pattern_bytes),
                               kernels->begin(right, wide_right, pattern_bytes),
                               kernels->combine(wide_left, wide_right, pattern_bytes),
                               kernels->conclude(wide_right, right, pattern_bytes, host.members)});
  } else {
    batch.push_back(kernels->combine(left, right, pattern_bytes));
  }
  const auto found = std::make_shared<bytes>(pattern_bytes);
  batch.emplace_back(gpu::read_operation{memory, right.offset, *found, found});
  device.open_stream()->submit(std::move(batch), [=](const result<void>& ran) {
    if (ran && !std::ranges::equal(*found, expected.span())) {
      done(fail(errc::corrupt, fmt::format("the GPU combines a test pattern of {} to other bits "
                                           "than the host",
                                           to_string(host.type))));
    } else {
      done(ran.map([&] { return kernels; }));
    }
  });
}

} // namespace

void device_combination::prepare(dtype type, combiner op, gpu::device& device,
                                 const code_source& get_code, const resumer& resume,
                                 gpu::callback<std::shared_ptr<const device_combination>> done) {
  const auto then = [resume, done = std::move(done)](const auto& next) {
    return [=](const auto& answer) {
      answer ? resume([=] { next(*answer, done); }) : done(fail(answer.error()));
    };
  };
  const auto on_compiled = then([=, &device](const compilation& built, const auto&) {
    device.load(built.code, then([=, &device](const auto& loaded, const auto&) {
                  const auto kernels = std::make_shared<const device_combination>(
                      built.code, loaded, size_of(element_type(type, op)));
                  device.allocate(2 * (1 + messages::widening_of(type, op)) * pattern_bytes,
                                  then([=, &device](const auto& memory, const auto& finish) {
                                    prove(kernels, {type, op, pattern_members}, device, memory,
                                          finish);
                                  }));
                }));
  });
  get_code(job_for(type, op, device.info().target), [on_compiled](const compile_outcome& built) {
    on_compiled(built.map_error([](const auto& failure) { return failure.cause; }));
  });
}

gpu::operation device_combination::begin(const location& elements, const location& partial,
                                         std::uint64_t size_bytes) const {
  return launch("begin_mean", elements, partial, size_bytes, 0);
}

gpu::operation device_combination::combine(const location& left, const location& right,
                                           std::uint64_t size_bytes) const {
  return launch("combine_partials", left, right, size_bytes, 0);
}

gpu::operation device_combination::conclude(const location& partial, const location& elements,
                                            std::uint64_t size_bytes, std::uint32_t members) const {
  return launch("conclude_mean", partial, elements, size_bytes, members);
}

gpu::operation device_combination::launch(std::string_view name, const location& from,
                                          const location& to, std::uint64_t size_bytes,
                                          std::uint64_t members) const {
  const auto count = size_bytes / element_bytes_;
  const std::array values{from.memory->address() + from.offset, to.memory->address() + to.offset,
                          count, members};
  const auto packed = std::as_bytes(std::span(values));
  const auto kernel = std::ranges::find(code_->kernels, name, &kernel_info::name);
  return gpu::launch_operation{
      .code = loaded_,
      .kernel = static_cast<std::size_t>(kernel - code_->kernels.begin()),
      .grid = {static_cast<std::uint32_t>((count + block_elements - 1) / block_elements)},
      .block = {block_threads},
      .arguments = {packed.begin(), packed.end()},
      .buffers = {from.memory, to.memory}};
}

} // namespace gpubridge::actors
