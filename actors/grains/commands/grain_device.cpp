#include "actors/grains/commands/grain_device.hpp"

#include <algorithm>

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_programs = 1024;
constexpr std::size_t max_lists = 1 << 18;

} // namespace

any_kernel grain_device::kernel(const std::string& type, const source& code,
                                const std::string& entry) {
  const auto hash = std::hash<std::string>{}(code.text);
  const std::scoped_lock lock(mutex_);
  warm_types_.insert(type);
  const auto [first, last] = programs_.equal_range(hash);
  auto shelved =
      std::find_if(first, last, [&](const auto& each) { return each.second.code == code; });
  if (shelved == last) {
    if (programs_.size() >= max_programs) {
      programs_.clear();
    }
    shelved = programs_.emplace(
        hash, shelved_program{
                  code, client.compile(code, {.architecture = handle.info().target.architecture})});
  }
  auto& kernels = shelved->second.kernels;
  const auto known = kernels.find(entry);
  return known != kernels.end()
             ? known->second
             : kernels.emplace(entry, shelved->second.built.entry(entry)).first->second;
}

std::vector<std::string> grain_device::warm_types() const {
  const std::scoped_lock lock(mutex_);
  return {warm_types_.begin(), warm_types_.end()};
}

bool grain_device::has_replayed(messages::resource_id list) const {
  const std::scoped_lock lock(mutex_);
  return replayed_lists_.contains(list);
}

void grain_device::note_replayed(messages::resource_id list) {
  const std::scoped_lock lock(mutex_);
  if (replayed_lists_.size() >= max_lists) {
    replayed_lists_.clear();
  }
  replayed_lists_.insert(list);
}

} // namespace gpubridge::actors
