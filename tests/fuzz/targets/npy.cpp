// Array files, as the command and a node read them, and the values on a command line.

#include <algorithm>

#include <sys/mman.h>
#include <unistd.h>

#include "cli/arrays/array_reader.hpp"
#include "cli/kernel_argument.hpp"
#include "cluster/transport/sockets.hpp"
#include "messages/array_file.hpp"
#include "node/process/binding.hpp"
#include "tests/fuzz/parser.hpp"

namespace gpubridge::fuzz {

namespace {

struct memory_file {
  explicit memory_file(std::string_view content) {
    require(::write(file.get(), content.data(), content.size()) == std::ssize(content),
            "memory is left");
  }

  const os::unique_fd file{::memfd_create("input", MFD_CLOEXEC)};
  const std::string path = "/proc/self/fd/" + std::to_string(file.get());
};

result<std::string> read_as_command(const std::string& path, const cli::reorder_limits& limits,
                                    const std::string& tensor = {}) {
  auto reader = cli::array_reader::open(path, {}, limits, tensor);
  if (!reader) {
    return fail(reader.error());
  }
  std::string data;
  while (data.size() < *reader->size_bytes()) {
    const auto piece = reader->next();
    require(piece && piece->size() > 0, "a file that opens can be read");
    data += text_of(piece->span());
  }
  if (!tensor.empty()) { // It may have a type that .npy lacks.
    return data;
  }
  const auto written = format_npy_header(reader->type(), reader->shape());
  const auto again = parse_npy_header(std::string_view(written).substr(npy_magic.size() + 4));
  require(again && again->type == reader->type() && again->shape == reader->shape(),
          "a header that was read can be written");
  return data;
}

/// In two parts, as two shards would.
result<std::string> read_as_node(const std::string& path,
                                 const messages::file_format& format = {}) {
  return array_file::open(path, format).map([](const array_file& file) {
    const auto& facts = file.facts();
    const auto count = facts.rows * facts.row_length;
    bytes data(count * size_of(facts.type));
    const auto cut = count / 3 * size_of(facts.type);
    require(file.read(0, std::span(data).first(cut)) &&
                file.read(count / 3, std::span(data).subspan(cut)),
            "a file that opens can be read");
    return text_of(data);
  });
}

result<void> read_npy(std::string_view input) {
  const memory_file file(input);
  const auto& path = file.path;
  const auto data = read_as_command(path, {});
  // With tiles so small, an array in Fortran order takes the paths of a huge one.
  require(!data || read_as_command(path, {.tile_bytes = 256, .run_bytes = 16}) == data,
          "the size of the tiles does not matter");
  const auto loaded = read_as_node(path);
  require(!data || !loaded || data == loaded, "the command and a node read the same values");
  return verdict(data);
}

std::string npy(char version, const std::string& dictionary, std::size_t data_bytes) {
  auto file = std::string(npy_magic) + version + '\0' + static_cast<char>(dictionary.size() + 1);
  file.append(version == 1 ? 1 : 3, '\0').append(dictionary).append("\n");
  for (std::size_t index = 0; index < data_bytes; ++index) {
    file += static_cast<char>(index);
  }
  return file;
}

std::vector<std::string> npy_seeds() {
  return {format_npy_header(dtype::f32, {2, 3}) + std::string(24, 'x'),
          format_npy_header(dtype::boolean, {4}) + std::string(4, '\1'),
          format_npy_header(dtype::i64, {0, 5}),
          npy(1, "{'descr': '>i2', 'fortran_order': True, 'shape': (13, 17), }", 999),
          npy(2, "{'descr':'|u1','fortran_order':True,'shape':(5L,1,7,9,3)}", 999),
          npy(3, R"({"shape": (), "descr": ">f8", "fortran_order": False})", 8)};
}

/// The input is the header, whose length no mutation would get right. 48 bytes of data follow.
result<void> read_safetensors(std::string_view input) {
  const std::uint64_t length = input.size();
  const memory_file file(text_of(std::as_bytes(std::span(&length, 1))).append(input).append(48, 1));
  const auto data = read_as_command(file.path, {}, "w");
  const auto loaded =
      read_as_node(file.path, {.of = messages::file_format::kind::safetensors, .tensor = "w"});
  require(!data || !loaded || data == loaded, "the command and a node read the same values");
  return verdict(data);
}

std::vector<std::string> safetensors_seeds() {
  return {R"({"w":{"dtype":"F32","shape":[3,4],"data_offsets":[0,48]}})",
          R"({"__metadata__":{"a":"b"},"b":{"dtype":"U8","shape":[8],"data_offsets":[0,8]},)"
          R"("w":{"dtype":"BF16","shape":[2,5,2],"data_offsets":[8,48]}}  )"};
}

/// Accepts what any of them does.
result<void> read_value(std::string_view input) {
  // `inout:` asks the file system which of its names exist.
  const auto argument =
      cli::parse_kernel_argument(input.find("inout:") != std::string_view::npos ? "" : input);
  const bool is_other = cli::parse_extent(input).has_value() || node::parse_duration(input) ||
                        node::parse_byte_size(input) || node::device_ordinal(input, "cuda") ||
                        net::parse_endpoint(std::string(input));
  return is_other ? result<void>() : verdict(argument);
}

std::vector<std::string> value_seeds() {
  return {"i32:-5",
          "u64:18446744073709551615",
          "f16:1.5e-3",
          "f32:2.5",
          "f64:inf",
          "in:a.npy",
          "out:c.npy:f32:1024",
          "{c64:1,2,[null,as:f32:in:a.npy],{u8x3:1,2,3}}",
          "4,2,1",
          "1.5s",
          "64MiB",
          "cuda:1",
          "[::1]:7400"};
}

const target registered{{"npy", read_npy, npy_seeds},
                        {"value", read_value, value_seeds},
                        {"safetensors", read_safetensors, safetensors_seeds}};

} // namespace

} // namespace gpubridge::fuzz
