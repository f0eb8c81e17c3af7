#include "tests/support/processes.hpp"

namespace gpubridge::test {
namespace {

std::string report_of_loader(const words& arguments, const words& environment = {}) {
  const auto ended = running_program(words{built_program("ucx_loader")} + arguments,
                                     {-1, captured, captured}, environment)
                         .finish();
  CHECK(ended.err == "");
  return ended.out;
}

TEST_CASE("UCX loads beside a thread that allocates, and hooks nothing") {
  for (int run = 0; run < 50; ++run) {
    REQUIRE(report_of_loader({}) == "code intact, hooks off\n");
  }
}

TEST_CASE("UCX's variables do not turn the hooks on") {
  for (const std::string mode : {"bistro", "reloc"}) {
    CHECK(report_of_loader({}, {"UCX_MEM_EVENTS=yes", "UCX_MEM_MMAP_HOOK_MODE=" + mode}) ==
          "code intact, hooks off\n");
  }
}

TEST_CASE("an application that has loaded UCX keeps its own settings") {
  // The mode keeps UCX from patching an `mmap` that a sanitizer has replaced.
  CHECK(report_of_loader({"libucs.so.0"}, {"UCX_MEM_MMAP_HOOK_MODE=none"}) ==
        "code intact, hooks allowed\n");
}

} // namespace
} // namespace gpubridge::test
