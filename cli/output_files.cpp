#include "cli/output_files.hpp"

#include <algorithm>

namespace gpubridge::cli {

output_files::~output_files() {
  const std::scoped_lock lock(mutex_);
  drafts_.clear();
}

void output_files::discard_for_good() {
  // A commit may be stuck on a pipe that nobody drains.
  constexpr std::chrono::seconds wait_for_commit{2};
  // The mutex stays locked, so that the command can neither go on nor make a new draft.
  if (mutex_.try_lock_for(wait_for_commit)) {
    drafts_.clear();
  }
}

result<std::size_t> output_files::create(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::error_code unresolved;
  if (std::ranges::any_of(
          sources_, [&](const auto& each) { return fs::equivalent(path, each, unresolved); })) {
    return fail(errc::invalid_argument, "the output " + path.string() + " is the kernel's source");
  }
  auto resolved = fs::weakly_canonical(fs::absolute(path, unresolved), unresolved);
  const std::scoped_lock lock(mutex_);
  if (!unresolved && std::ranges::count(drafts_, resolved, &draft::resolved_path) > 0 &&
      !fs::is_other(resolved, unresolved)) {
    return fail(errc::invalid_argument, path.string() + " is named as an output twice");
  }
  return os::atomic_file::create(path).map([&](os::atomic_file file) {
    drafts_.push_back({std::move(resolved), std::move(file)});
    return drafts_.size() - 1;
  });
}

result<void> output_files::append(std::size_t file, std::span<const std::byte> data) {
  const std::scoped_lock lock(mutex_);
  return drafts_.at(file).file.append(data);
}

result<void> output_files::commit() {
  const std::scoped_lock lock(mutex_);
  for (auto& each : drafts_) {
    if (auto committed = each.is_apart ? result<void>() : each.file.commit(); !committed) {
      return committed;
    }
  }
  return {};
}

result<std::size_t> output_files::create_apart(const std::filesystem::path& path) {
  return create(path).map([this](std::size_t file) {
    const std::scoped_lock lock(mutex_);
    drafts_[file].is_apart = true;
    return file;
  });
}

result<void> output_files::commit_apart(std::size_t file) {
  const std::scoped_lock lock(mutex_);
  return drafts_.at(file).file.commit();
}

} // namespace gpubridge::cli
