#include <cstdlib>
#include <sstream>

#include <fcntl.h>

#include "tests/cli/program.hpp"
#include "tests/support/sanitizer.hpp"

namespace gpubridge::test {

namespace {

/// Defines `case`, which saves an array and prints a line for `check_against_numpy`.
const std::string define_case = R"(
  random = np.random.default_rng(3)
  cases = 0
  def case(op, array):
    global cases
    cases += 1
    np.save(f'{cases}.npy', array)
    print(f'{cases}.npy', op)
)";

/// Reduces each listed file, and has NumPy judge the answers.
void check_against_numpy(const std::string& listing, const words& where) {
  std::istringstream lines(listing);
  words answers;
  for (std::string file, op; lines >> file >> op;) {
    answers = answers + words{file, op, output_of(words{"reduce", file, "--op", op} + where)};
  }
  REQUIRE_FALSE(answers.empty());
  workspace::python(R"(
    for file, op, text in zip(*[iter(sys.argv[1:])] * 3):
      array = np.load(file)
      wide = op == 'mean' or (op == 'sum' and array.dtype.kind == 'f')
      expected = getattr(np, op)(array.astype('f8') if wide else array)
      found = expected.dtype.type(float(text) if expected.dtype.kind == 'f' else int(text))
      same = np.isclose(found, expected, 1e-12, 0, True) if wide else repr(found) == repr(expected)
      assert same and text == text.strip() + '\n', (op, array.dtype, array.shape, text, expected))",
                    answers);
}

TEST_CASE_FIXTURE(workspace, "every type and every operation agrees with NumPy") {
  const served_node node;
  check_against_numpy(python(define_case + R"(
  def noise(code, shape=70_001):
    type = np.dtype(code)
    if type.kind == 'f':
      return (random.random(shape) * 100).astype(type)
    return random.integers(0, 256, (np.prod(shape), type.itemsize), 'u1').view(type).reshape(shape)
  case('sum', noise('u1') > 99)
  for op, code in zip('sum min mean sum argmin max argmax max max sum mean'.split(),
                      'i1 >i2 i4 i8 u1 u2 >u4 u8 f2 f4 >f8'.split()):
    case(op, noise(code) >> 17 if code == 'i8' else noise(code))  # The sum fits.
  case('argmax', np.asfortranarray(noise('u4', (30, 41, 52))))
  case('sum', np.float32(0.1))
  )"),
                      node.flag());
}

TEST_CASE_FIXTURE(workspace, "NaN, infinities, ties and empty input behave as in NumPy") {
  const served_node node;
  check_against_numpy(python(define_case + R"(
  def ones_with(*values):
    array = np.ones(200_000, 'f4')
    array[70_000::60_000][:len(values)] = values
    return array
  for op in 'sum', 'min', 'argmax':
    for values in (np.inf, np.nan, np.nan), (np.inf, -np.inf), (-np.inf,), (2, 2), ():
      case(op, ones_with(*values))
  case('sum', np.zeros((4, 0), 'f4'))
  case('mean', np.zeros(0))
  )"),
                      node.flag());
  write("empty", "");
  for (const auto* op : {"min", "argmax"}) {
    check_failure(split("reduce empty --dtype f32 --op") + words{op} + node.flag(), 1, "empty");
  }
}

TEST_CASE_FIXTURE(workspace, "the bits do not depend on the nodes") {
  python(R"(
    random = np.random.default_rng(4)
    np.save('a.npy', random.normal(size=6_000_001) * 10.0 ** random.integers(-9, 9, 6_000_001)))");
  const auto sum = split("reduce a.npy --op sum --devices cpu");
  const auto embedded = output_of(sum);
  CHECK(output_of(sum + split("--nodes 1")) == embedded);
  const auto three = program_run(sum + split("--nodes 3 --json --verbose")).finish();
  check_json(three.out, "assert found['value'] == " + embedded + R"(
  assert np.isclose(found['value'], np.load('a.npy').sum(), 1e-9, 0)
  shares = {device['node']: device['elements'] for device in found['devices']}
  assert len(shares) == 3 and min(shares.values()) > 0
  assert sum(shares.values()) == found['elements'] == 6_000_001)");
  check_holds(three.err, " elements\n");
  check_holds(three.err, "  combine  ");
}

TEST_CASE_FIXTURE(workspace, "JSON holds any value") {
  python(R"(
    np.save('nan.npy', np.array([np.nan], 'f4'))
    np.save('tenth.npy', np.array([0.1], 'f4'))
    np.save('huge.npy', np.array([2 ** 64 - 1], 'u8')))");
  check_json(output_of(split("reduce nan.npy --op min --json")), "assert found['value'] == 'nan'");
  check_json(output_of(split("reduce tenth.npy --op min --json")),
             "assert (found['op'], found['value'], found['dtype']) == ('min', 0.1, 'f32')");
  check_json(output_of(split("reduce huge.npy --op max --json")),
             "assert found['value'] == int(found['text']) == 2 ** 64 - 1");
}

