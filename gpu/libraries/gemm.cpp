#include "gpu/libraries/gemm.hpp"

#include <array>
#include <memory>

#include "gpu/libraries/cublas.hpp"
#include "gpu/libraries/openblas.hpp"
#include "messages/function_names.hpp"

namespace gpubridge::gpu::libraries {

namespace {

constexpr std::array<gemm_types, 8> all_types{{
    {dtype::f32, dtype::f32},
    {dtype::f64, dtype::f64},
    {dtype::f16, dtype::f16},
    {dtype::f16, dtype::f32},
    {dtype::bf16, dtype::bf16},
    {dtype::bf16, dtype::f32},
    {dtype::c64, dtype::c64},
    {dtype::c128, dtype::c128},
}};

using multiplier = std::function<result<void>(void* stream, const gemm_plan&)>;

native_function gemm_by(device_kind kind, gemm_types types, multiplier multiply) {
  native_function made(std::string(messages::gemm_function), kind, gemm_parameters(types),
                       [types, multiply = std::move(multiply)](void* stream, auto arguments) {
                         return plan_gemm(types, arguments).and_then([&](const gemm_plan& plan) {
                           return plan.is_empty() ? result<void>() : multiply(stream, plan);
                         });
                       });
  made.check = [types](auto arguments) {
    return plan_gemm(types, arguments).map([](const gemm_plan&) {});
  };
  return made;
}

} // namespace

std::vector<native_function> gemm_functions() {
  const multiplier on_cpu = [library = std::make_shared<openblas>()](void*, const gemm_plan& plan) {
    return library->multiply(plan);
  };
  const multiplier on_gpu = std::bind_front(&cublas::multiply, std::make_shared<cublas>());
  std::vector<native_function> all;
  for (const auto types : all_types) {
    all.push_back(gemm_by(device_kind::cpu, types, on_cpu));
    all.push_back(gemm_by(device_kind::cuda, types, on_gpu));
  }
  return all;
}

} // namespace gpubridge::gpu::libraries
