#include "cli/arrays/array_reader.hpp"

#include <sstream>

#include <fmt/format.h>

#include "tests/cli/workspace.hpp"

namespace gpubridge::cli {

namespace {

using test::check_error;
using test::must;
using test::workspace;

/// Makes small arrays take the paths of huge ones.
constexpr reorder_limits tiny_tiles{.tile_bytes = 256, .run_bytes = 32};

result<std::string> read_all(result<array_reader> reader) {
  std::string data;
  while (reader) {
    const auto piece = reader->next();
    if (!piece) {
      return fail(piece.error());
    }
    if (piece->size() == 0) {
      return data;
    }
    CHECK(data.size() % piece_bytes == 0);
    CHECK(piece->size() <= piece_bytes);
    data.append(reinterpret_cast<const char*>(piece->span().data()), piece->size());
  }
  return fail(reader.error());
}

result<std::string> read_through_pipe(const std::string& file, std::optional<dtype> type = {},
                                      const reorder_limits& limits = {}) {
  auto pipe = must(os::make_pipe());
  const test::running_program writer({"cat", file}, {-1, pipe.write.get(), -1});
  pipe.write.reset();
  return read_all(array_reader::open(fmt::format("/dev/fd/{}", pipe.read.get()), type, limits));
}

/// Defines `emit`, which saves an array, saves the bytes that a reader should give, and prints a
/// line for `check_emitted`.
const std::string define_emit = R"(
  random = np.random.default_rng(1)
  def emit(code, shape, order='C', version=None):
    type = np.dtype(code)
    noise = random.integers(0, 2 if type == bool else 256, int(np.prod(shape)) * type.itemsize, 'u1')
    array = noise.view(type).reshape(shape, order=order)
    name = f'{code}-{order}-{version and version[0]}-' + 'x'.join(map(str, shape))
    with open(name + '.npy', 'wb') as file:
      np.lib.format.write_array(file, array, version)
    plain = array if type.isnative else array.byteswap()
    open(name + '.raw', 'wb').write(plain.tobytes('C'))
    print(name, 'bool' if type == bool else f'{type.kind}{type.itemsize * 8}', list(shape))
)";

int check_emitted(const std::string& listing, const reorder_limits& limits = {}) {
  std::istringstream lines(listing);
  int count = 0;
  for (std::string name, facts; lines >> name && std::getline(lines, facts); ++count) {
    CAPTURE(name);
    auto reader = must(array_reader::open(name + ".npy", {}, limits));
    const auto expected = workspace::read(name + ".raw");
    CHECK(fmt::format(" {} [{}]", to_string(reader.type()), fmt::join(reader.shape(), ", ")) ==
          facts);
    CHECK(reader.size_bytes().value() == expected.size());
    CHECK(reader.surplus_bytes() == 0);
    const bool same = must(read_all(std::move(reader))) == expected;
    CHECK(same);
  }
  return count;
}

std::string npy_with(std::string_view dictionary, std::string_view data = {}) {
  const auto length = dictionary.size() + 1;
  return fmt::format("{}\1{}{}{}{}\n{}", npy_magic, '\0', static_cast<char>(length % 256),
                     static_cast<char>(length / 256), dictionary, data);
}

TEST_CASE_FIXTURE(workspace, "every type, byte order, layout and version that NumPy writes") {
  CHECK(check_emitted(python(define_emit + R"(
  for code in '? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8'.split():
    for byte_order in '<>':
      for order in 'CF':
        for major in 1, 2, 3:
          emit(byte_order + code, (3, 5, 7), order, (major, 0))
  for shape in (), (0,), (1,), (4, 0, 3), (1, 9), (9, 1), (1, 4, 1, 6), (2,) * 10, (1,) * 32:
    for order in 'CF':
      emit('>f8', shape, order)
  )")) == 12 * 2 * 2 * 3 + 9 * 2);
}

TEST_CASE_FIXTURE(workspace, "arrays of several pieces") {
  CHECK(check_emitted(python(define_emit + R"(
  emit('<f4', (2 ** 20,))
  emit('>i2', (2 ** 22 + 1,))
  emit('>u4', (1201, 1003), 'F')
  emit('u1', (3, 170, 5, 301), 'F')
  )")) == 4);
}

TEST_CASE_FIXTURE(workspace, "Fortran arrays of many tiles, whatever their proportions") {
  const test::scoped_variable temporary("TMPDIR", path());
  const auto listing = python(define_emit + R"(
  shapes = [(500, 2), (2, 500), (37, 41), (64, 64), (3, 200, 2), (2, 3, 150), (150, 3, 2),
            (11, 12, 13), (5, 1, 6, 7, 1, 4), (2,) * 11]
  for shape in shapes:
    for code in 'u1', '>i2', '<f4', '<f8':
      emit(code, shape, 'F')
  )");
  const auto before = file_names();
  CHECK(check_emitted(listing, tiny_tiles) == 40);
  CHECK(file_names() == before);
}

TEST_CASE_FIXTURE(workspace, "only long rows need a temporary file") {
  python(R"(
    np.save('tall.npy', np.zeros((500, 2), 'f4', 'F'))
    np.save('wide.npy', np.zeros((2, 500), 'f4', 'F')))");
  const test::scoped_variable temporary("TMPDIR", "absent");
  CHECK(must(read_all(array_reader::open("tall.npy", {}, tiny_tiles))).size() == 4000);
  check_error(array_reader::open("wide.npy", {}, tiny_tiles), errc::io,
              "needs 4000 bytes in absent (set TMPDIR");
}

TEST_CASE("the tiles of a huge array are bounded, and have long runs in both orders") {
  constexpr std::uint64_t tile_elements = 1U << 23U;
  for (const array_shape& shape : {array_shape{1U << 15U, 1U << 15U},
                                   {1000, 1U << 20U},
                                   {1U << 28U, 3},
                                   {3, 1U << 28U},
                                   {700, 900, 1100},
                                   array_shape(30, 2)}) {
    const tiling tiles(shape, tile_elements, 1024);
    CHECK(volume(tiles.at(0).lengths) <= tile_elements);
    CHECK(tiles.count() <= 4 * volume(shape) / tile_elements);
    for (const auto order : {axis_order::c, axis_order::fortran}) {
      std::uint64_t shortest = tile_elements;
      must(for_each_run(shape, tiles.at(0), order, [&](std::uint64_t, std::uint64_t count) {
        shortest = std::min(shortest, count);
        return result<void>();
      }));
      CHECK(shortest >= 512);
    }
  }
}

TEST_CASE_FIXTURE(workspace, "pipes") {
  python(R"(
    array = np.arange(300 * 200, dtype='i4').reshape(300, 200)
    np.save('c.npy', array.astype('>i4'))
    np.save('f.npy', np.asfortranarray(array))
    array.tofile('raw'))");
  const auto expected = read("raw");
  for (const std::string file : {"c.npy", "f.npy", "raw"}) {
    CAPTURE(file);
    const bool same = must(read_through_pipe(file, dtype::i32)) == expected;
    CHECK(same);
    std::filesystem::copy_file(file, "cut", std::filesystem::copy_options::overwrite_existing);
    std::filesystem::resize_file("cut", std::filesystem::file_size(file) - 1);
    check_error(read_through_pipe("cut", dtype::i32), errc::corrupt, "cut off");
  }
  check_error(read_through_pipe("f.npy", {}, tiny_tiles), errc::unsupported, "from a pipe");
  CHECK(must(read_through_pipe(write("short", "ab"), dtype::i16)) == "ab");
}

TEST_CASE_FIXTURE(workspace, "raw files") {
  CHECK(must(read_all(array_reader::open(write("a.bin", "PK\3\4abcd"), dtype::f32))) ==
        "PK\3\4abcd");
  CHECK(must(read_all(array_reader::open(write("empty", ""), dtype::f64))).empty());
  CHECK(must(read_all(array_reader::open(write("truth", {"\0\1\2\xff", 4}), dtype::boolean))) ==
        std::string("\0\1\1\1", 4));
  check_error(array_reader::open(write("odd", "abcde"), dtype::f32), errc::corrupt,
              "odd: its 5 bytes are not a whole number of f32 values");
  check_error(array_reader::open("odd"), errc::invalid_argument, "--dtype");
}

TEST_CASE_FIXTURE(workspace, "what is not a numeric array is refused by name") {
  python(R"(
    np.save('complex.npy', np.zeros(3, np.clongdouble))
    np.save('object.npy', np.array([None, 1]))
    np.save('text.npy', np.array(['a', 'bc']))
    np.save('bytes.npy', np.array([b'a']))
    np.save('date.npy', np.zeros(2, 'M8[s]'))
    np.save('span.npy', np.zeros(2, 'm8[s]'))
    np.save('void.npy', np.zeros(2, 'V4'))
    np.save('long.npy', np.zeros(2, np.longdouble))
    np.save('records.npy', np.zeros(2, [('a', 'i4'), ('\u03b2', 'f8')]))
    np.savez('archive.npz', a=np.zeros(2))
    np.savez('hollow.npz')
    np.save('good.npy', np.zeros(2, 'f4')))");
  for (const auto& [file, cause] :
       {std::pair{"complex.npy", "extended-precision numbers (\"<c32\")"},
        {"object.npy", "Python objects"},
        {"text.npy", "strings"},
        {"bytes.npy", "strings"},
        {"date.npy", "dates"},
        {"span.npy", "time spans"},
        {"void.npy", "opaque records"},
        {"long.npy", "extended-precision"},
        {"records.npy", "structured records"},
        {"archive.npz", "a .npz archive"},
        {"hollow.npz", "a .npz archive"}}) {
    check_error(array_reader::open(file), errc::unsupported, cause);
    check_error(array_reader::open(file, dtype::u8), errc::unsupported, file);
  }
  check_error(array_reader::open("good.npy", dtype::i32), errc::invalid_argument,
              "good.npy: it holds f32 values, but --dtype says i32");
  check_error(array_reader::open(write("csv.npy", "1,2,3,4\n"), dtype::u8), errc::invalid_argument,
              "magic string");
  check_error(array_reader::open("."), errc::invalid_argument, "a folder");
  check_error(array_reader::open("absent.npy"), errc::io, "absent.npy: cannot open it: No such");
}

TEST_CASE_FIXTURE(workspace, "a file that is cut off anywhere is refused before it is read") {
  python("np.save('whole.npy', np.arange(4.0))");
  const auto whole = read("whole.npy");
  for (std::size_t size = 0; size < whole.size(); ++size) {
    check_error(array_reader::open(write("cut.npy", whole.substr(0, size))), errc::corrupt,
                size == 0 ? "empty" : "cut off");
  }
  CHECK(must(array_reader::open(write("twice.npy", whole + whole))).surplus_bytes() ==
        whole.size());

  auto shrinking = array_reader::open("whole.npy");
  std::filesystem::resize_file("whole.npy", whole.size() - 8);
  check_error(read_all(std::move(shrinking)), errc::corrupt, "24 of its 32 bytes");
}

TEST_CASE_FIXTURE(workspace, "headers as other writers spell them") {
  for (const auto* dictionary : {R"({"shape":(2,),"descr":"|u1","fortran_order":False})",
                                 "{'descr': 'u1', 'fortran_order': True, 'shape': (2L, 1L), }",
                                 "{ 'descr' : '=u1' ,\t'fortran_order':False,'shape':( 2 , ) }"}) {
    CHECK(must(read_all(array_reader::open(write("a.npy", npy_with(dictionary, "xy"))))) == "xy");
  }
}

TEST_CASE_FIXTURE(workspace, "damaged headers") {
  const auto open = [&](const std::string& content) {
    return array_reader::open(write("a.npy", content));
  };
  const auto with_shape = [&](const std::string& shape) {
    return open(npy_with("{'descr': '<f8', 'fortran_order': False, 'shape': " + shape + "}"));
  };
  check_error(with_shape("(4294967296, 4294967296)"), errc::limit_exceeded, "overflows");
  check_error(with_shape("(1152921504606846976,)"), errc::limit_exceeded, "overflows");
  check_error(with_shape("(1152921504606846975,)"), errc::corrupt, "cut off");
  check_error(with_shape("(18446744073709551616,)"), errc::corrupt, "fits 64 bits");
  check_error(with_shape("(-1,)"), errc::corrupt, "expected a length");
  check_error(with_shape("(2.5,)"), errc::corrupt, "expected ',' or ')'");
  check_error(with_shape(fmt::format("({})", fmt::join(array_shape(65, 1), ","))),
              errc::limit_exceeded, "65 dimensions");
  check_error(open(npy_with("{'descr': '<f8', 'shape': ()}")), errc::corrupt, "no 'fortran_order'");
  check_error(open(npy_with("{'fortran_order': 1}")), errc::corrupt, "True or False");
  check_error(open(npy_with("{'\x1b[2J': 1}")), errc::corrupt, R"(unknown key "\x1b[2J")");
  check_error(open(npy_with("{'descr")), errc::corrupt, "expected a key");
  check_error(open(std::string(npy_magic) + "\4" + '\0'), errc::unsupported, "version 4.0");
  check_error(open(std::string(npy_magic) + "\2" + '\0' + "\xff\xff\xff\xff"), errc::limit_exceeded,
              "4294967295 bytes");
  auto converted = npy_with("{'descr': '|u1', 'fortran_order': False, 'shape': (2,)}", "xy");
  check_error(open(converted.insert(converted.find('\n'), "\r")), errc::corrupt, "newline");
}

TEST_CASE_FIXTURE(workspace, "NumPy loads the headers that are written") {
  const std::vector<array_shape> shapes{{}, {0}, {5}, {2, 3}, array_shape(32, 1)};
  for (const auto* name :
       {"bool", "i8", "u16", "i32", "u64", "f16", "f32", "f64", "c64", "c128", "bf16"}) {
    for (std::size_t index = 0; index < shapes.size(); ++index) {
      const auto type = parse_dtype(name).value();
      const auto header = format_npy_header(type, shapes[index]);
      CHECK(header.size() % 64 == 0);
      write(fmt::format("{}-{}.npy", name, index),
            header + std::string(must(size_in_bytes(type, shapes[index])), '\1'));
    }
  }
  python(R"(
    for name, code in zip('bool i8 u16 i32 u64 f16 f32 f64 c64 c128 bf16'.split(), [*'?bHiQefdFD', 'V2']):
      for index, shape in enumerate([(), (0,), (5,), (2, 3), (1,) * 32]):
        array = np.load(f'{name}-{index}.npy')
        assert (array.dtype, array.shape) == (np.dtype(code), shape), (name, index)
        assert array.tobytes() == b'\1' * array.nbytes)");
}

} // namespace

} // namespace gpubridge::cli
