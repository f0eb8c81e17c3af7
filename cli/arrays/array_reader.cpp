#include "cli/arrays/array_reader.hpp"

#include <algorithm>
#include <cstring>

#include <fmt/format.h>

#include "messages/safetensors.hpp"

namespace gpubridge::cli {

namespace {

/// Only the headers of structured arrays come near it.
constexpr std::size_t max_header_bytes = std::size_t{1} << 20U;

error in_file(const std::string& name, error failure) {
  failure.message = name + ": " + failure.message;
  return failure;
}

tl::unexpected<error> cut_off(std::uint64_t expected_bytes, std::uint64_t found_bytes) {
  return fail(errc::corrupt, fmt::format("it is cut off: {} of its {} bytes of data are there",
                                         found_bytes, expected_bytes));
}

result<void> check_whole_elements(std::uint64_t size_bytes, dtype type) {
  if (size_bytes % size_of(type) != 0) {
    return fail(errc::corrupt,
                fmt::format("its {} bytes are not a whole number of {} values: it is cut off, or "
                            "of another type",
                            size_bytes, to_string(type)));
  }
  return {};
}

/// Why a file that begins with `start` is not .npy.
tl::unexpected<error> refuse_format(std::string_view start) {
  if (start.empty()) {
    return fail(errc::corrupt, "it is empty, not a .npy file");
  }
  if (npy_magic.starts_with(start)) {
    return fail(errc::corrupt, "it is cut off within its header");
  }
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) {
    return fail(errc::unsupported, "it is a .npz archive; unzip it and name one of its .npy files");
  }
  if (start.starts_with("\x1f\x8b")) {
    return fail(errc::unsupported, "it is compressed with gzip; unpack it first");
  }
  return fail(errc::invalid_argument,
              "it is not a .npy file: it does not start with NumPy's magic string");
}

result<std::string> read_header_part(input_file& file, std::size_t count) {
  auto text = file.read_text(count);
  if (text && text->size() < count) {
    return fail(errc::corrupt, "it is cut off within its header");
  }
  return text;
}

/// Reads the version and the length that follow the magic string.
result<std::size_t> read_header_length(input_file& file) {
  const auto version = read_header_part(file, 2);
  if (!version) {
    return fail(version.error());
  }
  const auto major = static_cast<std::uint8_t>(version->front());
  const auto minor = static_cast<std::uint8_t>(version->back());
  if (major < 1 || major > 3 || minor != 0) {
    return fail(errc::unsupported,
                fmt::format("it is .npy version {}.{}; versions 1.0, 2.0 and 3.0 are supported",
                            major, minor));
  }
  return read_header_part(file, major == 1 ? 2 : 4).map([](const std::string& digits) {
    std::size_t length = 0;
    std::memcpy(&length, digits.data(), digits.size());
    return length;
  });
}

result<npy_header> read_header(input_file& file) {
  const auto length = read_header_length(file);
  if (!length) {
    return fail(length.error());
  }
  if (*length > max_header_bytes) {
    return fail(errc::limit_exceeded, fmt::format("its .npy header has {} bytes; the limit is {}",
                                                  *length, max_header_bytes));
  }
  const auto dictionary = read_header_part(file, *length);
  if (!dictionary) {
    return fail(dictionary.error());
  }
  // A transfer that converted line ends shifts the data, and shows here.
  if (!dictionary->ends_with('\n')) {
    return fail(errc::corrupt, "the .npy header is damaged: it does not end with a newline");
  }
  return parse_npy_header(*dictionary);
}

} // namespace

result<array_reader> array_reader::open(const std::filesystem::path& path,
                                        std::optional<dtype> type, const reorder_limits& limits,
                                        const std::string& tensor) {
  const std::string name = path == "-" ? "standard input" : path.string();
  auto file = input_file::open(path);
  if (!file) {
    return fail(in_file(name, file.error()));
  }
  array_reader reader(name, std::move(*file));
  if (auto started = !tensor.empty() || path.extension() == safetensors_extension
                         ? reader.start_tensor(type, tensor)
                         : reader.start(path, type, limits);
      !started) {
    return fail(in_file(name, started.error()));
  }
  return reader;
}

