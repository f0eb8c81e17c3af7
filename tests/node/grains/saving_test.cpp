// When a grain's changes are committed, and what that costs.

#include <atomic>
#include <cstring>

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "os/unique_fd.hpp"
#include "tests/node/grains/ledger.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;
using cells = std::vector<int>;

constexpr std::uint64_t mebibyte = 1 << 20;

cells cells_of(const grain_ref<ledger>& grain) {
  return must(grain.call<&ledger::cells>(0).get());
}

/// Stops the node with no last save for the grain, as a crash would.
void stop_within_a_call(ledger_node& node, future<void> call) {
  node.seen->await("hold");
  check_error(node.stop(), errc::timed_out, "did not stop");
  CHECK_FALSE(call.get());
}

struct abrupt_node : ledger_node {
  abrupt_node() { drain_time = 200ms; }

  void crash() { stop_within_a_call(*this, grain().call<&ledger::hold>()); }
};

TEST_CASE_FIXTURE(abrupt_node, "changes are committed with no save and no stop") {
  std::uint64_t size = 0;
  SUBCASE("a small buffer") {
    size = 16;
  }
  SUBCASE("a large one") {
    size = mebibyte;
  }
  for (int call = 0; call < 3; ++call) {
    must(grain().call<&ledger::bump>(size).get());
    await_checkpoints();
  }
  must(grain().call<&ledger::add_later>(10).get());
  seen->await("added");
  must(grain().call<&ledger::peek>().get());
  await_checkpoints();
  CHECK(state_files().size() == (size == 16 ? 0 : 1));
  crash();
  CHECK(must(grain().call<&ledger::peek>().get()) == 13);
  CHECK(cells_of(grain()) == cells{3, 0});
  CHECK(seen->count("rolled back k") == 1);
  must(stop());
  must(grain().call<&ledger::peek>().get());
  CHECK(seen->count("rolled back k") == 1);
}

