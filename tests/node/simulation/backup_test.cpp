// Backups and restores, beside the grains' calls and under faults.

#include <fstream>
#include <set>

#include "os/files.hpp"
#include "tests/node/simulation/node_statistics.hpp"
#include "tests/node/simulation/vaults.hpp"

namespace gpubridge::test::operating {
namespace {

TEST_CASE_FIXTURE(vaults, "a backup has the latest answers, reminders and subscriptions") {
  const std::string note(600 << 10, 'n');
  const std::string odd_key("../\0\n\xff", 6);
  {
    testing::cluster lab(shape());
    const auto client = lab.connect();
    call<&vault::listen>(client, "listener");
    call<&vault::remind>(client, "sleeper");
    call<&vault::widen>(client, "large", 3);
    call<&vault::set_note>(client, "large", note);
    call<&vault::add>(client, odd_key);
    const auto made = must(grain_admin(client).backup(folder));
    CHECK(made.grains == 4);
    CHECK(made.warnings.empty());
  }
  CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
  for (const auto& file : fs::directory_iterator(folder)) {
    CHECK(file.status().permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  }
  auto other = shape();
  other.limits.message_bytes = 300 << 10; // Less than the large fields.
  testing::cluster lab(other);
  const auto client = lab.connect();
  CHECK(must(grain_admin(client).restore(folder)).restored == 4);
  lab.advance(25s);
  CHECK(log.rings > 0);
  client.publish("news", 1);
  lab.advance(1s);
  CHECK(call<&vault::audit>(client, "listener") == 1);
  CHECK(call<&vault::audit>(client, odd_key) == 1);
  CHECK(call<&vault::audit>(client, "large") == 1);
  CHECK(!call<&vault::went_back>(client, "large"));
  const auto fields = must(grain_admin(client).show("vault", "large").get()).fields;
  CHECK(must(from_cbor<nlohmann::json>(fields))["note"] == note);
}

TEST_CASE_FIXTURE(vaults, "a backup names a grain that cannot take its checkpoint") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  call<&vault::add>(client, "stuck");
  client.grain<vault>("stuck").send<&vault::wait_long>();
  lab.advance(50ms);
  const auto made = must(grain_admin(client).backup(folder));
  REQUIRE(made.warnings.size() == 1);
  CHECK(made.warnings[0].find("vault/stuck") != std::string::npos);
}

TEST_CASE_FIXTURE(vaults, "a grain that replaces its files faster than they are read is whole") {
  std::int64_t before = 0;
  {
    testing::cluster lab(shape(saving::every_call));
    const auto client = lab.connect();
    call<&vault::widen>(client, "k", 40);
    const busy_caller caller(lab, "k");
    lab.advance(100ms);
    before = caller.answered;
    const auto began = lab.now();
    CHECK(must(grain_admin(client).backup(folder)).grains == 1);
    CHECK(lab.now() - began < 2s);
    REQUIRE(caller.answered > before + 1);
  }
  // One attempt, with no part of another.
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 42);
  testing::cluster lab(shape());
  must(grain_admin(lab.connect()).restore(folder));
  CHECK(call<&vault::audit>(lab.connect(), "k") >= before);
}

TEST_CASE_FIXTURE(vaults, "backups and restores are whole under faults") {
  constexpr int grains = 8;
  std::map<std::uint64_t, std::int64_t> answered;
  const auto folder_of = [&](const testing::cluster& lab) {
    return scratch.path() / std::to_string(lab.seed());
  };
  with_each_seed(shape(saving::every_call), 25, [&](testing::cluster& lab) {
    const auto client = lab.connect();
    for (int key = 0; key < grains; ++key) {
      call<&vault::widen>(client, std::to_string(key), key % 4);
    }
    busy_caller caller(lab, "3");
    lab.advance(50ms);
    answered[lab.seed()] = caller.answered;
    const grain_admin admin(lab.connect(), 2min);
    under_a_fault(lab, 40ms, [&] {
      const auto made = unwrap(admin.backup(folder_of(lab)));
      CHECK(made.grains == grains);
      CHECK(made.damaged == 0);
      caller.pause = 1s;
    });
  });
  with_each_seed(shape(), 25, [&](testing::cluster& lab) {
    const grain_admin admin(lab.connect(), 2min);
    under_a_fault(lab, 100ms, [&] {
      const auto made = unwrap(admin.restore(folder_of(lab)));
      CHECK(made.restored + made.unchanged == grains);
    });
    const auto client = lab.connect();
    for (int key = 0; key < grains; ++key) {
      CHECK(call<&vault::audit>(client, std::to_string(key)) >=
            (key == 3 ? answered[lab.seed()] : 1));
    }
  });
}

TEST_CASE_FIXTURE(vaults, "a restore whose client dies is finished by the next") {
  {
    testing::cluster lab(shape());
    for (const auto* const key : {"a", "b", "c"}) {
      call<&vault::widen>(lab.connect(), key, 5);
    }
    must(grain_admin(lab.connect()).backup(folder));
  }
  int interruptions = 0;
  with_each_seed(shape(), 10, [&](testing::cluster& lab) {
    const auto doomed = lab.connect();
    auto first =
        lab.spawn([&] { interruptions += grain_admin(doomed, 1s).restore(folder) ? 0 : 1; });
    lab.advance(std::chrono::microseconds(lab.random(60'000)));
    lab.kill(doomed);
    const auto client = lab.connect();
    const auto made = must(grain_admin(client).restore(folder));
    CHECK(made.restored + made.unchanged == 3);
    for (const auto* const key : {"a", "b", "c"}) {
      CHECK(call<&vault::audit>(client, key) == 1);
    }
    must(first.get());
  });
  CHECK(interruptions > 0);
}

TEST_CASE_FIXTURE(vaults, "a restore keeps what the cluster has, unless it is to replace that") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const grain_admin admin(client);
  for (const auto* const key : {"same", "newer", "busy", "deleted"}) {
    call<&vault::widen>(client, key, 2);
  }
  must(admin.backup(folder));
  call<&vault::widen>(client, "newer", 3);
  call<&vault::remind>(client, "newer");
  call<&vault::add>(client, "other");
  CHECK(must(admin.erase("vault", "deleted").get()));
  lab.advance(5s);
  {
    busy_caller caller(lab, "busy");
    caller.pause = 10ms;
    lab.advance(2s);
    auto made = must(admin.restore(folder));
    CHECK(made.restored == 1);
    CHECK(made.unchanged == 1);
    CHECK(made.first_kept == std::vector<std::string>{"vault/busy", "vault/newer"});
    CHECK(caller.answered > 100);

    made = must(admin.restore(folder, {.replaces = true}));
    CHECK(made.restored == 2);
    CHECK(made.unchanged == 2);
    lab.advance(100ms);
    CHECK(caller.answered < 30);
  }
  const auto later = lab.connect();
  CHECK(call<&vault::audit>(later, "busy") > 1);
  CHECK(call<&vault::audit>(later, "newer") == 1);
  CHECK(call<&vault::went_back>(later, "newer"));
  CHECK(call<&vault::audit>(later, "deleted") == 1);
  CHECK(call<&vault::audit>(later, "other") == 1);
  const auto activations = log.activations["newer"];
  lab.advance(1min);
  CHECK(log.activations["newer"] == activations);
}

TEST_CASE_FIXTURE(vaults, "a damaged backup is refused by the name of its file") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const grain_admin admin(client);
  call<&vault::add>(client, "a");
  call<&vault::widen>(client, "z", 2);
  must(admin.backup(folder));
  check_error(admin.backup(folder), errc::invalid_argument, "new or empty folder");
  check_error(admin.backup(folder / "no" / "where"), errc::io, "No such file");
  check_error(admin.restore(scratch.path() / "absent"), errc::io, "absent");
  must(admin.erase("vault", "a").get());
  must(admin.erase("vault", "z").get());

  const std::set<fs::path> files(fs::directory_iterator(folder), {});
  REQUIRE(files.size() == 4);
  for (const auto& file : files) {
    const auto whole = must(os::read_file(file, 1 << 20));
    auto flipped = whole;
    flipped.back() ^= 1;
    for (const auto& content : {flipped, whole.substr(0, whole.size() - 1), std::string()}) {
      std::ofstream(file) << content;
      check_error(admin.restore(folder), errc::corrupt, file.string());
    }
    fs::remove(file);
    check_error(admin.restore(folder), errc::corrupt, file.string() + " is missing");
    std::ofstream(file) << whole;
  }
  const auto manifest = must(os::read_file(folder / "manifest", 1 << 20));
  std::ofstream(folder / "manifest") << "gpubridge backup 2 later\n";
  check_error(admin.restore(folder), errc::unsupported, "version 2");
  CHECK(all_of(admin).empty());
  std::ofstream(folder / "manifest") << manifest;

  for (std::size_t node = 0; node < lab.size(); ++node) {
    lab.fill_disk(node);
  }
  CHECK(!admin.restore(folder));
  for (std::size_t node = 0; node < lab.size(); ++node) {
    lab.free_disk(node);
  }
  lab.advance(10s);
  must(admin.restore(folder));
  CHECK(call<&vault::audit>(client, "z") == 1);
}

TEST_CASE_FIXTURE(vaults, "a restore that cuts a checkpoint short logs no error, and is named") {
  with_each_seed(shape(), 12, [&](testing::cluster& lab) {
    const auto client = lab.connect();
    const grain_admin admin(client);
    const auto own_folder = scratch.path() / std::to_string(lab.seed());
    call<&vault::widen>(client, "k", 20);
    must(admin.backup(own_folder));
    call<&vault::add>(client, "k");
    lab.advance(395ms + std::chrono::microseconds(lab.random(15'000)));
    must(admin.restore(own_folder, {.replaces = true}));
    check_error(client.grain<vault>("k").call<&vault::audit>().get(), errc::rolled_back,
                "a backup was restored");
    CHECK(call<&vault::audit>(client, "k") == 1);
    for (const auto& node : statistics_of(client)) {
      CHECK(node.log.errors == 0);
    }
  });
}

} // namespace
} // namespace gpubridge::test::operating
