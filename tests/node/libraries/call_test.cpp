#include <algorithm>
#include <stdexcept>

#include <gpubridge/trace.hpp>

#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

using floats = std::vector<float>;

struct bounds {
  float low;
  float high;
};

result<void> scale(void* /*stream*/, std::span<float> to, std::span<const float> from, float by) {
  if (to.size() != from.size()) {
    return fail(errc::out_of_range, "the sizes differ");
  }
  std::ranges::transform(from, to.begin(), [by](float value) { return value * by; });
  return {};
}

result<void> clamp(void* /*stream*/, std::span<float> values, const bounds& within, bool is_on,
                   std::uint32_t count) {
  for (float& value : values.first(is_on ? std::min<std::size_t>(count, values.size()) : 0)) {
    value = std::clamp(value, within.low, within.high);
  }
  return {};
}

template <class T>
result<void> put_size(void* /*stream*/, std::span<T> to) {
  std::ranges::fill(to, static_cast<T>(sizeof(T)));
  return {};
}

result<void> throw_up(void* /*stream*/) {
  throw std::runtime_error("no luck");
}

std::vector<native_function> functions() {
  native_function picky("picky", device_kind::cpu, put_size<float>);
  picky.check = [](std::span<const native_argument> given) {
    return given[0].size_bytes == 4 ? result<void>() : fail(errc::out_of_range, "only one");
  };
  return {{"scale", device_kind::cpu, scale},
          {"clamp", device_kind::cpu, clamp},
          {"size", device_kind::cpu, put_size<float>},
          {"size", device_kind::cpu, put_size<double>},
          {"throw_up", device_kind::cpu, throw_up},
          {"gpu.only", device_kind::cuda, throw_up},
          picky};
}

struct remote_functions {
  template <class... Given>
  result<void> attempt(std::string_view function, const Given&... arguments) const {
    const auto own = client.device().queue();
    own.wait(commands.barrier());
    own.call(function, arguments...);
    return own.flush().get();
  }

  test_nodes nodes{1, [](auto& options) { options.resources.functions = functions(); }};
  cluster client = nodes.connect();
  queue commands = client.device().queue();
  buffer<float> x = commands.upload<float>({1, 2, 3, 4});
  buffer<float> y = commands.allocate<float>(4);
};

TEST_CASE_FIXTURE(remote_functions, "a remote client calls a function in its queue's order") {
  commands.call("scale", y, x, 2.0F);
  commands.call("scale", x.slice(2, 2), x.slice(0, 2), -1.0F);
  commands.call("clamp", y, bounds{3, 5}, true, 3);
  commands.call("clamp", y, bounds{0, 0}, false, 4);
  commands.call("scale", nullptr, x.slice(0, 0), 1.0F);
  CHECK((must(commands.download(x).get()) == floats{1, 2, -1, -2}));
  CHECK((must(commands.download(y).get()) == floats{3, 4, 5, 8}));
}

TEST_CASE("an embedded node has its application's functions") {
  const auto commands = embedded({.devices = {"cpu"}, .functions = functions()}).device().queue();
  const auto narrow = commands.allocate<float>(1);
  const auto wide = commands.allocate<double>(1);
  commands.call("size", narrow);
  commands.call("size", wide);
  CHECK(must(commands.download(narrow).get()).front() == 4);
  CHECK(must(commands.download(wide).get()).front() == 8);
}

TEST_CASE_FIXTURE(remote_functions,
                  "a list calls a function with its slots, and keeps its buffers") {
  const auto list = client.device().record<float>([&](const recorder& on, slot<float> by) {
    const auto between = commands.allocate<float>(4);
    on.call("scale", between, x, by);
    on.call("scale", x, between, 2.0F);
  });
  commands.replay(list, 3);
  commands.replay(list, -1);
  CHECK((must(commands.download(x).get()) == floats{-12, -24, -36, -48}));
  commands.replay(client.device().record<>([&](const recorder& on) { on.call("scale", x); }));
  check_error(commands.flush().get(), errc::argument_mismatch, "scale is called with");
}

