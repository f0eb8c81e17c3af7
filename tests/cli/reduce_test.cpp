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

TEST_CASE_FIXTURE(workspace, "several files, and the further operations") {
  const served_node node;
  python(R"(
    random = np.random.default_rng(5)
    a = random.normal(size=(1100, 1001))
    np.save('a.npy', a)
    np.save('b.npy', np.asfortranarray(random.integers(-9, 9, a.shape, 'i2')))
    a[3, 4] = np.nan
    np.save('holed.npy', a))");
  const auto check = [&](const std::string& arguments, const std::string& expected) {
    python("a, b, holed = map(np.load, ['a.npy', 'b.npy', 'holed.npy']); assert np.isclose(float("
           "sys.argv[1]), " +
               expected + ", 1e-11, 0, True), sys.argv",
           {output_of(split("reduce " + arguments) + node.flag())});
  };
  check("a.npy b.npy --op sum --map x*y", "(a * b).sum()");
  check("a.npy b.npy holed.npy --op nanargmax --map x*y-z", "np.nanargmax(a * b - holed)");
  check("a.npy --op variance", "a.var()");
  check("b.npy --op count --map x>3", "(b > 3).sum()");
  check("a.npy --op median", "np.median(a)");
  check("holed.npy --op median", "np.nan");
  check("holed.npy --op nanquantile --q 0.99", "np.nanquantile(holed, 0.99)");
  // The same additions, in the same order.
  CHECK(output_of(split("reduce a.npy b.npy --op sum --map x") + node.flag()) ==
        output_of(split("reduce a.npy --op sum") + node.flag()));
}

TEST_CASE_FIXTURE(workspace, "along an axis, to a file or shown") {
  const served_node node;
  python(R"(
    np.save('a.npy', np.random.default_rng(6).normal(size=(3000, 70, 11)).astype('f4'))
    np.save('small.npy', np.arange(12).reshape(2, 2, 3))
    np.save('none.npy', np.zeros((4, 0, 2), 'f4')))");
  const auto reduced = [&](const std::string& arguments) {
    return output_of(split("reduce " + arguments) + node.flag());
  };
  for (const std::string each : {"a sum 0", "a argmax 0", "a mean 1", "a max -1", "a median 1",
                                 "none sum 1", "none min 0", "none median 1"}) {
    const auto parts = split(each);
    CHECK(reduced(parts[0] + ".npy --output out.npy --op " + parts[1] + " --axis " + parts[2])
              .empty());
    python(R"(
    array, function, axis = np.load(sys.argv[1] + '.npy'), getattr(np, sys.argv[2]), int(sys.argv[3])
    found, expected = np.load('out.npy'), function(array, axis)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), sys.argv
    assert np.allclose(found, function(array.astype('f8'), axis), 1e-6, 0, True), sys.argv)",
           parts);
  }
  CHECK(reduced("small.npy --op sum --axis 1") == "3 5 7\n15 17 19\n");
  check_json(reduced("small.npy --op mean --axis 2 --json"),
             "assert (found['values'], found['shape'], found['dtype']) == ([[1, 4], [7, 10]], [2, "
             "2], 'f64')");
  CHECK(reduced("small.npy --op max --output out.npy") == "11\n");
  python("assert np.load('out.npy').shape == () and np.load('out.npy') == 11");
}

TEST_CASE_FIXTURE(workspace, "by key, in batches and on any nodes") {
  python(R"(
    random = np.random.default_rng(7)
    np.save('a.npy', random.normal(size=5_000_001) * 10.0 ** random.integers(-9, 9, 5_000_001))
    np.save('k.npy', (random.random(5_000_001) ** 60 * 400_000).astype('i8') - 5)
    np.save('small.npy', np.array([1, 2, 4, 8], 'f4'))
    np.save('shops.npy', np.array([7, -1, 7, 7], 'i1')))");
  const auto sums = split("reduce a.npy --op sum --by k.npy --devices cpu --output-keys keys.npy");
  CHECK(output_of(sums + split("--output one.npy")).empty());
  CHECK(output_of(sums + split("--output three.npy --nodes 3")).empty());
  CHECK((read("one.npy") == read("three.npy")));
  python(R"(
    keys, groups = np.unique(np.load('k.npy'), return_inverse=True)
    assert np.array_equal(np.load('keys.npy'), keys)
    error = abs(np.load('one.npy') - np.bincount(groups, np.load('a.npy')))
    assert (error <= 1e-12 * np.bincount(groups, abs(np.load('a.npy')))).all())");
  CHECK(output_of(split("reduce small.npy --op median --by shops.npy")) == "-1 2\n7 4\n");
  check_json(output_of(split("reduce small.npy --op sum --by shops.npy --json")),
             "assert (found['keys'], found['values']) == ([-1, 7], [2, 13])");
}

