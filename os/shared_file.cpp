#include "os/shared_file.hpp"

#include <filesystem>
#include <limits>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fmt/core.h>

#include "os/ids.hpp"
#include "os/system_error.hpp"

namespace gpubridge::os {

namespace {

constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

tl::unexpected<error> out_of_reach() {
  return fail(errc::unsupported, "the two are not processes of one user on one machine");
}

bool lock_byte(const unique_fd& file, std::uint64_t mark, short type) {
  struct flock range{};
  range.l_type = type;
  range.l_start = static_cast<off_t>(mark % std::numeric_limits<off_t>::max());
  range.l_len = 1;
  return ::fcntl(file.get(), F_OFD_SETLK, &range) == 0;
}

} // namespace

result<unique_fd> create_shared_file(const char* kind, std::size_t size_bytes,
                                     shared_file_offer& offer) {
  unique_fd file(::memfd_create(kind, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  offer = {::getpid(), file.get(), {random_number(), random_number()}};
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(size_bytes)) != 0 ||
      ::pwrite(file.get(), offer.secret.data(), sizeof offer.secret, 0) != sizeof offer.secret ||
      ::fcntl(file.get(), F_ADD_SEALS, seals) != 0) {
    return system_failure("cannot make shared memory", errno, errc::out_of_memory);
  }
  return file;
}

result<unique_fd> open_shared_file(const char* kind, std::size_t size_bytes,
                                   const shared_file_offer& offer) {
  // A path alone has no effect on whatever it leads to, and stays the same while it is looked at.
  const unique_fd place(::open(
      fmt::format("/proc/{}/fd/{}", offer.process, offer.descriptor).c_str(), O_PATH | O_CLOEXEC));
  const auto own_path = fmt::format("/proc/self/fd/{}", place.get());
  std::error_code absent;
  struct stat facts{};
  if (!place || ::fstat(place.get(), &facts) != 0 || !S_ISREG(facts.st_mode) ||
      facts.st_uid != ::geteuid() || facts.st_size != static_cast<off_t>(size_bytes) ||
      std::filesystem::read_symlink(own_path, absent) != fmt::format("/memfd:{} (deleted)", kind)) {
    return out_of_reach();
  }
  unique_fd file(::open(own_path.c_str(), O_RDWR | O_CLOEXEC));
  decltype(offer.secret) found{};
  if (!file || (::fcntl(file.get(), F_GET_SEALS) & seals) != seals ||
      ::pread(file.get(), found.data(), sizeof found, 0) != sizeof found || found != offer.secret) {
    return out_of_reach();
  }
  return file;
}

bool set_mark(const unique_fd& file, std::uint64_t mark) {
  return lock_byte(file, mark, F_RDLCK);
}

void clear_mark(const unique_fd& file, std::uint64_t mark) {
  lock_byte(file, mark, F_UNLCK);
}

bool bar_mark(const unique_fd& file, std::uint64_t mark) {
  return lock_byte(file, mark, F_WRLCK);
}

} // namespace gpubridge::os