TEST_CASE_FIXTURE(remote_functions, "a call is checked like a launch") {
  check_error(attempt("scael", y, x, 2.0F), errc::entry_not_found,
              "no native function scael; it has clamp, gemm, gpu.only, picky, scale");
  check_error(attempt(""), errc::invalid_argument, "from 1 to 64 letters");
  check_error(attempt(std::string(1 << 20, 'a')), errc::invalid_argument, "from 1 to 64 letters");
  check_error(attempt("gpu.only"), errc::unsupported, "other kinds of device");
  check_error(attempt("scale", y, x), errc::argument_mismatch,
              "but takes (a buffer of f32, a buffer of f32, f32)");
  check_error(attempt("scale", y, x, 2.0), errc::argument_mismatch,
              "argument 3 of scale must be f32, but is f64");
  check_error(attempt("scale", y, x.reinterpret<int>(), 2.0F), errc::argument_mismatch,
              "argument 2 of scale must be a buffer of f32");
  check_error(attempt("scale", y, std::uint64_t{4096}, 2.0F), errc::argument_mismatch,
              "argument 2");
  check_error(attempt("clamp", y, x, true, 1), errc::argument_mismatch,
              "argument 2 of clamp must be");
  check_error(attempt("clamp", y, 1.0F, true, 1), errc::argument_mismatch, "argument 2");
  check_error(attempt("clamp", y, bounds{}, true, -1), errc::argument_mismatch,
              "outside that range");
  check_error(attempt("size", y.reinterpret(dtype::opaque)), errc::argument_mismatch,
              "argument 1 of size must be a buffer of f32 or a buffer of f64");
  check_error(attempt("scale", y, commands.table<float>({x}), 2.0F), errc::argument_mismatch,
              "argument 2 of scale holds addresses");
  check_error(attempt("scale", y, x, slot<float>{}), errc::invalid_argument, "slot");
  CHECK(must(commands.download(y).get()) == floats(4));
}

TEST_CASE_FIXTURE(remote_functions, "a function gets only whole buffers that it may use") {
  const auto raw = x.reinterpret(dtype::opaque);
  must(attempt("scale", y, raw, 1.0F));
  check_error(attempt("scale", y, raw.slice_bytes(2, 8), 1.0F), errc::argument_mismatch, "middle");
  check_error(attempt("scale", y, raw.slice_bytes(4, 6), 1.0F), errc::argument_mismatch, "middle");
  check_error(attempt("scale", y.slice(1, 4), x, 1.0F), errc::out_of_range, "slice");
  check_error(attempt("scale", x.slice(0, 2), x.slice(1, 2), 1.0F), errc::invalid_argument,
              "arguments 1 and 2 of scale overlap");
  const auto same = client.adopt(commands.share(x));
  check_error(attempt("scale", same, x, 1.0F), errc::invalid_argument, "overlap");
  const auto foreign = nodes.connect().device().queue().allocate<float>(4);
  check_error(attempt("scale", foreign, x, 1.0F), errc::invalid_argument, "another client's");
}

TEST_CASE_FIXTURE(remote_functions, "a function's failure costs one queue") {
  const auto refused = attempt("picky", y);
  check_error(refused, errc::out_of_range, "only one");
  CHECK(refused.error().work == outcome::not_run);
  const auto failed = attempt("scale", y, x.slice(0, 1), 1.0F);
  check_error(failed, errc::out_of_range, "the sizes differ");
  CHECK(failed.error().work == outcome::unknown);
  check_error(attempt("throw_up"), errc::threw, "no luck");
  must(attempt("picky", y.slice(3, 1)));
  CHECK((must(commands.download(y).get()) == floats{0, 0, 0, 4}));
}

TEST_CASE_FIXTURE(remote_functions, "a trace names the function") {
  const auto recording = must(start_trace(client).get());
  must(attempt("scale", y, x, 1.0F));
  CHECK(must(recording.finish().get()).json.find("\"scale\"") != std::string::npos);
}

TEST_CASE("a node does not start with functions that cannot be called") {
  const auto start = [](std::vector<native_function> given) {
    return embedded({.devices = {"cpu"}, .functions = std::move(given)}).ready().get();
  };
  const native_function one("scale", device_kind::cpu, scale);
  check_error(start({one, one}), errc::invalid_argument, "scale is given twice");
  check_error(start({{"gemm", device_kind::opencl, scale}}), errc::invalid_argument, "built in");
  check_error(start({{"a b", device_kind::cpu, scale}}), errc::invalid_argument, "unlike 'a b'");
  check_error(start({{"idle", device_kind::cpu, {}, {}}}), errc::invalid_argument,
              "nothing to run");
  check_error(start({{"flat", device_kind::cpu, {{.size_bytes = 0}}, one.run}}),
              errc::invalid_argument, "size or alignment is 0");
}

} // namespace
} // namespace gpubridge::test
