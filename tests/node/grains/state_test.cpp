#include <fstream>
#include <thread>

#include "actors/grains/saving/named_buffers.hpp"
#include "cluster/store/sqlite.hpp"
#include "os/files.hpp"
#include "tests/node/grains/subject.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;
using cells = std::vector<int>;

constexpr std::uint64_t mebibyte = 1 << 20;
/// Too many for the record.
constexpr std::uint64_t cells_in_a_file = 10'000;

std::int64_t count_of(const grain_ref<subject>& grain) {
  return must(grain.call<&subject::add>(0).get());
}

cells cells_of(const grain_ref<subject>& grain) {
  return must(grain.call<&subject::cells>().get());
}

TEST_CASE_FIXTURE(grain_nodes,
                  "fields and buffers come back on another node, under a later epoch") {
  add([](auto& wanted) { wanted.resources.grains.clear(); });
  add();
  const auto grain = connect().grain<subject>("../k");
  const std::string large(3 * mebibyte, 'x');
  grain.send<&subject::bump>(5 * mebibyte, 7);
  grain.send<&subject::remember>(large);
  const auto first = must(grain.call<&subject::epoch>().get());
  add();
  nodes.stop(1);
  CHECK(must(grain.call<&subject::node>().get()) == nodes.address(2));
  CHECK(must(grain.call<&subject::epoch>().get()) > first);
  CHECK(count_of(grain) == 7);
  CHECK(cells_of(grain) == cells{7, 7});
  CHECK((must(grain.call<&subject::remember>("").get()) == large));
}

TEST_CASE_FIXTURE(grain_nodes,
                  "a save writes the parts that changed, and removes those that it replaces") {
  options.saving = saving::on_request;
  const auto grain = connect().grain<subject>("k");
  grain.send<&subject::bump>(3 * mebibyte, 1);
  must(grain.call<&subject::save>().get());
  const auto before = state_files();
  REQUIRE(before.size() == 2);
  grain.send<&subject::leave>();
  grain.send<&subject::set_first_cell>(9);
  must(grain.call<&subject::save>().get());
  const auto after = state_files();
  REQUIRE(after.size() == 2);
  CHECK(std::ranges::count(before, after[0]) + std::ranges::count(before, after[1]) == 1);

  std::ofstream(after[0], std::ios::in) << "rot";
  grain.send<&subject::leave>();
  CHECK(cells_of(grain) == cells{9, 1});
  must(grain.call<&subject::erase>().get());
  CHECK(state_files().empty());
  CHECK(count_of(grain) == 0);
}

TEST_CASE_FIXTURE(grain_nodes, "damaged state is named, and is still there once it is mended") {
  must(embedded(embedding()).grain<subject>("k").call<&subject::bump>(cells_in_a_file, 5).get());
  const auto part = state_files().at(0);
  const auto sound = must(os::read_file(part, mebibyte));
  const auto write_part = [&](const std::string& content) {
    std::ofstream(part, std::ios::binary) << content;
  };
  const auto update_record = [&](const char* sql) {
    net::sqlite database(folder.path() / "data" / "cluster.db");
    database.run(sql, {"state/subject/k"});
    must(database.take_failure());
  };
  const auto check_refusal = [&](errc code, const char* cause) {
    const auto grain = embedded(embedding()).grain<subject>("k");
    check_error(grain.call<&subject::add>(1).get(), code, cause);
    check_error(grain.call<&subject::save>().get(), code, "cannot activate subject/k");
  };
  write_part(sound.substr(0, sound.size() - 1) + "x");
  check_refusal(errc::corrupt, "checksum does not match");
  write_part("gpubridge part 2" + sound.substr(16));
  check_refusal(errc::unsupported, "has format version 2");
  fs::remove(part);
  check_refusal(errc::corrupt, "is missing");
  write_part(sound);
  update_record("UPDATE entries SET value = CAST(value || 'x' AS BLOB) WHERE key = ?1");
  check_refusal(errc::corrupt, "its record in the cluster store is damaged");
  update_record("UPDATE entries SET value = substr(value, 1, length(value) - 1) WHERE key = ?1");

  const auto grain = embedded(embedding()).grain<subject>("k");
  CHECK(count_of(grain) == 5);
  CHECK(cells_of(grain) == cells{5, 5});
}

