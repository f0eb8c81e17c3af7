#include <gpubridge/npy.hpp>

#include <fmt/core.h>

#include "client/arrays/array_state.hpp"
#include "messages/array_file.hpp"
#include "os/files.hpp"

namespace gpubridge {

result<void> host_array::check_type(dtype wanted) const {
  if (wanted != type) {
    return fail(errc::argument_mismatch, fmt::format("an array of {} was taken for one of {}",
                                                     to_string(type), to_string(wanted)));
  }
  return {};
}

result<host_array> read_npy(const std::filesystem::path& path) {
  return array_file::open(path).and_then([](const array_file& file) {
    const auto& facts = file.facts();
    bytes data(facts.rows * facts.row_length * size_of(facts.type));
    return file.read(0, data).and_then([&] { return file.check_unchanged(); }).map([&] {
      return host_array{facts.type, facts.shape, shared_bytes(std::move(data))};
    });
  });
}

result<void> write_npy(const std::filesystem::path& path, const host_array& array) {
  if (array.type == dtype::opaque) {
    return fail(errc::invalid_argument, "only numbers can be written to a .npy file, not structs");
  }
  const auto size_bytes = size_in_bytes(array.type, array.shape);
  if (!size_bytes) {
    return fail(size_bytes.error());
  }
  if (*size_bytes != array.data.size()) {
    return fail(errc::argument_mismatch,
                fmt::format("{} bytes of {} do not have the shape {}", array.data.size(),
                            to_string(array.type), client::shape_text(array.shape)));
  }
  return os::atomic_file::create(path).and_then([&](os::atomic_file file) {
    return file.append(format_npy_header(array.type, array.shape))
        .and_then([&] { return file.append(array.data.span()); })
        .and_then([&] { return file.commit(); });
  });
}

} // namespace gpubridge
