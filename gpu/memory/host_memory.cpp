#include "gpu/memory/host_memory.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>

#include <fmt/core.h>
#include <unistd.h>

#include "os/allotment.hpp"

namespace gpubridge::gpu {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t mib = std::uint64_t{1} << 20U;
constexpr std::uint64_t max_allowance_bytes = 64 * mib;
constexpr std::chrono::seconds max_measurement_age{1};

/// Nothing for a missing file, and for "max".
std::optional<std::uint64_t> number_in(const fs::path& file) {
  std::uint64_t value = 0;
  return std::ifstream(file) >> value ? std::optional(value) : std::nullopt;
}

/// From a file whose lines start with a name and a number.
std::optional<std::uint64_t> number_in(const fs::path& file, const std::string& name) {
  std::ifstream lines(file);
  std::string word;
  for (std::uint64_t value = 0; lines >> word >> value;) {
    if (word == name) {
      return value;
    }
    lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return std::nullopt;
}

std::uint64_t less(std::uint64_t amount, std::uint64_t taken) {
  return amount - std::min(amount, taken);
}

std::uint64_t physical_kib() {
  return static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)) / 1024;
}

} // namespace

host_memory::host_memory(const fs::path& root)
    : meminfo_(root / "proc/meminfo"),
      total_bytes_(number_in(meminfo_, "MemTotal:").value_or(physical_kib()) * 1024) {
  for (const auto& folder : os::control_groups("memory", root)) {
    groups_.push_back({folder / "memory.max", folder / "memory.current", ""});
    groups_.push_back(
        {folder / "memory.limit_in_bytes", folder / "memory.usage_in_bytes", "total_"});
  }
  std::erase_if(groups_, [&](const control_group& group) {
    return number_in(group.limit).value_or(total_bytes_) >= total_bytes_;
  });
  total_bytes_ = std::min(total_bytes_, os::allotted_memory_bytes(root).value_or(total_bytes_));
}

std::uint64_t host_memory::reserve_bytes() const {
  return std::min({total_bytes_ / 2, 256 * mib + total_bytes_ / 16, 4096 * mib});
}

void host_memory::measure() {
  auto available_bytes = number_in(meminfo_, "MemAvailable:").value_or(total_bytes_ / 1024) * 1024;
  for (const control_group& group : groups_) {
    // The usage includes cached files, which the kernel drops before it kills.
    const auto stat = group.usage.parent_path() / "memory.stat";
    const auto cached_bytes = number_in(stat, group.prefix + "active_file").value_or(0) +
                              number_in(stat, group.prefix + "inactive_file").value_or(0);
    const auto used_bytes = less(number_in(group.usage).value_or(0), cached_bytes);
    const auto limit_bytes = number_in(group.limit).value_or(UINT64_MAX);
    available_bytes = std::min(available_bytes, less(limit_bytes, used_bytes));
  }
  // The node has taken some of its reserve by now.
  spare_bytes_ = less(available_bytes, reserve_bytes() / 2);
  allowance_bytes_ = std::min(spare_bytes_ / 16, max_allowance_bytes);
  measured_ = std::chrono::steady_clock::now();
}

result<void> host_memory::book(std::uint64_t now_bytes, std::uint64_t later_bytes) {
  const std::lock_guard lock(mutex_);
  if (now_bytes > allowance_bytes_ || now_bytes + later_bytes > spare_bytes_ ||
      std::chrono::steady_clock::now() > measured_ + max_measurement_age) {
    measure();
  }
  if (now_bytes + later_bytes > spare_bytes_) {
    return fail(errc::out_of_memory,
                fmt::format("the machine{} has only {} bytes free for buffers",
                            groups_.empty() ? "" : ", or the node's control group,", spare_bytes_));
  }
  spare_bytes_ -= now_bytes;
  allowance_bytes_ = less(allowance_bytes_, now_bytes);
  return {};
}

} // namespace gpubridge::gpu
