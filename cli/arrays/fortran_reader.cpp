#include "cli/arrays/fortran_reader.hpp"

#include <algorithm>
#include <cstdlib>

#include <fcntl.h>

#include <fmt/format.h>

#include "os/files.hpp"
#include "os/system_error.hpp"

namespace gpubridge::cli {

namespace {

result<os::unique_fd> reserve_temporary_file(std::uint64_t size_bytes) {
  // Not /tmp, which is often held in memory.
  const char* chosen = std::getenv("TMPDIR");
  const std::string folder = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  auto name = folder + "/gpubridge-XXXXXX";
  os::unique_fd file(::mkostemp(name.data(), O_CLOEXEC));
  if (file && ::unlink(name.c_str()) == 0 &&
      (::fallocate(file.get(), 0, 0, static_cast<off_t>(size_bytes)) == 0 || errno == EOPNOTSUPP)) {
    return file;
  }
  const int cause = errno;
  return os::system_failure(fmt::format("reordering it from Fortran order needs {} bytes in {} "
                                        "(set TMPDIR to use another folder)",
                                        size_bytes, folder),
                            cause);
}

} // namespace

result<fortran_reader> fortran_reader::open(input_file file, std::size_t element_bytes,
                                            const array_shape& shape,
                                            const reorder_limits& limits) {
  const tiling tiles(shape, limits.tile_bytes / element_bytes, limits.run_bytes / element_bytes);
  if (tiles.count() > 1 && !file.remaining()) {
    return fail(errc::unsupported,
                fmt::format("an array in Fortran order of more than {} bytes cannot be read from "
                            "a pipe; save it to a file, or in C order",
                            limits.tile_bytes));
  }
  fortran_reader reader(std::move(file), element_bytes, tiles);
  if (!tiles.follows_c_order()) {
    auto reserved = reserve_temporary_file(volume(shape) * element_bytes);
    if (!reserved) {
      return fail(reserved.error());
    }
    reader.reserved_ = std::move(*reserved);
  }
  return reader;
}

result<std::size_t> fortran_reader::read(std::span<std::byte> to) {
  if (reserved_) {
    if (auto done = rewrite(); !done) {
      return fail(done.error());
    }
  }
  if (rewritten_) {
    return rewritten_->read(to);
  }
  std::size_t filled = 0;
  while (filled < to.size()) {
    if (handed_out_ == transposed_.size()) {
      if (next_tile_ == tiles_.count()) {
        break;
      }
      if (auto loaded = load(tiles_.at(next_tile_++)); !loaded) {
        return fail(loaded.error());
      }
    }
    const auto count = std::min(to.size() - filled, transposed_.size() - handed_out_);
    std::copy_n(&transposed_[handed_out_], count, &to[filled]);
    handed_out_ += count;
    filled += count;
  }
  return filled;
}

result<void> fortran_reader::load(const tile& part) {
  const auto read_run = [&](std::uint64_t offset, std::span<std::byte> run) -> result<void> {
    file_.seek(data_start_ + offset);
    const auto filled = file_.read(run);
    if (filled && *filled < run.size()) {
      return fail(errc::corrupt, "it is cut off: the data ends before the array does");
    }
    return filled.map([](std::size_t) {});
  };
  transposed_.resize(volume(part.lengths) * element_bytes_);
  auto loaded = read_fortran_tile(tiles_.shape(), part, read_run, stored_, transposed_);
  handed_out_ = loaded ? 0 : transposed_.size();
  return loaded;
}

result<void> fortran_reader::rewrite() {
  std::span<const std::byte> rest;
  const auto write_run = [&](std::uint64_t first, std::uint64_t count) {
    const auto run = rest.first(count * element_bytes_);
    rest = rest.subspan(run.size());
    return os::write_at(reserved_.get(), first * element_bytes_, run)
               ? result<void>()
               : os::system_failure("cannot write the temporary file that reorders it");
  };
  for (std::uint64_t index = 0; index < tiles_.count(); ++index) {
    const auto part = tiles_.at(index);
    auto written = load(part).and_then([&] {
      rest = transposed_;
      return for_each_run(tiles_.shape(), part, axis_order::c, write_run);
    });
    if (!written) {
      return written;
    }
  }
  stored_ = bytes();
  transposed_ = bytes();
  return input_file::adopt(std::move(reserved_)).map([&](input_file file) {
    rewritten_ = std::move(file);
  });
}

} // namespace gpubridge::cli