TEST_CASE_FIXTURE(workspace, "files that fit no device are streamed, but for a quantile") {
  const served_node node(split("--client-memory-bytes 100MiB"));
  python(R"(
    np.save('a.npy', np.ones((30_000, 1000), 'f4'))
    np.save('k.npy', np.tile(np.arange(2, dtype='u1'), (30_000, 500))))");
  const auto reduced = [&](const std::string& arguments) {
    return output_of(split("reduce a.npy " + arguments) + node.flag());
  };
  CHECK(reduced("k.npy --op sum --map x*y") == "15000000\n");
  CHECK(reduced("--op count --axis 0").starts_with("30000\n30000\n"));
  CHECK(reduced("--op count --axis 1").size() == 30'000 * 5);
  CHECK(reduced("--op size --by k.npy") == "0 15000000\n1 15000000\n");
  check_failure(split("reduce a.npy --op median") + node.flag(), 1, "quota");
}

TEST_CASE_FIXTURE(workspace, "a tensor of a safetensors file") {
  python(R"(
    header = json.dumps({'w': {'dtype': 'F32', 'shape': [2, 2], 'data_offsets': [4, 20]},
                         'b': {'dtype': 'I8', 'shape': [2, 2], 'data_offsets': [0, 4]}}).encode()
    whole = len(header).to_bytes(8, 'little') + header + b'\1\2\3\4' + np.arange(4, dtype='f4').tobytes()
    open('m.safetensors', 'wb').write(whole)
    open('cut.safetensors', 'wb').write(whole[:-1]))");
  CHECK(output_of(split("reduce m.safetensors --tensor w --op sum --axis 0")) == "2\n4\n");
  CHECK(output_of(
            split("reduce m.safetensors m.safetensors --tensor w --tensor b --op sum --map x*y")) ==
        "20\n");
  check_failure(split("reduce m.safetensors --op sum"), 1, R"(it has 2 tensors: "b", "w")");
  check_failure(split("reduce cut.safetensors --tensor b --op sum"), 1,
                "cut.safetensors: it is cut off");
}

TEST_CASE_FIXTURE(workspace, "a reduction that is refused or fails writes no file") {
  python(R"(
    np.save('a.npy', np.ones((3, 4), 'f4'))
    np.save('b.npy', np.ones((4, 3), 'f4'))
    np.save('huge.npy', np.full((2, 2), 2 ** 62)))");
  const auto check = [](const std::string& arguments, int status, std::string_view cause) {
    check_failure(split("reduce --output out.npy " + arguments), status, cause);
  };
  check("a.npy --op sum --axis 2", 1, "the shape (3, 4) has no axis 2");
  check("a.npy b.npy --op sum --map x*y", 1, "(3, 4) for a.npy, and (4, 3) for b.npy");
  check("a.npy --op sum --by b.npy", 1, "the shapes differ");
  check("huge.npy --op sum --axis 0", 1, "does not fit 64 bits");
  check("a.npy --op sum --axis 0 --map q", 1, "--map 'q' does not compile");
  check("a.npy a.npy --op sum", 2, "need a --map");
  check("a.npy --op quantile", 2, "needs --q");
  check("a.npy --op quantile --q 99", 2, "from 0 to 1");
  check("a.npy --op sum --q 0.5", 2, "--q is only for");
  check("a.npy --op sum --axis 0 --by a.npy", 2, "exclude each other");
  check_failure(split("reduce a.npy --op sum --axis 0 --output /dev/full"), 1, "No space left");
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
