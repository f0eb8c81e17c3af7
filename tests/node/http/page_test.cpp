// The live page, in a real browser.

#include <csignal>

#include <unistd.h>

#include <gpubridge/cbor.hpp>

#include "tests/node/http/watched_cluster.hpp"

namespace gpubridge::test {
namespace {

struct browsed_cluster : watched_cluster {
  /// The document after a few refreshes, without its script.
  std::string page_of(std::size_t node) const {
    auto command = words{CHROMIUM, "--user-data-dir=" + (folder.path() / "browser").string()} +
                   split("--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
                         "--disable-background-networking --disable-component-update "
                         "--virtual-time-budget=2500 --dump-dom");
    if (::geteuid() == 0) {
      command.emplace_back("--no-sandbox"); // As root it does not start otherwise.
    }
    const auto shown = running_program(command + words{"http://" + http_address(node)}).finish();
    REQUIRE_MESSAGE(shown.status.success(), shown.err);
    return shown.out.substr(0, shown.out.find("<script>"));
  }
};

TEST_CASE_FIXTURE(browsed_cluster, "the page shows the whole cluster, and names as text") {
  const auto patient = split("--devices cpu --node-timeout 10m");
  start_watched(0, patient);
  start_watched(1, patient);
  const auto client = connect(address(0));
  const auto queue = client.device({.node = address(1)}).queue();
  const auto held = queue.allocate<char>(300 << 20);
  must(held.ready().get());
  CHECK_FALSE(client.grain(odd_name, "</td><b>key").call_by_name("fault", *cbor_arguments()).get());
  must(client.grain("journal", "<b>key</b> large").call_by_name("echo", *cbor_arguments(1)).get());
  CHECK_FALSE(client.compile(source{.text = "<i>", .name = "<u>.cu"}).ready().get());

  const auto page = page_of(0);
  for (const auto& part :
       words{"2 nodes, 2 devices: all healthy", address(0), address(1), ">300 MiB of ",
             "<polyline points=\"5", "Disk hits", ">&lt;img src=x onerror=alert(1)&gt;\n",
             "&lt;/td&gt;&lt;b&gt;key", "a compile failed", "&lt;u&gt;.cu", "a queue failed"}) {
    check_holds(page, part);
  }
  check_holds(page.substr(page.find("Largest grains")), "journal/&lt;b&gt;key&lt;/b&gt; large");
  for (const char* markup : {"<img", "<b>key", "<u>", "<i>", " src=\""}) {
    CHECK(page.find(markup) == std::string::npos);
  }

  process(1).signal(SIGSTOP);
  const auto troubled = page_of(0);
  process(1).signal(SIGCONT);
  check_holds(troubled, "trouble on 1 node");
  check_holds(troubled, "it does not answer");
}

} // namespace
} // namespace gpubridge::test
