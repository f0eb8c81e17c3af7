#include "gpu/cpu/ptx/scopes.hpp"

#include "os/text.hpp"

namespace gpubridge::gpu::cpu::ptx {

void scopes::close() {
  const auto closed = std::move(open_.back());
  open_.pop_back();
  for (const auto& branch : closed.references) {
    if (const auto found = closed.labels.find(branch.label); found != closed.labels.end()) {
      owner_.body[branch.index].label = found->second;
    } else {
      open_.back().references.push_back(branch);
    }
  }
}

register_id scopes::add_register(unsigned bits) {
  owner_.register_bits.push_back(bits);
  return static_cast<register_id>(owner_.register_bits.size() - 1);
}

void scopes::declare_register(std::string_view name, unsigned bits) {
  open_.back().names[name] = operand::of_register(add_register(bits));
}

void scopes::declare_registers(std::string_view prefix, std::uint64_t count, unsigned bits) {
  open_.back().ranges[prefix] = {count, bits};
}

std::uint32_t scopes::declare_variable(variable declared) {
  const auto index = static_cast<std::uint32_t>(owner_.variables.size());
  open_.back().names[declared.name] = {operand::form::function_variable, index};
  owner_.variables.push_back(std::move(declared));
  return index;
}

std::optional<operand> scopes::find(std::string_view name) {
  for (auto level = open_.size(); level-- > 0;) {
    if (auto found = find_in(open_[level], name)) {
      return found;
    }
  }
  return std::nullopt;
}

std::optional<operand> scopes::find_in(scope& searched, std::string_view name) {
  if (const auto found = searched.names.find(name); found != searched.names.end()) {
    return found->second;
  }
  const auto digits_at = name.find_last_not_of("0123456789") + 1;
  const auto range = searched.ranges.find(name.substr(0, digits_at));
  const auto number = whole_number<std::uint64_t>(name.substr(digits_at));
  if (range == searched.ranges.end() || !number || *number >= range->second.count) {
    return std::nullopt;
  }
  return searched.names[name] = operand::of_register(add_register(range->second.bits));
}

std::optional<std::uint32_t> scopes::define_label(std::string_view name) {
  const auto number = owner_.label_count++;
  return open_.back().labels.emplace(name, number).second ? std::optional(number) : std::nullopt;
}

void scopes::refer_to_label(std::string_view name, std::size_t index) {
  open_.back().references.push_back({name, index});
}

std::optional<std::string_view> scopes::missing_label() const {
  const auto& unresolved = open_.front().references;
  return unresolved.empty() ? std::nullopt : std::optional(unresolved.front().label);
}

} // namespace gpubridge::gpu::cpu::ptx
