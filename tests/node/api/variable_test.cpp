// A variable is used only as what it holds, and the addresses in it go nowhere else.

#include <gpubridge/code_file.hpp>

#include "client/programs/source/nvcc.hpp"
#include "tests/node/api/nodes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

const std::string variables = R"(
  #include <array>
  #include <cuda_fp16.h>
  typedef float real;
  __device__ struct { int count; } unnamed[2];
  __constant__ real weights[2][2] = {{1, 2}, {3, 4}};
  __device__ double wide;
  __device__ __half narrow[4];
  namespace ns { static __device__ float4 corner; __device__ std::array<float, 2> pair; }
  __device__ int counts[2];
  __device__ const real* rows[2];
  __device__ float* row;
  extern "C" __global__ void k(float* out) { *out = weights[1][1] + ns::corner.x + *row; }
)";

struct with_variables {
  template <class T>
  result<T> first_of(const std::string& name) const {
    return device.queue().download(code.variable<T>(device, name)).get().map([](const auto& all) {
      return all.at(0);
    });
  }

  result<void> outcome_of(const std::function<void(const queue&)>& commands) const {
    const auto own = device.queue();
    commands(own);
    return own.flush().get();
  }

  result<void> assign(const any_buffer& variable, const argument& value) const {
    return outcome_of([&](const queue& own) { own.assign(variable, value); });
  }

  buffer<std::uint64_t> address(const std::string& name) const {
    return code.variable<std::uint64_t>(device, name);
  }

  test_nodes nodes{2};
  cluster client = nodes.connect();
  gpubridge::device device = client.devices().front();
  program code = client.compile(source{variables}, {.use_nvcc = false});
  buffer<float> floats = device.queue().allocate<float>(2);
};

TEST_CASE_FIXTURE(with_variables, "a variable is read as another float type only on purpose") {
  const scratch_dir dir;
  SUBCASE("from NVRTC") {}
  SUBCASE("from saved code") {
    must(save(*must(code.ready().get()).code, dir.path() / "k.gbk"));
    code = client.compile(must(read_source(dir.path() / "k.gbk")));
  }
  SUBCASE("from linked files") {
    code = client.compile(source{.text = "__device__ int other;", .linked = {{variables, "b.cu"}}});
  }
  if (client::find_nvcc()) {
    SUBCASE("from nvcc") {
      code = client.compile(variables + "int main() {}");
    }
  }
  CHECK(must(first_of<float>("weights")) == 1);
  CHECK(must(first_of<std::uint32_t>("weights")) == 0x3f800000);
  CHECK(must(first_of<std::byte>("wide")) == std::byte{});
  CHECK(must(first_of<half>("narrow")).bits == 0);
  for (const std::string name : {"weights", "ns::corner", "ns::pair"}) {
    check_error(first_of<double>(name), errc::argument_mismatch,
                name + " holds f32, but is used as f64");
  }
  check_error(first_of<std::array<double, 2>>("weights"), errc::argument_mismatch, "2 f64");
  check_error(first_of<int>("weights"), errc::argument_mismatch, "holds f32");
  check_error(first_of<float>("wide"), errc::argument_mismatch, "holds f64");
  check_error(first_of<bfloat16>("narrow"), errc::argument_mismatch, "holds f16");
  check_error(first_of<float>("counts"), errc::argument_mismatch, "holds integers of 4 bytes");
  check_error(first_of<double>("row"), errc::argument_mismatch, "the address of a buffer of f32");

  const auto weights = code.variable<float>(device, "weights", 4);
  check_error(assign(weights, 2.0), errc::argument_mismatch, "of f32 cannot be assigned f64");
  check_error(assign(weights, floats), errc::argument_mismatch, "is given the address");
  must(assign(weights.reinterpret<double>(), 2.0));
  CHECK(must(device.queue().download(weights).get()) == std::vector<float>{0, 2, 3, 4});

  const auto doubles = device.queue().allocate<double>(1);
  for (const auto& pointer : {address("row"), address("rows")}) {
    check_error(assign(pointer, doubles), errc::argument_mismatch, "of a buffer of f64");
    must(assign(pointer, doubles.reinterpret<float>()));
  }
}

TEST_CASE_FIXTURE(with_variables, "a copy does not turn one float type into another") {
  const auto weights = code.variable<float>(device, "weights", 4);
  const auto copy_of = [&](const any_buffer& from) {
    return outcome_of([&](const queue& own) { own.copy(from, weights); });
  };
  const auto doubles = device.queue().upload(std::vector{2.0});
  const auto cause = "a buffer of f64 cannot be copied to a buffer of f32";
  check_error(copy_of(doubles), errc::argument_mismatch, cause);
  check_error(copy_of(client.devices().back().queue().allocate<double>(1)), errc::argument_mismatch,
              cause);
  const auto list = device.record([&](const recorder& own) { own.copy(doubles, weights); });
  check_error(outcome_of([&](const queue& own) { own.replay(list); }), errc::argument_mismatch,
              cause);
  CHECK(must(device.queue().download(weights).get()) == std::vector<float>{1, 2, 3, 4});
  must(outcome_of([&](const queue& own) {
    own.copy(own.upload(std::vector{2.0}).reinterpret<float>(), weights);
  }));
  CHECK(must(device.queue().download(weights).get()) == std::vector<float>{0, 2, 3, 4});
}

TEST_CASE_FIXTURE(with_variables, "the addresses in a variable go nowhere else") {
  const auto copy_of = [&](const std::string& name, const any_buffer& to) {
    return outcome_of([&](const queue& own) { own.copy(address(name), to); });
  };
  const auto elsewhere = client.devices().back().queue().allocate<float>(2);
  must(copy_of("row", floats));
  must(assign(address("row"), floats));
  for (const auto& to : {floats, elsewhere}) {
    check_error(copy_of("row", to), errc::invalid_argument, "an address cannot be copied");
    must(copy_of("wide", to));
  }
  check_error(nodes.connect().adopt(device.queue().share(address("row"))).ready().get(),
              errc::invalid_argument, "an address cannot be shared");

  SUBCASE("after it was shared") {
    device.queue().share(address("rows"));
  }
  SUBCASE("after a list has recorded a copy") {
    device.record([&](const recorder& list) { list.copy(address("rows"), floats); });
  }
  check_error(assign(address("rows"), floats), errc::invalid_argument,
              "cannot be given an address");
}

} // namespace
} // namespace gpubridge::test
