#include "cluster/store/rendezvous_file.hpp"

#include <array>
#include <cstdio>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fmt/core.h>

#include "os/clock.hpp"
#include "os/files.hpp"
#include "os/system_error.hpp"
#include "os/text.hpp"
#include "os/thread.hpp"

namespace gpubridge::net {

namespace {

namespace fs = std::filesystem;

constexpr std::string_view signature = "gpubridge rendezvous 1 ";
constexpr std::size_t max_file_bytes = 4096;
constexpr std::chrono::milliseconds poll_interval{20};

std::optional<rendezvous_record> parse(std::string_view text) {
  if (trimmed(text).empty()) {
    return rendezvous_record{};
  }
  const auto address = take_until(text, '\n');
  if (!contains(address, ":") || !consume(text, signature)) {
    return std::nullopt;
  }
  const auto incarnation = whole_number<std::uint64_t>(take_until(text, ' '), 16).value_or(0);
  if (incarnation == 0) {
    return std::nullopt;
  }
  return rendezvous_record{std::string(address), incarnation, std::string(trimmed(text))};
}

std::chrono::nanoseconds since_epoch(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Nothing for a missing file.
result<std::optional<std::uint64_t>> incarnation_in(const fs::path& file) {
  return read_rendezvous(file).map([](const std::optional<rendezvous_state>& found) {
    return found ? std::optional(found->record.incarnation) : std::nullopt;
  });
}

/// Unless `name` exists. NFS may say that it does when it repeats a request that has succeeded, so
/// the caller reads it to know.
result<void> link_record(const rendezvous_record& own, const fs::path& file, const fs::path& name) {
  const auto draft = fmt::format("{}.draft-{:x}", file.string(), own.incarnation);
  const auto text =
      fmt::format("{}\n{}{:x} {}\n", own.address, signature, own.incarnation, own.host_name);
  return os::write_file(draft, std::as_bytes(std::span(text))).and_then([&] {
    result<void> linked;
    if (::link(draft.c_str(), name.c_str()) != 0 && errno != EEXIST) {
      linked = os::system_failure("cannot make the hard link " + name.string());
    }
    ::unlink(draft.c_str());
    return linked;
  });
}

} // namespace

std::optional<fs::path> rendezvous_path(std::string_view address) {
  if (!consume(address, rendezvous_scheme) || std::ranges::all_of(address, is_digit)) {
    return std::nullopt;
  }
  return address;
}

result<std::optional<rendezvous_state>> read_rendezvous(const fs::path& file) {
  // NFS asks its server about a folder or file that is opened, and may answer `stat` from a cache.
  const os::unique_fd folder(
      ::open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const os::unique_fd opened(::open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  std::string text(max_file_bytes, '\0');
  const bool is_open = opened && ::fstat(opened.get(), &status) == 0;
  const auto size = !is_open                  ? -1
                    : S_ISREG(status.st_mode) ? ::read(opened.get(), text.data(), text.size())
                                              : 0;
  if (size < 0) {
    if (errno == ENOENT || errno == ESTALE) {
      return std::nullopt;
    }
    return os::system_failure("cannot read the rendezvous file " + file.string());
  }
  text.resize(size);
  auto record = S_ISREG(status.st_mode) ? parse(text) : std::nullopt;
  if (!record) {
    return fail(errc::invalid_argument,
                file.string() + " is not a rendezvous file; remove it, or name another");
  }
  return rendezvous_state{std::move(*record), since_epoch(status.st_mtim),
                          since_epoch(status.st_ctim)};
}

result<void> propose_rendezvous(const fs::path& file, std::optional<std::uint64_t> replaced,
                                const rendezvous_record& own, std::chrono::milliseconds patience) {
  if (!replaced) {
    return link_record(own, file, file);
  }
  const fs::path successor = fmt::format("{}.after-{:x}", file.string(), *replaced);
  const auto holder =
      link_record(own, file, successor).and_then([&] { return incarnation_in(successor); });
  if (!holder || !*holder) {
    return holder.map([](const auto&) {});
  }
  const bool is_own = *holder == own.incarnation;
  for (const auto end = os::now() + patience; !is_own && os::now() < end;) {
    os::sleep_for(poll_interval);
    if (incarnation_in(successor) != holder) {
      return {};
    }
  }
  return incarnation_in(file).and_then([&](std::optional<std::uint64_t> present) -> result<void> {
    if (present != replaced) {
      ::unlink(successor.c_str());
    } else if (std::rename(successor.c_str(), file.c_str()) != 0 && errno != ENOENT) {
      return os::system_failure("cannot replace the rendezvous file " + file.string());
    }
    return {};
  });
}

result<void> touch_rendezvous(const fs::path& file, bool is_first) {
  // Either moves the time of the last change of status.
  const std::array<timespec, 2> times{{{0, UTIME_NOW}, {0, is_first ? UTIME_NOW : UTIME_OMIT}}};
  if (::utimensat(AT_FDCWD, file.c_str(), times.data(), 0) != 0) {
    return os::system_failure("cannot touch the rendezvous file " + file.string());
  }
  return {};
}

} // namespace gpubridge::net
