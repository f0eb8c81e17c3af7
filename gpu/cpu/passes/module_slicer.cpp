#include "gpu/cpu/passes/module_slicer.hpp"

namespace gpubridge::gpu::cpu {

module_slicer::module_slicer(const ptx::module& module, std::string_view text)
    : module_(&module), text_(text), graph_(module), common_(module.functions.size()) {
  // One kernel may call through a pointer that another has stored.
  for (const auto& function : module.functions) {
    if (function.takes_new_address || module.addressed.contains(function.name)) {
      add_with_callees(function, common_);
    }
  }
}

std::vector<ptx_range> module_slicer::text_for(const ptx::function& entry) const {
  auto kept = common_;
  add_with_callees(entry, kept);
  std::vector<ptx_range> ranges;
  std::size_t start = 0;
  const auto keep_up_to = [&](std::size_t end) {
    if (end > start) {
      ranges.push_back({start, end - start});
    }
  };
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (const auto dropped = module_->functions[i].text; !kept[i]) {
      const auto offset = static_cast<std::size_t>(dropped.data() - text_.data());
      keep_up_to(offset);
      start = offset + dropped.size();
    }
  }
  keep_up_to(text_.size());
  return ranges;
}

void module_slicer::add_with_callees(const ptx::function& start, std::vector<bool>& kept) const {
  for (std::vector pending{&start}; !pending.empty();) {
    const auto* const caller = pending.back();
    pending.pop_back();
    auto is_kept = kept[caller - module_->functions.data()];
    if (is_kept) {
      continue;
    }
    is_kept = true;
    for (const auto& step : caller->body) {
      if (const auto* callee = step.op == ptx::opcode::call ? graph_.find(step.callee) : nullptr) {
        pending.push_back(callee);
      }
    }
  }
}

} // namespace gpubridge::gpu::cpu
