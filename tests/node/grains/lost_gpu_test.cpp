// On the stand-in driver.

#include "tests/node/grains/subject.hpp"

namespace gpubridge::test {
namespace {

TEST_CASE_FIXTURE(
    grain_nodes,
    "an embedded node routes around a lost GPU, and its grains go back to their saves") {
  options.saving = saving::on_request;
  auto wanted = embedding();
  wanted.devices = {"cpu", "cuda:0"};
  wanted.cache_dir.clear(); // The stand-in looks for the PTX in the default one.
  const auto client = embedded(wanted);
  const auto bystander = client.grain<subject>("bystander");
  CHECK(must(bystander.call<&subject::device_name>().get()) == "cuda:0");
  bystander.send<&subject::bump>(10, 5);
  must(bystander.call<&subject::save>().get());
  must(bystander.call<&subject::bump>(10, 1).get());
  must(bystander.call<&subject::cells>().get());

  check_error(client.grain<subject>("culprit").call<&subject::fault>("flush").get(),
              errc::kernel_fault, "give_up");
  eventually([&] { return client.device().info().name == "cpu"; });
  check_error(client.device({.name = "cuda"}).ready().get(), errc::no_device,
              "cuda:0 at embedded (lost)");
  check_error(bystander.call<&subject::add>(1).get(), errc::rolled_back);
  CHECK(must(bystander.call<&subject::device_name>().get()) == "cpu");
  CHECK(must(bystander.call<&subject::add>(0).get()) == 5);
  CHECK(must(bystander.call<&subject::cells>().get()) == std::vector{5, 5});
  CHECK(seen->count("deactivate bystander") == 0);
}

} // namespace
} // namespace gpubridge::test
