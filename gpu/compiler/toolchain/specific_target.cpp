#include "gpu/compiler/toolchain/specific_target.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "messages/linked_files.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

std::uint32_t number_of(std::string_view architecture) {
  return leading_number(after(architecture, "sm_"));
}

} // namespace

std::optional<std::string> specific_architecture(std::string_view architecture) {
  if (number_of(architecture) < 90 || !is_digit(architecture.back())) {
    return std::nullopt;
  }
  return std::string(architecture) + 'a';
}

bool tests_specific_macros(const source& code, std::string_view architecture) {
  const auto feature = fmt::format("__CUDA_ARCH_FEAT_SM{}_ALL", number_of(architecture));
  return std::ranges::any_of(messages::files_of(code), [&](const source& file) {
    return file.written_in == language::cuda &&
           (messages::mentions(file, feature) ||
            messages::mentions(file, "__CUDA_ARCH_SPECIFIC__") ||
            messages::mentions(file, "__CUDA_ARCH_FAMILY_SPECIFIC__"));
  });
}

bool misses_instructions(std::string_view errors) {
  // The second is in the undefined names that libcu++ calls in place of such an instruction.
  return contains(errors, "not supported on .target") ||
         contains(errors, "_is_not_supported_before_SM_");
}

std::string architecture_for(std::string_view ptx, const std::string& architecture) {
  const auto specific = specific_architecture(architecture);
  if (!specific) {
    return architecture;
  }
  const auto made_for = ptx_outline(ptx).target();
  return made_for.ends_with('a') || made_for.ends_with('f') ? *specific : architecture;
}

bool make_specific(std::string& ptx, std::string_view architecture) {
  const auto made_for = ptx_outline(ptx).target();
  if (!specific_architecture(made_for) || number_of(made_for) != number_of(architecture)) {
    return false;
  }
  ptx.insert(made_for.data() + made_for.size() - ptx.data(), 1, 'a');
  return true;
}

} // namespace gpubridge::gpu::compiler
