#include "node/simulation/file_system.hpp"

#include <ranges>
#include <utility>

namespace gpubridge::testing {

namespace {

/// Gives what the name stood for.
file_system::shared_entry rebind(file_system::entry& folder, const file_system::binding& wanted) {
  const auto& [name, target] = wanted;
  auto earlier = std::exchange(folder.names[name], target);
  if (!target) {
    folder.names.erase(name);
  }
  return earlier;
}

} // namespace

file_system::shared_entry file_system::find(const std::filesystem::path& name) const {
  auto found = root_;
  for (const auto& part : name.relative_path()) {
    const auto next = found->names.find(part.native());
    if (next == found->names.end()) {
      return nullptr;
    }
    found = next->second;
  }
  return found;
}

file_system::shared_entry file_system::make(bool is_folder) {
  return std::make_shared<entry>(entry{++last_inode_, is_folder});
}

void file_system::bind(std::size_t machine, const shared_entry& folder,
                       std::vector<binding> bindings) {
  apply(folder, naming{machine, std::move(bindings)});
}

void file_system::write(std::size_t machine, const shared_entry& file, std::uint64_t offset,
                        std::string_view data) {
  if (!data.empty()) {
    apply(file, writing{machine, offset, std::string(data)});
  }
}

void file_system::resize(std::size_t machine, const shared_entry& file, std::uint64_t size_bytes) {
  apply(file, writing{machine, size_bytes, {}});
}

void file_system::sync(const entry& changed) {
  unsynced_.erase(changed.inode);
}

file_system::unsynced& file_system::changes_to(const shared_entry& changed) {
  return unsynced_.try_emplace(changed->inode, unsynced{changed}).first->second;
}

void file_system::apply(const shared_entry& folder, naming change) {
  change.before.clear();
  for (const auto& each : change.after) {
    change.before.emplace_back(each.first, rebind(*folder, each));
  }
  changes_to(folder).namings.push_back(std::move(change));
}

void file_system::apply(const shared_entry& file, writing change) {
  auto& content = file->content;
  const auto& data = change.data;
  change.size_before = content.size();
  change.overwritten = content.substr(std::min(change.offset, change.size_before),
                                      data.empty() ? std::string::npos : data.size());
  content.resize(data.empty() ? change.offset
                              : std::max(change.size_before, change.offset + data.size()));
  content.replace(change.offset, data.size(), data);
  changes_to(file).writings.push_back(std::move(change));
}

/// Goes back to what is synced, and makes again the changes that are not lost.
void file_system::cut_power(std::size_t machine, dice& chance) {
  const bool loses_all = chance.one_in(2);
  const auto redo = [&](const shared_entry& changed, auto& changes) {
    for (auto& change : changes) {
      if (change.machine == machine && (loses_all || chance.one_in(2))) {
        continue;
      }
      // What outlasts the cut is on the disk.
      change.machine = change.machine == machine ? SIZE_MAX : change.machine;
      apply(changed, std::move(change));
    }
  };
  for (auto& [inode, changes] : std::exchange(unsynced_, {})) {
    const auto changed = changes.changed.lock();
    if (!changed) {
      continue;
    }
    for (const auto& change : std::views::reverse(changes.namings)) {
      for (const auto& earlier : change.before) {
        rebind(*changed, earlier);
      }
    }
    for (const auto& change : std::views::reverse(changes.writings)) {
      changed->content.resize(change.size_before);
      changed->content.replace(std::min(change.offset, change.size_before),
                               change.overwritten.size(), change.overwritten);
    }
    redo(changed, changes.namings);
    redo(changed, changes.writings);
  }
}

} // namespace gpubridge::testing