TEST_CASE_FIXTURE(workspace, "files of bfloat16 and of complex numbers") {
  python(R"(
    np.save('b.npy', (np.array([1.5, 2 ** 40, -3], 'f4').view('u4') >> 16).astype('u2').view('V2'))
    np.save('c.npy', np.array([1 + 2j, 0.5 - 5j], '>c8'))
    z = np.zeros((3, 4), 'c16', 'F')
    z[1, 2] = 7j
    np.save('z.npy', z))");
  CHECK(output_of(split("reduce b.npy --op sum")) == "1099511627774.5\n");
  check_json(output_of(split("reduce c.npy --op sum --json")),
             "assert found['value'] == {'real': 1.5, 'imag': -3} and found['text'] == '1.5-3j'");
  CHECK(output_of(split("reduce z.npy --op argmax --map x.imag()")) == "6\n");
  check_failure(split("reduce z.npy --op max"), 1, "complex numbers have no order");
}

TEST_CASE_FIXTURE(workspace, "a map, raw data and standard input") {
  python("np.arange(-1000, 1000, dtype='i2').tofile('a.bin')");
  const os::unique_fd input(::open("a.bin", O_RDONLY | O_CLOEXEC));
  const auto ended = program_run(split("reduce - --dtype i16 --op sum") + words{"--map", "x * x"},
                                 {input.get(), captured, captured})
                         .finish();
  CHECK(ended.out == python("print(sum(x * x for x in range(-1000, 1000)))"));
  CHECK(ended.err.empty());
  check_failure(split("reduce a.bin --dtype i16 --op sum --map y*y"), 1,
                "--map 'y*y' does not compile as CUDA C++: identifier \"y\" is undefined\n");
}

TEST_CASE_FIXTURE(workspace, "files that cannot be reduced") {
  python(R"(
    np.save('a.npy', np.ones(100, 'f4'))
    np.save('words.npy', np.array(['one']))
    whole = open('a.npy', 'rb').read()
    open('cut.npy', 'wb').write(whole[:-1])
    open('twice.npy', 'wb').write(whole * 2))");
  check_failure(split("reduce cut.npy --op sum --nodes 3"), 1, "cut off: 399 of its 400 bytes");
  check_failure(split("reduce words.npy --op sum"), 1, "words.npy: the array holds strings");
  check_failure(split("reduce a.npy --op sum --dtype f64"), 1, "--dtype says f64");
  check_holds(program_run(split("reduce twice.npy --op sum")).finish().err,
              "warning: twice.npy: the 528 bytes after its first array are ignored");

  auto pipe = must(os::make_pipe());
  feed(pipe.write, read("cut.npy"));
  pipe.write.reset();
  const auto piped =
      program_run(split("reduce - --op sum --nodes 2"), {pipe.read.get(), captured, captured})
          .finish();
  CHECK(piped.status.code == 1);
  CHECK(
      piped.err ==
      "gpubridge reduce: standard input: it is cut off: 399 of its 400 bytes of data are there\n");
}

TEST_CASE_FIXTURE(workspace, "a terminal is shown a progress bar, which is wiped") {
  python("np.save('a.npy', np.ones(3 << 20, 'f4'))");
  const os::unique_fd screen(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK));
  REQUIRE(::unlockpt(screen.get()) == 0);
  const os::unique_fd terminal(::open(::ptsname(screen.get()), O_RDWR | O_NOCTTY | O_CLOEXEC));
  const scoped_variable kind("TERM", "xterm");
  const auto ended =
      program_run(split("reduce a.npy --op sum"), {-1, captured, terminal.get()}).finish();
  CHECK(std::stod(ended.out) == 3 << 20);
  std::string shown(4096, '\0');
  shown.resize(std::max<ssize_t>(::read(screen.get(), shown.data(), shown.size()), 0));
  check_holds(shown, "]   0%  0 B of 12.0 MiB  a.npy");
  CHECK(shown.ends_with("#] 100%  12.0 MiB of 12.0 MiB  a.npy\r\x1b[K"));
}

TEST_CASE_FIXTURE(workspace, "the client's memory does not grow with the file") {
  python(R"(
    for name, fortran in ('c.npy', False), ('f.npy', True):
      sparse = np.lib.format.open_memmap(name, 'w+', 'f4', (1 << 17, 1 << 10), fortran)
      sparse[100_000, 5] = 1)");
  const served_node node;
  for (const std::string file : {"c.npy", "f.npy"}) {
    const auto ended = program_run(words{"reduce", file, "--op", "argmax"} + node.flag()).finish();
    CHECK(ended.out == "102400005\n");
    CHECK(ended.peak_resident_bytes > 0);
    if (!is_sanitized) {
      CHECK(ended.peak_resident_bytes < 256U << 20U);
    }
  }
}

} // namespace

} // namespace gpubridge::test