result<void> array_reader::start(const std::filesystem::path& path, std::optional<dtype> type,
                                 const reorder_limits& limits) {
  auto& file = std::get<input_file>(data_);
  const auto magic = file.read_text(npy_magic.size());
  if (!magic) {
    return fail(magic.error());
  }
  if (*magic == npy_magic) {
    return start_npy(type, limits);
  }
  // A damaged NumPy file would otherwise pass for raw data.
  const bool may_be_raw = path.extension() != ".npy" && path.extension() != ".npz";
  if (type && may_be_raw) {
    file.unread(*magic);
    return start_raw(*type);
  }
  auto refusal = refuse_format(*magic);
  if (may_be_raw && refusal.value().code == errc::invalid_argument) {
    refusal.value().message += " (`gpubridge reduce` reads raw data with --dtype)";
  }
  return refusal;
}

result<void> array_reader::check_type(std::optional<dtype> type) const {
  if (type && *type != header_.type) {
    return fail(errc::invalid_argument, fmt::format("it holds {} values, but --dtype says {}",
                                                    to_string(header_.type), to_string(*type)));
  }
  return {};
}

result<void> array_reader::start_tensor(std::optional<dtype> type, const std::string& tensor) {
  auto& file = std::get<input_file>(data_);
  const auto found = find_tensor([&](std::size_t count) { return file.read_text(count); }, tensor,
                                 file.remaining());
  if (!found) {
    return fail(found.error());
  }
  header_ = found->header;
  size_bytes_ = volume(header_.shape) * size_of(header_.type);
  if (file.remaining()) {
    file.seek(file.position() + found->skipped_bytes);
    return check_type(type);
  }
  for (auto left = found->skipped_bytes; left != 0;) {
    const auto skipped = file.read_text(std::min<std::uint64_t>(left, piece_bytes));
    if (!skipped || skipped->empty()) {
      return skipped ? cut_off(*size_bytes_, 0) : fail(skipped.error());
    }
    left -= skipped->size();
  }
  return check_type(type);
}

result<void> array_reader::start_raw(dtype type) {
  has_shape_ = false;
  header_.type = type;
  size_bytes_ = std::get<input_file>(data_).remaining();
  return check_whole_elements(size_bytes_.value_or(0), type);
}

result<void> array_reader::start_npy(std::optional<dtype> type, const reorder_limits& limits) {
  auto& file = std::get<input_file>(data_);
  auto header = read_header(file);
  if (!header) {
    return fail(header.error());
  }
  header_ = std::move(*header);
  if (auto agrees = check_type(type); !agrees) {
    return agrees;
  }
  size_bytes_ = volume(header_.shape) * size_of(header_.type);
  const auto present_bytes = file.remaining().value_or(*size_bytes_);
  if (present_bytes < *size_bytes_) {
    return cut_off(*size_bytes_, present_bytes);
  }
  surplus_bytes_ = present_bytes - *size_bytes_;

  auto long_axes = header_.shape;
  std::erase(long_axes, 1);
  if (!header_.fortran_order || long_axes.size() < 2 || size_bytes_ == 0) {
    return {};
  }
  return fortran_reader::open(std::move(file), size_of(header_.type), long_axes, limits)
      .map([&](fortran_reader reordering) { data_ = std::move(reordering); });
}

result<shared_bytes> array_reader::next() {
  return read_piece().map_error([&](const error& failure) { return in_file(name_, failure); });
}

result<shared_bytes> array_reader::read_piece() {
  const std::size_t wanted =
      size_bytes_ ? std::min<std::uint64_t>(piece_bytes, *size_bytes_ - bytes_read_) : piece_bytes;
  const std::shared_ptr<std::byte[]> storage = std::make_unique_for_overwrite<std::byte[]>(wanted);
  const auto filled =
      std::visit([&](auto& data) { return data.read({storage.get(), wanted}); }, data_);
  if (!filled) {
    return fail(filled.error());
  }
  bytes_read_ += *filled;
  if (size_bytes_ && *filled < wanted) {
    return cut_off(*size_bytes_, bytes_read_);
  }
  return check_whole_elements(bytes_read_, type()).map([&] {
    const std::span piece(storage.get(), *filled);
    make_native(header_, piece);
    return shared_bytes(storage, piece);
  });
}

} // namespace gpubridge::cli