TEST_CASE_FIXTURE(ledger_node, "calls that change nothing are not committed") {
  std::string text;
  SUBCASE("small fields") {}
  SUBCASE("fields too large to compare after each call") {
    text.assign(200'000, 'x');
  }
  must(grain().call<&ledger::remember>(text).get());
  must(grain().call<&ledger::bump>(16).get());
  await_checkpoints();
  const auto saves = counts().saves;
  for (int call = 0; call < 100; ++call) {
    must(grain().call<&ledger::add>(0).get());
    must(grain().call<&ledger::remember>(text).get());
    CHECK(cells_of(grain()) == cells{1, 0});
  }
  await_checkpoints();
  grain().send<&ledger::leave>();
  CHECK(must(grain().call<&ledger::peek>().get()) == 1);
  CHECK(counts().saves == saves);
}

TEST_CASE_FIXTURE(ledger_node, "a key that was only read leaves nothing in the store") {
  for (int key = 0; key < 100; ++key) {
    CHECK(must(grain(std::to_string(key)).call<&ledger::add>(0).get()) == 0);
    CHECK(must(grain(std::to_string(key)).call<&ledger::cells>(key * 1000 + 2).get()) ==
          cells{0, 0});
  }
  must(grain("made").call<&ledger::make_cells>(7).get());
  must(stop());
  CHECK(keys_under("state/") == 1);
  CHECK(keys_under("directory/") == 0);
  CHECK(state_files().empty());
  CHECK(cells_of(grain("made")) == cells{0, 0});
}

TEST_CASE_FIXTURE(ledger_node, "fields that the factory would not make again are saved") {
  draw_id = [drawn = std::make_shared<std::atomic<std::int64_t>>()] { return ++*drawn; };
  const auto id = must(grain().call<&ledger::identity>().get());
  must(stop());
  CHECK(must(grain().call<&ledger::identity>().get()) == id);
}

TEST_CASE_FIXTURE(abrupt_node, "a checkpoint does not read the buffers that kernels only read") {
  must(grain().call<&ledger::load_weights>(mebibyte).get());
  await_checkpoints();
  const auto before = statistics().devices.front().downloaded_bytes;
  for (int call = 0; call < 2; ++call) {
    must(grain().call<&ledger::weigh>().get());
    await_checkpoints();
  }
  CHECK(statistics().devices.front().downloaded_bytes - before == 2 * sizeof(int));
  crash();
  must(grain().call<&ledger::weigh>().get());
  CHECK(cells_of(grain()) == cells{9, 9});
}

TEST_CASE_FIXTURE(abrupt_node, "a checkpoint has what was written without naming the buffer") {
  SUBCASE("through an address that a kernel has kept") {
    must(grain().call<&ledger::lend>(mebibyte).get());
    await_checkpoints();
    must(grain().call<&ledger::poke>().get());
    await_checkpoints();
  }
  SUBCASE("by another client") {
    const auto raw = must(grain().call<&ledger::share>().get());
    await_checkpoints();
    const auto saves = counts().saves;
    shared_buffer claim;
    std::memcpy(&claim, raw.data(), sizeof claim);
    const buffer<int> memory(client->adopt(claim));
    const auto commands = client->device().queue();
    commands.fill(memory.slice(0, 1), 1);
    must(commands.flush().get());
    eventually([&] { return counts().saves > saves; });
  }
  crash();
  CHECK(cells_of(grain()) == cells{1, 0});
}

TEST_CASE_FIXTURE(abrupt_node, "a checkpoint has what was written through a struct or a table") {
  std::string through = "struct";
  SUBCASE("a struct") {}
  SUBCASE("a table") {
    through = "table";
  }
  must(grain().call<&ledger::make_cells>(mebibyte).get());
  for (int call = 0; call < 2; ++call) {
    must(grain().call<&ledger::reach>(through).get());
    await_checkpoints();
  }
  crash();
  must(grain().call<&ledger::reach>(through).get());
  CHECK(cells_of(grain()) == cells{3, 0});
}

TEST_CASE_FIXTURE(abrupt_node,
                  "calls go on while a checkpoint is written, and do not get into it") {
  constexpr std::uint64_t size = 12 * mebibyte;
  must(grain().call<&ledger::bump>(size).get());
  await_checkpoints();
  // The next save compares a part that is the same with its file, which is a pipe by then.
  const auto files = state_files();
  REQUIRE(files.size() == 2);
  std::vector<os::unique_fd> pipes;
  for (const auto& file : files) {
    fs::remove(file);
    REQUIRE(::mkfifo(file.c_str(), 0600) == 0);
    REQUIRE(::write(pipes.emplace_back(::open(file.c_str(), O_RDWR)).get(), "x", 1) == 1);
  }
  must(grain().call<&ledger::bump>(size).get());
  eventually([&] {
    return std::ranges::any_of(pipes, [](const os::unique_fd& pipe) {
      int unread = 1;
      return ::ioctl(pipe.get(), FIONREAD, &unread) == 0 && unread == 0;
    });
  });
  const auto saves = counts().saves;
  CHECK(cells_of(grain()) == cells{2, 0});
  auto held = grain().call<&ledger::set_last_and_hold>(9);
  seen->await("hold");
  CHECK(counts().saves == saves);
  CHECK(counts().oldest_unsaved >= 400ms);
  std::ranges::for_each(files, [](const fs::path& file) { fs::remove(file); });
  pipes.clear();
  eventually([&] { return counts().saves > saves; });
  stop_within_a_call(*this, std::move(held));
  CHECK(cells_of(grain()) == cells{2, 0});
}

TEST_CASE_FIXTURE(abrupt_node, "a grain with no room for a copy still takes checkpoints") {
  limits.client_memory_bytes = 6 * mebibyte;
  must(grain().call<&ledger::bump>(mebibyte).get());
  await_checkpoints();
  CHECK(counts().failed_saves == 0);
  crash();
  CHECK(cells_of(grain()) == cells{1, 0});
}

TEST_CASE_FIXTURE(abrupt_node, "a checkpoint that fails is counted, and tried until it succeeds") {
  must(grain().call<&ledger::peek>().get());
  fs::rename(folder.path() / "state", folder.path() / "unmounted");
  must(grain().call<&ledger::bump>(mebibyte).get());
  eventually([&] { return counts().failed_saves >= 2; });
  CHECK(counts().unsaved == 1);
  fs::rename(folder.path() / "unmounted", folder.path() / "state");
  await_checkpoints();
  crash();
  CHECK(cells_of(grain()) == cells{1, 0});
}

TEST_CASE_FIXTURE(abrupt_node, "every_call answers after the commit, which many calls share") {
  options.saving = saving::every_call;
  for (std::uint64_t call = 1; call <= 5; ++call) {
    must(grain().call<&ledger::bump>(16).get());
    CHECK(counts().saves == call);
  }
  must(grain().call<&ledger::add>(0).get());
  CHECK(counts().saves == 5);
  std::vector<future<std::int64_t>> sums;
  sums.reserve(1000);
  for (int call = 0; call < 1000; ++call) {
    sums.push_back(grain().call<&ledger::add>(1));
  }
  CHECK(must(when_all(std::move(sums)).get()).back() == 1005);
  CHECK(counts().unsaved == 0);
  CHECK(counts().saves < 500);
  crash();
  CHECK(must(grain().call<&ledger::peek>().get()) == 1005);
  CHECK(cells_of(grain()) == cells{5, 0});
}

TEST_CASE_FIXTURE(ledger_node, "every_call fails a call that cannot be committed") {
  options.saving = saving::every_call;
  must(grain().call<&ledger::peek>().get());
  fs::rename(folder.path() / "state", folder.path() / "unmounted");
  SUBCASE("its buffer") {
    check_error(grain().call<&ledger::bump>(mebibyte).get(), errc::io, "cannot save the grain");
  }
  SUBCASE("its fields") {
    check_error(grain().call<&ledger::remember>(std::string(mebibyte, 'x')).get(), errc::io,
                "cannot save the grain");
  }
  check_error(grain().call<&ledger::peek>().get(), errc::io, "cannot save the grain");
  fs::rename(folder.path() / "unmounted", folder.path() / "state");
  must(grain().call<&ledger::peek>().get());
  CHECK(state_files().size() == 1);
}

TEST_CASE_FIXTURE(ledger_node, "on_request commits when it is asked to, and at a stop") {
  options.saving = saving::on_request;
  must(grain().call<&ledger::add>(1).get());
  eventually([&] { return counts().oldest_unsaved > 1500ms; });
  CHECK(counts().saves == 0);
  must(grain().call<&ledger::save>().get());
  CHECK(counts().unsaved == 0);
  CHECK(counts().oldest_unsaved == 0s);
  must(grain().call<&ledger::add>(1).get());
  must(stop());
  CHECK(must(grain().call<&ledger::peek>().get()) == 2);
}

TEST_CASE_FIXTURE(ledger_node, "never commits nothing, and says so to a save") {
  options.saving = saving::never;
  must(grain().call<&ledger::bump>(mebibyte).get());
  check_error(grain().call<&ledger::save>().get(), errc::unsupported, "saving::never");
  must(stop());
  CHECK(keys_under("state/") + keys_under("directory/") == 0);
  CHECK(must(grain().call<&ledger::peek>().get()) == 0);
}

TEST_CASE_FIXTURE(ledger_node, "grains that never end keep no others from being saved") {
  drain_time = 2s;
  options.saving = saving::on_request;
  std::vector<future<void>> held;
  for (int key = 0; key < 2400; ++key) {
    if (key % 12 == 0) {
      grain(std::to_string(key)).send<&ledger::add>(1);
      must(grain(std::to_string(key)).flush().get());
    } else {
      held.push_back(grain(std::to_string(key)).call<&ledger::hold>());
    }
  }
  seen->await("hold", 2200);
  check_error(stop(), errc::timed_out,
              "2200 of the node's grains did not stop within the limit drain_time, and go back to "
              "their last saves; one of them is ledger/");
  CHECK_FALSE(when_all(std::move(held)).get());
  CHECK(keys_under("state/") == 200);
}

struct unlisted {
  int add(int amount) { return total += amount; }

  int total = 0;
};
GPUBRIDGE_GRAIN(unlisted, "unlisted", add);

TEST_CASE("a type whose fields would not be saved is refused, unless it is a cache") {
  const auto start_with = [](saving policy) {
    return embedded({.devices = {"cpu"},
                     .grains = {host<unlisted>({.saving = policy})},
                     .in_memory = true})
        .ready()
        .get();
  };
  check_error(start_with(saving::checkpoints), errc::invalid_argument,
              "unlisted has data members, but does not convert");
  must(start_with(saving::never));
}

} // namespace
} // namespace gpubridge::test
