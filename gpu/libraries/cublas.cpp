#include "gpu/libraries/cublas.hpp"

#include <array>

#include <fmt/core.h>

#include "gpu/shared_library.hpp"
#include "os/toolkit_places.hpp"

namespace gpubridge::gpu::libraries {

namespace {

/// Laid out like `cuComplex`. A real product reads only its first part.
template <class Part>
struct alignas(2 * sizeof(Part)) factor {
  Part real;
  Part imaginary = 0;
};

std::vector<std::string> library_files() {
  if (const auto named = os::variable("GPUBRIDGE_CUBLAS"); !named.empty()) {
    return {std::string(named)};
  }
  constexpr std::array names{"libcublas.so.13", "libcublas.so.12"};
  std::vector<std::string> files;
  const auto add_toolkits = [&](const std::vector<std::filesystem::path>& roots) {
    for (const auto& root : roots) {
      for (const auto& folder : {root / "lib64", root / "lib"}) {
        for (const char* name : names) {
          if (std::error_code ignored; exists(folder / name, ignored)) {
            files.push_back(folder / name);
          }
        }
      }
    }
  };
  const os::toolkit_places places;
  add_toolkits(places.only.empty() ? places.named : std::vector{places.only});
  files.insert(files.end(), names.begin(), names.end());
  if (places.only.empty()) {
    add_toolkits(places.usual);
  }
  return files;
}

result<cublas_entries> load() {
  shared_library library(library_files());
  cublas_entries api;
#define GPUBRIDGE_CUBLAS_FIND(member, symbol) library.bind(api.member, #symbol);
  GPUBRIDGE_CUBLAS_FUNCTIONS(GPUBRIDGE_CUBLAS_FIND)
#undef GPUBRIDGE_CUBLAS_FIND
  if (!library) {
    return fail(errc::unsupported, "gemm on a GPU needs cuBLAS 12 or 13: " + library.problem());
  }
  return api;
}

int code_of(dtype type) {
  switch (type) {
  case dtype::f16: return cublas_entries::r_16f;
  case dtype::bf16: return cublas_entries::r_16bf;
  case dtype::f64: return cublas_entries::r_64f;
  case dtype::c64: return cublas_entries::c_32f;
  case dtype::c128: return cublas_entries::c_64f;
  default: return cublas_entries::r_32f;
  }
}

int code_of(transpose taken) {
  return cublas_entries::op_n + static_cast<int>(taken);
}

} // namespace

result<void> cublas::check(int status, const char* action) const {
  if (status == cublas_entries::success) {
    return {};
  }
  return fail(status == cublas_entries::allocation_failed ? errc::out_of_memory : errc::internal,
              fmt::format("cuBLAS cannot {}: {}", action, api_.status_name(status)));
}

result<void> cublas::open() {
  if (handle_ != nullptr) {
    return {};
  }
  void* made = nullptr;
  return load()
      .and_then([&](const cublas_entries& loaded) {
        api_ = loaded;
        return check(api_.create(&made), "start");
      })
      .and_then([&] {
        return check(api_.set_math_mode(made, cublas_entries::disallow_reduced_precision_reduction),
                     "sum in full precision");
      })
      .map([&] { handle_ = made; });
}

result<void> cublas::multiply(void* stream, const gemm_plan& plan) {
  // cuBLAS goes by columns, and so sees each matrix transposed. It is asked for B'A', which is C'.
  const auto enqueue = [&](const auto alpha, const auto beta, int compute_type) {
    const auto& [m, n, k, batch, wide_alpha, wide_beta, a, b, c] = plan;
    return api_.gemm(handle_, code_of(b.taken), code_of(a.taken), n, m, k, &alpha, b.data,
                     code_of(b.type), b.leading, b.stride, a.data, code_of(a.type), a.leading,
                     a.stride, &beta, c.data, code_of(c.type), c.leading, c.stride, batch,
                     compute_type, cublas_entries::default_algorithm);
  };
  const std::scoped_lock lock(mutex_);
  return open()
      .and_then([&] { return check(api_.set_stream(handle_, stream), "take the queue's stream"); })
      .and_then([&] {
        const int status = part_of(plan.c.type) == dtype::f64
                               ? enqueue(factor<double>{plan.alpha}, factor<double>{plan.beta},
                                         cublas_entries::compute_64f)
                               : enqueue(factor<float>{static_cast<float>(plan.alpha)},
                                         factor<float>{static_cast<float>(plan.beta)},
                                         cublas_entries::compute_32f);
        return check(status, "multiply these matrices");
      });
}

} // namespace gpubridge::gpu::libraries
