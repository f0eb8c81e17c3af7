#include "benchmarks/cuda/testbed.hpp"

#include <dlfcn.h>

#include <fmt/core.h>

#include <gpubridge/node.hpp>

#include "tests/gpu/cuda/stand_in.hpp"

namespace gpubridge::bench {
namespace {

cluster open_first_gpu() {
  auto opened = embedded({.devices = {"cuda:0"}});
  must(opened.ready().get());
  return opened;
}

std::uint64_t stand_in_launches() {
  void* driver = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* found = driver != nullptr ? ::dlsym(driver, "stand_in_calls") : nullptr;
  if (found == nullptr) {
    die("the stand-in driver does not count its calls");
  }
  const auto calls = reinterpret_cast<decltype(&stand_in_calls)>(found);
  return calls("cuLaunchKernel") + calls("cuLaunchKernelEx");
}

} // namespace

testbed::testbed()
    : ours_(open_first_gpu()), is_stand_in_(ours_.device().info().model == test::stand_in::model) {}

timings testbed::compare(const round& ours, const round& baseline) const {
  return bench::compare(ours, baseline, is_stand_in_ ? 3 : 21);
}

void testbed::report(std::string_view name, std::string_view ours, std::string_view baseline,
                     timings measured, double least_share) const {
  bench::report(fmt::format("{}: {}",
                            is_stand_in_ ? "STAND-IN, NOT A GPU" : ours_.device().info().model,
                            name),
                ours, baseline, measured.baseline / measured.ours, at_least(least_share));
}

void testbed::report_launches(std::string_view name, const round& work, std::uint64_t most) const {
  const auto before = stand_in_launches();
  work();
  const auto launches = stand_in_launches() - before;
  if (launches == 0 || launches > most) {
    die(fmt::format("the {} took {} launches, not 1 to {}", name, launches, most));
  }
  bench::report(fmt::format("STAND-IN, NOT A GPU: {}, launches", name), "right answers",
                "CUB cannot run here", static_cast<double>(launches),
                at_most(static_cast<double>(most)));
}

} // namespace gpubridge::bench
