#include "gpu/compiler/toolchain/nvrtc.hpp"

#include <fmt/core.h>
#include <nvrtc.h>

#include "gpu/compiler/toolchain/attributes.hpp"
#include "gpu/compiler/toolchain/literals.hpp"
#include "gpu/compiler/toolchain/toolkit_calls.hpp"
#include "messages/linked_files.hpp"

namespace gpubridge::gpu::compiler {

// clang-format off
#define GPUBRIDGE_NVRTC_FUNCTIONS(each)                                                  \
  each(nvrtcVersion) each(nvrtcGetErrorString)                                           \
  each(nvrtcGetNumSupportedArchs) each(nvrtcGetSupportedArchs)                           \
  each(nvrtcCreateProgram) each(nvrtcCompileProgram) each(nvrtcDestroyProgram)           \
  each(nvrtcAddNameExpression) each(nvrtcGetLoweredName)                                 \
  each(nvrtcGetProgramLogSize) each(nvrtcGetProgramLog)                                  \
  each(nvrtcGetPTXSize) each(nvrtcGetPTX) each(nvrtcGetCUBINSize) each(nvrtcGetCUBIN)
// clang-format on

struct nvrtc::functions {
#define GPUBRIDGE_DECLARE(name) decltype(::name)* name = nullptr; // NOLINT(*-macro-parentheses)
  GPUBRIDGE_NVRTC_FUNCTIONS(GPUBRIDGE_DECLARE)
};

namespace {

/// What means to NVRTC what `text` does to nvcc.
std::string digestible(std::string_view text) {
  return with_leading_attributes(with_plain_literals(messages::without_byte_order_mark(text)));
}

} // namespace

result<nvrtc> nvrtc::load(const std::filesystem::path& library, std::filesystem::path include_dir) {
  shared_library loaded({library}, RTLD_LAZY);
  functions api;
#define GPUBRIDGE_BIND(name) loaded.bind(api.name, #name);
  GPUBRIDGE_NVRTC_FUNCTIONS(GPUBRIDGE_BIND)
  if (!loaded) {
    return cannot_load(loaded);
  }
  int major = 0;
  int minor = 0;
  int count = 0;
  api.nvrtcVersion(&major, &minor);
  api.nvrtcGetNumSupportedArchs(&count);

  nvrtc ready;
  ready.api_ = std::make_shared<const functions>(api);
  ready.include_dir_ = std::move(include_dir);
  ready.version_ = major * 100 + minor;
  ready.architectures_.resize(count);
  api.nvrtcGetSupportedArchs(ready.architectures_.data());
  // NVRTC would look for this at its first compile, from inside the sandbox.
  const shared_library builtins(
      {library.parent_path() / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)}, RTLD_LAZY);
  return builtins ? result<nvrtc>(ready) : cannot_load(builtins);
}

std::vector<std::filesystem::path> nvrtc::search_path() const {
  if (major_version() < 13) {
    return {include_dir_};
  }
  return {include_dir_, include_dir_ / "cccl"};
}

nvrtc::output nvrtc::compile(request work) const {
  const auto& api = *api_;
  work.flags.emplace_back("--modify-stack-limit=false");
  for (const auto& folder : search_path()) {
    work.flags.push_back("--include-path=" + folder.string());
  }
  if (version_ >= 1209) {
    work.flags.emplace_back("--no-cache"); // Its cache is the driver's, which it would load.
  }
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (auto& included : work.headers) {
    included.text = digestible(included.text);
    names.push_back(included.name.c_str());
    texts.push_back(included.text.c_str());
  }

  nvrtcProgram program = nullptr;
  auto status =
      api.nvrtcCreateProgram(&program, digestible(work.code.text).c_str(), work.code.name.c_str(),
                             static_cast<int>(names.size()), texts.data(), names.data());
  if (status != NVRTC_SUCCESS) {
    return {.log = api.nvrtcGetErrorString(status)};
  }
  for (const auto& expression : work.name_expressions) {
    api.nvrtcAddNameExpression(program, expression.c_str());
  }
  status = api.nvrtcCompileProgram(program, static_cast<int>(work.flags.size()),
                                   c_strings(work.flags).data());
  output made{.succeeded = status == NVRTC_SUCCESS,
              .refused_a_flag = status == NVRTC_ERROR_INVALID_OPTION,
              .log = without_zeros(
                  fetch_output(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog))};
  if (made.succeeded) {
    made.ptx = without_zeros(fetch_output(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX));
    made.cubin = fetch_output(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
    for (const auto& expression : work.name_expressions) {
      const char* symbol = "";
      api.nvrtcGetLoweredName(program, expression.c_str(), &symbol);
      made.symbols.emplace_back(symbol);
    }
  } else if (made.log.empty()) {
    made.log = api.nvrtcGetErrorString(status);
  }
  api.nvrtcDestroyProgram(&program);
  return made;
}

} // namespace gpubridge::gpu::compiler
