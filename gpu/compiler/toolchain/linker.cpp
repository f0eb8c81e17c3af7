#include "gpu/compiler/toolchain/linker.hpp"

#include <fmt/core.h>
#include <nvJitLink.h>

#include "gpu/compiler/toolchain/toolkit_calls.hpp"

namespace gpubridge::gpu::compiler {

namespace {

// clang-format off
#define GPUBRIDGE_NVJITLINK_FUNCTIONS(each)                                                 \
  each(nvJitLinkCreate) each(nvJitLinkDestroy)                                              \
  each(nvJitLinkAddData) each(nvJitLinkAddFile) each(nvJitLinkComplete)                     \
  each(nvJitLinkGetLinkedCubinSize) each(nvJitLinkGetLinkedCubin)                           \
  each(nvJitLinkGetErrorLogSize) each(nvJitLinkGetErrorLog)                                 \
  each(nvJitLinkGetInfoLogSize) each(nvJitLinkGetInfoLog)
// clang-format on

struct functions {
#define GPUBRIDGE_DECLARE(name) decltype(::name)* name = nullptr; // NOLINT(*-macro-parentheses)
  GPUBRIDGE_NVJITLINK_FUNCTIONS(GPUBRIDGE_DECLARE)
};

result<functions> load(const std::filesystem::path& file) {
  shared_library library({file}, RTLD_LAZY);
  // The early libraries of CUDA 12 have no plain names, and all have those of their first release.
  const auto major = file.extension().string().substr(1);
  functions api;
#define GPUBRIDGE_BIND(name) library.bind(api.name, fmt::format("__" #name "_{}_0", major).c_str());
  GPUBRIDGE_NVJITLINK_FUNCTIONS(GPUBRIDGE_BIND)
  return library ? result<functions>(api) : cannot_load(library);
}

/// Its cache is the driver's, which it would load. Older libraries do not know the flag against it.
nvJitLinkResult create(const functions& api, nvJitLinkHandle& job, std::vector<std::string> flags) {
  flags.emplace_back("-no-cache");
  auto options = c_strings(flags);
  const auto count = static_cast<std::uint32_t>(options.size());
  const auto status = api.nvJitLinkCreate(&job, count, options.data());
  if (status != NVJITLINK_ERROR_UNRECOGNIZED_OPTION) {
    return status;
  }
  if (job != nullptr) {
    api.nvJitLinkDestroy(&job);
  }
  return api.nvJitLinkCreate(&job, count - 1, options.data());
}

/// PTX and cubins alike spell out the names that they leave undefined.
bool calls_device_runtime(std::string_view input) {
  return input.find("__cudaCDP") != std::string_view::npos;
}

} // namespace

linker::linker(const std::filesystem::path& nvrtc_library, int major_version)
    : library_(nvrtc_library.parent_path() / fmt::format("libnvJitLink.so.{}", major_version)),
      device_runtime_(nvrtc_library.parent_path() / "libcudadevrt.a") {}

result<linker::output> linker::link(const std::string& input, language form,
                                    std::vector<std::string> flags) const {
  const auto api = load(library_);
  if (!api) {
    return fail(api.error());
  }
  const bool needs_runtime = calls_device_runtime(input);
  if (std::error_code absent; needs_runtime && !exists(device_runtime_, absent)) {
    return fail(errc::no_compiler, fmt::format("a kernel that launches kernels needs {}, which is "
                                               "not installed",
                                               device_runtime_.string()));
  }
  nvJitLinkHandle job = nullptr;
  auto status = create(*api, job, std::move(flags));
  if (status == NVJITLINK_SUCCESS) {
    status = api->nvJitLinkAddData(
        job, form == language::ptx ? NVJITLINK_INPUT_PTX : NVJITLINK_INPUT_CUBIN, input.c_str(),
        input.size(), "the module");
  }
  if (status == NVJITLINK_SUCCESS && needs_runtime) {
    status = api->nvJitLinkAddFile(job, NVJITLINK_INPUT_LIBRARY, device_runtime_.c_str());
  }
  if (status == NVJITLINK_SUCCESS) {
    status = api->nvJitLinkComplete(job);
  }
  output made{.succeeded = status == NVJITLINK_SUCCESS};
  if (job != nullptr) {
    made.log =
        without_zeros(fetch_output(job, api->nvJitLinkGetErrorLogSize, api->nvJitLinkGetErrorLog)) +
        without_zeros(fetch_output(job, api->nvJitLinkGetInfoLogSize, api->nvJitLinkGetInfoLog));
    made.cubin = made.succeeded ? fetch_output(job, api->nvJitLinkGetLinkedCubinSize,
                                               api->nvJitLinkGetLinkedCubin)
                                : "";
    api->nvJitLinkDestroy(&job);
  }
  if (!made.succeeded && made.log.empty()) {
    made.log = fmt::format("error   : nvJitLink failed with status {}", static_cast<int>(status));
  }
  return made;
}

} // namespace gpubridge::gpu::compiler
