#include "messages/array_file.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "messages/safetensors.hpp"
#include "messages/tiling.hpp"
#include "os/sha256.hpp"
#include "os/system_error.hpp"

namespace gpubridge {

namespace {

constexpr std::uint32_t max_header_bytes = 1 << 20;
constexpr std::uint64_t sampled_bytes = 64 << 10;

} // namespace

result<array_file> array_file::open(const std::filesystem::path& path,
                                    const messages::file_format& format) {
  array_file opened;
  opened.name_ = path;
  // Opening a pipe would wait for its writer.
  opened.file_.reset(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!opened.file_ || ::fstat(opened.file_.get(), &status) != 0) {
    return os::system_failure("cannot read " + opened.name_);
  }
  if (!S_ISREG(status.st_mode)) {
    return fail(errc::io, opened.name_ + " is not a regular file");
  }
  opened.modified_ = status.st_mtim;
  return opened.locate(format, status.st_size)
      .and_then([&] { return opened.take_fingerprint(status.st_size); })
      .map([&] { return std::move(opened); });
}

result<void> array_file::locate(const messages::file_format& format, std::uint64_t file_bytes) {
  using enum messages::file_format::kind;
  const auto found = format.of == raw           ? locate_raw(format, file_bytes)
                     : format.of == safetensors ? locate_tensor(format.tensor, file_bytes)
                                                : locate_npy();
  return found.map([this] {
    facts_ = {.type = header_.type,
              .rows = header_.shape.empty() ? 1 : header_.shape.front(),
              .shape = header_.shape};
    for (std::size_t axis = 1; axis < header_.shape.size(); ++axis) {
      facts_.row_length *= header_.shape[axis];
    }
  });
}

result<void> array_file::locate_raw(const messages::file_format& format, std::uint64_t file_bytes) {
  if (format.type == dtype::opaque || format.type > dtype::c128) {
    return fail(errc::invalid_argument, name_ + ": raw data needs a type of numbers");
  }
  std::array<char, npy_magic.size()> start{};
  if (format.offset_bytes == 0 && read_at(0, std::as_writable_bytes(std::span(start))) &&
      std::string_view(start.data(), start.size()) == npy_magic) {
    return fail(errc::invalid_argument, name_ + " is a .npy file, not raw data");
  }
  const auto each = size_of(format.type);
  if (format.offset_bytes > file_bytes || (file_bytes - format.offset_bytes) % each != 0) {
    return fail(errc::corrupt,
                fmt::format("{} has {} bytes, which from byte {} on are no whole number of {} "
                            "values: it is cut off, or of another type",
                            name_, file_bytes, format.offset_bytes, to_string(format.type)));
  }
  data_offset_ = format.offset_bytes;
  header_ = {.type = format.type, .shape = {(file_bytes - data_offset_) / each}};
  return {};
}

result<void> array_file::locate_tensor(const std::string& tensor, std::uint64_t file_bytes) {
  std::uint64_t position = 0;
  const auto next = [&](std::size_t count) {
    std::string text(std::min<std::uint64_t>(count, file_bytes - position), ' ');
    position += text.size();
    return read_at(position - text.size(), std::as_writable_bytes(std::span(text))).map([&] {
      return std::move(text);
    });
  };
  auto found = find_tensor(next, tensor, file_bytes);
  if (!found) {
    return fail(found.error().code, name_ + ": " + found.error().message);
  }
  header_ = std::move(found->header);
  data_offset_ = position + found->skipped_bytes;
  return {};
}

result<void> array_file::locate_npy() {
  // The magic, two bytes of version, and a length of two bytes in version 1 and four in the later.
  std::array<char, npy_magic.size() + 6> start{};
  if (!read_at(0, std::as_writable_bytes(std::span(start))) ||
      std::string_view(start.data(), npy_magic.size()) != npy_magic) {
    return fail(errc::corrupt, name_ + " is not a .npy file");
  }
  const int version = static_cast<unsigned char>(start[npy_magic.size()]);
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &start[npy_magic.size() + 2], length_bytes);
  if (version < 1 || version > 3 || length > max_header_bytes) {
    return fail(errc::unsupported, fmt::format("{} has .npy version {} and a header of {} bytes",
                                               name_, version, length));
  }
  std::string dictionary(length, ' ');
  data_offset_ = npy_magic.size() + 2 + length_bytes + length;
  return read_at(data_offset_ - length, std::as_writable_bytes(std::span(dictionary)))
      .and_then([&]() -> result<void> {
        // A transfer that converted line ends shifts the data, and shows here.
        if (!dictionary.ends_with('\n')) {
          return fail(errc::corrupt,
                      name_ + ": the .npy header is damaged: it does not end with a newline");
        }
        auto parsed = parse_npy_header(dictionary);
        if (!parsed) {
          return fail(parsed.error().code, name_ + ": " + parsed.error().message);
        }
        header_ = std::move(*parsed);
        return {};
      });
}

result<void> array_file::take_fingerprint(std::uint64_t file_bytes) {
  const auto needed = data_offset_ + size_in_bytes(header_.type, header_.shape).value_or(0);
  if (file_bytes < needed) {
    return fail(errc::corrupt,
                fmt::format("{} is cut off: it has {} of {} bytes", name_, file_bytes, needed));
  }
  const auto each = std::min(sampled_bytes, file_bytes);
  bytes ends(2 * each);
  return read_at(0, std::span(ends).first(each))
      .and_then([&] { return read_at(file_bytes - each, std::span(ends).last(each)); })
      .map([&] { facts_.fingerprint = fmt::format("{} {}", file_bytes, os::sha256_hex(ends)); });
}

result<void> array_file::read(std::uint64_t first, std::span<std::byte> to) const {
  const auto element_bytes = size_of(header_.type);
  auto outcome = header_.fortran_order && facts_.row_length > 1
                     ? read_fortran(first, to)
                     : read_at(data_offset_ + (first * element_bytes), to);
  make_native(header_, to);
  return outcome;
}

result<void> array_file::check_unchanged() const {
  struct stat status{};
  if (::fstat(file_.get(), &status) != 0) {
    return os::system_failure("cannot read " + name_);
  }
  if (status.st_mtim.tv_sec != modified_.tv_sec || status.st_mtim.tv_nsec != modified_.tv_nsec) {
    return fail(errc::corrupt, name_ + " has changed while it was being loaded");
  }
  return {};
}

result<void> array_file::read_fortran(std::uint64_t first, std::span<std::byte> to) const {
  const auto element_bytes = size_of(header_.type);
  const auto read_run = [&](std::uint64_t offset, std::span<std::byte> run) {
    return read_at(data_offset_ + offset, run);
  };
  for (bytes scratch; !to.empty();) {
    const auto part = leading_tile(header_.shape, first, to.size() / element_bytes);
    const auto piece = to.first(volume(part.lengths) * element_bytes);
    if (auto read = read_fortran_tile(header_.shape, part, read_run, scratch, piece); !read) {
      return read;
    }
    first += volume(part.lengths);
    to = to.subspan(piece.size());
  }
  return {};
}

result<void> array_file::read_at(std::uint64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const auto count = ::pread(file_.get(), to.data(), to.size(), static_cast<off_t>(offset));
    if (count <= 0) {
      return count == 0 ? fail(errc::corrupt, name_ + " is cut off")
                        : os::system_failure("cannot read " + name_);
    }
    offset += count;
    to = to.subspan(count);
  }
  return {};
}

} // namespace gpubridge
