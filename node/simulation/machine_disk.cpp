#include "node/simulation/machine_disk.hpp"

#include <utility>

#include "node/simulation/sqlite_files.hpp"
#include "os/system_error.hpp"

namespace gpubridge::testing {

namespace {

namespace fs = std::filesystem;

result<void> outcome_of(int number, const char* what, const fs::path& name) {
  return number == 0 ? result<void>() : os::system_failure(what + name.string(), number);
}

} // namespace

void machine_disk::interrupt_after(unsigned count, std::function<void()> on_due) {
  writes_left_ = count;
  on_due_ = std::move(on_due);
}

void machine_disk::detach() {
  is_detached_ = true;
  on_due_ = nullptr;
  for (const auto& each : std::exchange(holds_, {})) {
    each->reset();
  }
}

int machine_disk::admit(bool takes_room) {
  if (on_due_ && writes_left_-- == 0) {
    std::exchange(on_due_, nullptr)();
  }
  if (is_detached_) {
    return EIO;
  }
  return takes_room && is_full ? ENOSPC : 0;
}

int machine_disk::why_absent() const {
  return is_detached_ ? EIO : ENOENT;
}

file_system::shared_entry machine_disk::find(const path& name) const {
  return is_detached_ ? nullptr : shared_.find(name);
}

int machine_disk::bind(const path& name, file_system::shared_entry target) {
  if (const int problem = admit(target != nullptr); problem != 0) {
    return problem;
  }
  const auto folder = find(name.parent_path());
  if (!folder) {
    return ENOENT;
  }
  shared_.bind(machine_, folder, {{name.filename(), std::move(target)}});
  return 0;
}

int machine_disk::create(const path& file, file_system::shared_entry& made) {
  made = shared_.make(false);
  return file.empty() ? 0 : bind(file, made);
}

int machine_disk::write_at(const file_system::shared_entry& file, std::uint64_t offset,
                           std::string_view data) {
  const int problem = admit(offset + data.size() > file->content.size());
  if (problem == 0) {
    shared_.write(machine_, file, offset, data);
  }
  return problem;
}

int machine_disk::resize(const file_system::shared_entry& file, std::uint64_t size_bytes) {
  const int problem = admit(size_bytes > file->content.size());
  if (problem == 0) {
    shared_.resize(machine_, file, size_bytes);
  }
  return problem;
}

int machine_disk::sync(const file_system::entry& changed) {
  const int problem = admit(false);
  if (problem == 0) {
    shared_.sync(changed);
  }
  return problem;
}

fs::file_type machine_disk::type_of(const path& name) {
  if (const auto found = find(name)) {
    return found->is_folder ? fs::file_type::directory : fs::file_type::regular;
  }
  return is_detached_ ? fs::file_type::none : fs::file_type::not_found;
}

os::folder_id machine_disk::id_of(const path& folder) {
  const auto found = find(folder);
  return {found ? found->inode : 0};
}

result<std::vector<std::string>> machine_disk::list(const path& folder) {
  const auto found = find(folder);
  if (!found) {
    return os::system_failure("cannot read " + folder.string(), why_absent());
  }
  std::vector<std::string> names;
  for (const auto& [name, target] : found->names) {
    names.push_back(name);
  }
  return names;
}

result<std::string> machine_disk::read(const path& file, std::uint64_t max_bytes) {
  const auto found = find(file);
  if (!found || found->content.size() > max_bytes) {
    return os::system_failure("cannot read " + file.string(), found ? EFBIG : why_absent());
  }
  return found->content;
}

result<void> machine_disk::write(const path& file, std::span<const std::byte> content) {
  const auto made = shared_.make(false);
  made->content.assign(reinterpret_cast<const char*>(content.data()), content.size());
  return outcome_of(bind(file, made), "cannot write ", file);
}

result<void> machine_disk::touch(const path& file) {
  return outcome_of(find(file) ? 0 : bind(file, shared_.make(false)), "cannot make ", file);
}

result<void> machine_disk::make_folder(const path& folder, fs::perms /*allowed*/) {
  return outcome_of(find(folder) ? 0 : bind(folder, shared_.make(true)), "cannot make the folder ",
                    folder);
}

bool machine_disk::rename(const path& from, const path& to) {
  const auto moved = admit(false) == 0 ? find(from) : nullptr;
  if (moved && from != to) {
    shared_.bind(machine_, find(from.parent_path()),
                 {{from.filename(), nullptr}, {to.filename(), moved}});
  }
  return moved != nullptr;
}

void machine_disk::remove(const path& name) {
  if (const auto found = find(name);
      found && found->names.empty() && bind(name, nullptr) == 0 && found->is_folder) {
    shared_.sync(*found); // Or the list of its changes would keep each removed file for ever.
  }
}

result<void> machine_disk::sync_folder(const path& folder) {
  const auto found = find(folder);
  return outcome_of(found ? sync(*found) : why_absent(), "cannot write to ", folder);
}

std::shared_ptr<void> machine_disk::hold(const path& folder) {
  const auto found = find(folder);
  if (!found) {
    return nullptr;
  }
  ++found->holds;
  const auto held = holds_.emplace_back(
      std::make_shared<std::shared_ptr<void>>(nullptr, [found](void*) { --found->holds; }));
  return {nullptr, [held](void*) { held->reset(); }};
}

bool machine_disk::is_held(const path& folder) {
  const auto found = find(folder);
  return found && found->holds != 0;
}

const char* machine_disk::sqlite_vfs() {
  return simulated_sqlite_vfs();
}

} // namespace gpubridge::testing