TEST_CASE_FIXTURE(grain_nodes, "the state that format 1 wrote opens") {
  fs::copy(SAMPLE_DIR "/version_1", folder.path(), fs::copy_options::recursive);
  const auto grain = embedded(embedding()).grain<subject>("frozen");
  CHECK(count_of(grain) == 42);
  CHECK(cells_of(grain) == cells{-1, 42});
  CHECK(must(grain.call<&subject::remember>("").get()) == "format 1");
  grain.send<&subject::leave>();
  CHECK(cells_of(grain) == cells{-1, 42});
  CHECK(count_of(grain) == 42);
}

TEST_CASE_FIXTURE(grain_nodes, "a failed save fails its call, and keeps the grain active") {
  options.saving = saving::on_request;
  const auto grain = connect().grain<subject>("k");
  grain.send<&subject::bump>(cells_in_a_file, 3);
  fs::rename(state_dir, folder.path() / "unmounted");
  check_error(grain.call<&subject::save_carelessly>().get(), errc::io,
              "cannot save the grain: cannot make");
  CHECK(seen->count("not saved") == 1);
  const auto epoch = must(grain.call<&subject::epoch>().get());
  grain.send<&subject::leave>();
  CHECK(must(grain.call<&subject::epoch>().get()) == epoch);
  CHECK(seen->count("activate k") == 2);

  fs::rename(folder.path() / "unmounted", state_dir);
  grain.send<&subject::leave>();
  CHECK(must(grain.call<&subject::epoch>().get()) > epoch);
  CHECK(cells_of(grain) == cells{3, 3});
}

TEST_CASE_FIXTURE(grain_nodes, "a failed save removes the parts that it wrote, and no others") {
  options.saving = saving::on_request;
  const auto grain = connect().grain<subject>("k");
  grain.send<&subject::bump>(cells_in_a_file, 3);
  must(grain.call<&subject::save>().get());
  const auto before = state_files();
  grain.send<&subject::bump>(cells_in_a_file, 1);
  grain.send<&subject::name_buffer>(std::string(2 * mebibyte, 'n'));
  check_error(grain.call<&subject::save>().get(), errc::limit_exceeded, "the record");
  CHECK(state_files() == before);
}

TEST_CASE_FIXTURE(grain_nodes, "short memory evicts the coldest grain, if that can be saved") {
  options.saving = saving::on_request;
  add([](auto& wanted) { wanted.resources.limits.client_memory_bytes = 100 * mebibyte; });
  const auto client = connect();
  const auto grab = [&](const char* key, std::uint64_t size) {
    return client.grain<subject>(key).call<&subject::grab>(size * mebibyte).get();
  };
  for (const auto* key : {"warm", "cold"}) {
    client.grain<subject>(key).send<&subject::bump>(cells_in_a_file, 4);
    must(grab(key, 40));
  }
  must(client.grain<subject>("plain").call<&subject::add>(1).get());
  cells_of(client.grain<subject>("cold"));
  cells_of(client.grain<subject>("warm"));
  check_error(grab("new", 101), errc::out_of_memory, "quota");
  check_error(client.device().queue().allocate(dtype::u8, 101 * mebibyte).ready().get(),
              errc::out_of_memory);
  CHECK(seen->count("deactivate cold") == 0);
  SUBCASE("it can") {
    must(grab("new", 40));
    CHECK(seen->count("deactivate cold") == 1);
    CHECK(seen->count("deactivate warm") + seen->count("deactivate plain") == 0);
  }
  SUBCASE("it cannot") {
    fs::rename(state_dir, folder.path() / "unmounted");
    check_error(grab("new", 40), errc::out_of_memory, "quota");
    CHECK(seen->count("deactivate cold") >= 1);
    fs::rename(folder.path() / "unmounted", state_dir);
  }
  CHECK(cells_of(client.grain<subject>("cold")) == cells{4, 4});
  CHECK(cells_of(client.grain<subject>("warm")) == cells{4, 4});
}

