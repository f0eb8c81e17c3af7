#include "cli/arrays/array_output.hpp"

#include <cmath>

#include "cli/transfers.hpp"
#include "client/arrays/statistics/wanted.hpp"

namespace gpubridge::cli {

namespace {

/// JSON has no NaN or infinities, so those are text.
std::string json_of(const scalar& number) {
  if (const auto part = part_of(number.type); part != number.type) {
    return "{\"real\":" + json_of({part, number.value}) +
           ",\"imag\":" + json_of({part, number.imaginary}) + '}';
  }
  const auto digits = to_string(number);
  if (!std::isfinite(number.as<double>())) {
    return '"' + digits + '"';
  }
  const bool looks_whole =
      is_floating(number.type) && digits.find_first_of(".e") == std::string::npos;
  return looks_whole ? digits + ".0" : digits;
}

} // namespace

bytes stored(const scalar& number) {
  switch (number.type) {
  case dtype::f16: return detail::bytes_of(number.as<half>());
  case dtype::bf16: return detail::bytes_of(number.as<bfloat16>());
  case dtype::f32: return detail::bytes_of(number.as<float>());
  case dtype::f64: return detail::bytes_of(number.as<double>());
  case dtype::c64: return detail::bytes_of(number.as<std::complex<float>>());
  case dtype::c128: return detail::bytes_of(number.as<std::complex<double>>());
  default: break;
  }
  auto whole = detail::bytes_of(number.as<std::uint64_t>());
  whole.resize(size_of(number.type));
  return whole;
}

result<array_output> array_output::open(output_files& files, const std::filesystem::path& path) {
  array_output made(files);
  if (path.empty()) {
    return made;
  }
  return files.create(path).map([&](std::size_t file) {
    made.file_ = file;
    return made;
  });
}

result<void> array_output::add(dtype type, std::span<const std::byte> piece) {
  const bool is_first = std::exchange(type_, type) == dtype::opaque;
  if (is_kept()) {
    kept_.insert(kept_.end(), piece.begin(), piece.end());
  }
  if (!file_) {
    return {};
  }
  return files_->append(*file_, is_first ? format_npy_header(type, shape_) : "").and_then([&] {
    return files_->append(*file_, piece);
  });
}

result<void> array_output::download(const any_sharded& array) {
  set_shape(array.shape());
  auto outcome = array.ready().get().and_then([&] { return add(array.type(), {}); });
  for (const auto& part : array.read_shards()) {
    outcome = outcome.and_then([&] {
      return cli::download(
          part.queue, part.data, "result",
          [&](std::uint64_t, const shared_bytes& piece) { return add(type_, piece.span()); });
    });
  }
  return outcome;
}

scalar array_output::at(std::uint64_t index) const {
  return client::scalar_at(type_, std::span(kept_).subspan(index * size_of(type_)));
}

std::string array_output::text() const {
  const auto in_line = shape_.size() > 1 ? shape_.back() : 1;
  std::string lines;
  for (std::uint64_t index = 0; index < volume(shape_); ++index) {
    lines += to_string(at(index)) + ((index + 1) % in_line == 0 ? '\n' : ' ');
  }
  return lines;
}

std::string array_output::json() const {
  std::string lists;
  std::uint64_t next = 0;
  append_json(lists, 0, next);
  return lists;
}

void array_output::append_json(std::string& to, std::size_t axis, std::uint64_t& next) const {
  if (axis == shape_.size()) {
    to += json_of(at(next++));
    return;
  }
  to += '[';
  for (std::uint64_t index = 0; index < shape_[axis]; ++index) {
    to += index == 0 ? "" : ",";
    append_json(to, axis + 1, next);
  }
  to += ']';
}

} // namespace gpubridge::cli
