#include "gpu/cpu/passes/shared_layout.hpp"

#include "gpu/cpu/alignment.hpp"

namespace gpubridge::gpu::cpu {

std::uint64_t shared_layout::offset_of(const ptx::variable& variable) {
  if (variable.external) {
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
    return 0;
  }
  const auto [entry, added] = offsets_.try_emplace(&variable);
  if (added) {
    entry->second = append_aligned(static_bytes_, variable.size_bytes, variable.alignment);
  }
  return entry->second;
}

void shared_layout::note_dynamic_use(std::size_t step, std::size_t input) {
  dynamic_uses_.emplace_back(step, input);
}

void shared_layout::finish(kernel& code) const {
  code.shared_bytes =
      dynamic_uses_.empty() ? static_bytes_ : round_up(static_bytes_, dynamic_alignment_);
  for (const auto& [step, input] : dynamic_uses_) {
    auto& address = code.code[step].inputs[input].value;
    address = static_cast<std::int64_t>(code.shared_bytes + address);
  }
}

} // namespace gpubridge::gpu::cpu