TEST_CASE_FIXTURE(grain_nodes,
                  "reservations stay within the device, and calls wait for a busy grain's") {
  options.needs.reserved_bytes = (nodes.embedded().device().info().memory_bytes / 2) + 1;
  const auto client = connect();
  auto held = client.grain<subject>("first").call<&subject::hold>();
  seen->await("hold first");
  check_error(gpubridge::connect(nodes.address(0), {.grain_patience = 50ms})
                  .grain<subject>("second")
                  .call<&subject::add>(1)
                  .get(),
              errc::unavailable, "cannot reserve");
  auto second = client.grain<subject>("second").call<&subject::add>(1);
  seen->release();
  must(second.get());
  CHECK(seen->count("deactivate first") == 1);
}

TEST_CASE_FIXTURE(grain_nodes,
                  "a fault that the grain did not see takes it back to its last save") {
  options.saving = saving::on_request;
  const auto grain = connect().grain<subject>("k");
  grain.send<&subject::bump>(10, 5);
  must(grain.call<&subject::save>().get());
  check_error(grain.call<&subject::fault>("flush").get(), errc::kernel_fault, "give_up");
  check_error(grain.call<&subject::fault>("event").get(), errc::kernel_fault, "give_up");
  CHECK(cells_of(grain) == cells{5, 5});
  CHECK(count_of(grain) == 7);

  must(grain.call<&subject::fault>("nothing").get());
  result<std::int64_t> next;
  eventually([&] { return !(next = grain.call<&subject::add>(0).get()); });
  check_error(next, errc::rolled_back, "subject/k is back at its last save");
  check_error(next, errc::rolled_back, "give_up");
  CHECK(count_of(grain) == 5);
}

TEST_CASE_FIXTURE(grain_nodes, "a joining node proves that it shares the state folder") {
  add();
  const auto join_with = [&](const fs::path& own) {
    node::server_options wanted;
    wanted.resources = {.grains = types(), .state_dir = own};
    wanted.listen = "127.0.0.1:0";
    wanted.join = nodes.address(0);
    return node::server::start(wanted);
  };
  check_error(join_with({}), errc::invalid_argument, "needs --state-dir");
  check_error(join_with(folder.path() / "other"), errc::io, "is not the cluster's");
  fs::copy(state_dir, folder.path() / "copy", fs::copy_options::recursive);
  check_error(join_with(folder.path() / "copy"), errc::io,
              "is not shared with " + nodes.address(0));
  fs::create_directory_symlink(state_dir, folder.path() / "mounted elsewhere");
  must(join_with(folder.path() / "mounted elsewhere"));
  CHECK(state_files().empty());
}

TEST_CASE("a buffer that was stored before its type had a name still opens") {
  const test_nodes nodes(1);
  const auto commands = nodes.connect().device().queue();
  actors::named_buffers buffers;
  buffers.restore({{"struct", commands.allocate(dtype::opaque, 16)},
                   {"doubles", commands.allocate(dtype::f64, 2)}});
  CHECK(buffers.find("struct", dtype::c64, 8, 2).has_value());
  CHECK(buffers.find("struct", dtype::bf16, 2, 8).has_value());
  CHECK_THROWS_AS(buffers.find("struct", dtype::f64, 8, 2), bad_result);
  CHECK_THROWS_AS(buffers.find("doubles", dtype::c64, 8, 2), bad_result);
}

} // namespace
} // namespace gpubridge::test
