// What an operator does with grains, beside their calls and under faults.

#include <fstream>
#include <map>
#include <set>

#include <gpubridge/grain.hpp>
#include <gpubridge/grain_admin.hpp>
#include <gpubridge/promise.hpp>
#include <gpubridge/topic.hpp>

#include "client/grains/admin/node_asker.hpp"
#include "os/files.hpp"
#include "tests/node/simulation/upheaval.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

/// Too many for the record.
constexpr std::size_t cell_count = 4096;

/// What the grains have done, which no crash undoes.
struct deeds {
  std::map<std::string, int> activations;
  int deactivations = 0;
  int rings = 0;
};

/// A count in its fields, and the same in each of its buffers.
struct vault {
  void on_activate(grain_context& self) {
    ++log->activations[self.key()];
    was_rolled_back = self.was_rolled_back();
  }
  void on_deactivate() const { ++log->deactivations; }

  std::int64_t add(grain_context& self) {
    ++count;
    for (std::int64_t index = 0; index < buffers; ++index) {
      self.queue().fill(cells(self, index), (count * 100) + index);
    }
    return count;
  }

  void widen(grain_context& self, int wanted) {
    buffers = wanted;
    add(self);
  }

  /// -1 unless all agree.
  task<std::int64_t> audit(grain_context& self) const {
    for (std::int64_t index = 0; index < buffers; ++index) {
      const auto values = unwrap(co_await self.queue().download(cells(self, index)));
      if (values.back() != (count * 100) + index) {
        co_return -1;
      }
    }
    co_return count;
  }

  void set_note(std::string text) { note = std::move(text); }
  std::string get_note() const { return note; }
  bool went_back() const { return was_rolled_back; }
  void remind(grain_context& self) { self.remind<&vault::ring>("bell", {20s, 20s}); }
  void ring() const { ++log->rings; }
  future<void> listen(grain_context& self) { return self.subscribe<&vault::hear>("news"); }
  void hear(grain_context& self, const result<int>& message) {
    if (message) {
      add(self);
    }
  }
  future<void> wait_long() const { return gpubridge::sleep(1h); }

  static buffer<std::int64_t> cells(grain_context& self, std::int64_t index) {
    return self.buffer<std::int64_t>("cells " + std::to_string(index), cell_count);
  }

  deeds* log = nullptr;
  std::int64_t count = 0;
  std::int64_t buffers = 0;
  std::string note{};
  bool was_rolled_back = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(vault, count, buffers, note)
GPUBRIDGE_GRAIN(vault, "vault", add, widen, audit, set_note, get_note, went_back, remind, ring,
                listen, hear, wait_long);

struct vaults {
  testing::options shape(saving policy = saving::checkpoints) {
    auto type = host<vault>({.idle_time = 3s, .saving = policy}, [this] { return vault{&log}; });
    auto other = type;
    other.name = "vault2";
    return {.seed = 1, .grains = {type, other}};
  }

  template <auto Method, class... Arguments>
  static auto call(const cluster& client, const std::string& key, const Arguments&... arguments) {
    return must(client.grain<vault>(key).template call<Method>(arguments...).get());
  }

  static std::vector<grain_summary> all_of(const grain_admin& admin, grain_query query = {}) {
    std::vector<grain_summary> all;
    do {
      auto page = must(admin.list(query).get());
      CHECK(page.grains.size() <= query.limit);
      all.insert(all.end(), page.grains.begin(), page.grains.end());
      query.after = page.next;
    } while (!query.after.empty());
    return all;
  }

  /// Has a fault strike within `work`, which takes about `length` without one.
  static void under_a_fault(testing::cluster& lab, std::chrono::microseconds length,
                            std::function<void()> work) {
    auto done = lab.spawn(std::move(work));
    lab.advance(std::chrono::microseconds(lab.random(length.count())));
    upheave(lab);
    must(done.get());
  }

  deeds log;
  scratch_dir scratch;
  const fs::path folder = scratch.path() / "backup";
};

/// Adds to a grain without a pause, while it lives.
class busy_caller {
public:
  busy_caller(testing::cluster& lab, const std::string& key)
      : ended_(lab.spawn([this, &lab, grain = lab.connect(1).grain<vault>(key)] {
          while (!is_stopping_) {
            if (const auto count = grain.call<&vault::add>().get()) {
              answered = *count;
            }
            ++calls;
            lab.advance(pause);
          }
        })) {}
  busy_caller(const busy_caller&) = delete;
  busy_caller& operator=(const busy_caller&) = delete;
  ~busy_caller() {
    is_stopping_ = true;
    CHECK(ended_.get());
  }

  std::int64_t answered = 0;
  std::int64_t calls = 0;
  std::chrono::milliseconds pause{};

private:
  bool is_stopping_ = false;
  future<void> ended_;
};

TEST_CASE_FIXTURE(vaults, "pages have each active or stored grain once, in order") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const grain_admin admin(client);
  CHECK(all_of(admin).empty());

  // By name, whether it is active and whether it is saved.
  std::map<std::string, std::pair<bool, bool>> expected;
  std::vector<std::string> keys{"", "a/b", std::string("\0\n\xff", 3), "<b>\"'"};
  for (int key = 0; key < 150; ++key) {
    keys.push_back(std::to_string(key));
  }
  for (const auto& key : keys) {
    call<&vault::add>(client, key);
    expected["vault/" + key] = {false, true};
  }
  must(client.grain("vault2", "x").call_by_name("add", *cbor_arguments()).get());
  lab.advance(10s);
  for (int key = 100; key < 200; key += 2) {
    call<&vault::get_note>(client, std::to_string(key));
    expected["vault/" + std::to_string(key)] = {true, key < 150};
  }
  const auto activations = log.activations;
  for (const std::uint32_t limit : {1000, 16, 7}) {
    const auto listed = all_of(admin, {.type = "vault", .limit = limit});
    REQUIRE(listed.size() == expected.size());
    for (auto next = listed.begin(); const auto& [name, facts] : expected) {
      CHECK(next->type + "/" + next->key == name);
      CHECK(!next->node.empty() == facts.first);
      CHECK(next->is_saved == facts.second);
      ++next;
    }
  }
  CHECK(all_of(admin).size() == expected.size() + 1);
  CHECK(all_of(admin, {"vaul"}).empty());
  CHECK(log.activations == activations);
  check_error(admin.list({"a/b"}).get(), errc::invalid_argument, "no grain type");
  check_error(admin.list({.limit = 0}).get(), errc::invalid_argument, "at least 1");
}

TEST_CASE_FIXTURE(vaults, "a lost node's grains are listed as stored") {
  testing::cluster lab(shape(saving::every_call));
  const auto client = lab.connect();
  for (int key = 0; key < 12; ++key) {
    call<&vault::add>(client, std::to_string(key));
  }
  const grain_admin admin(client);
  REQUIRE(std::ranges::count(all_of(admin), lab.address(1), &grain_summary::node) > 0);
  lab.kill(1);
  lab.advance(10s);
  CHECK(all_of(admin).size() == 12);
  CHECK(std::ranges::count(all_of(admin), lab.address(1), &grain_summary::node) == 0);
}

TEST_CASE_FIXTURE(vaults, "show gives the last save, and says whether that is all") {
  auto policy = saving::checkpoints;
  SUBCASE("with checkpoints") {}
  SUBCASE("on request") {
    policy = saving::on_request;
  }
  testing::cluster lab(shape(policy));
  const auto client = lab.connect();
  const grain_admin admin(client);
  check_error(admin.show("vault", "k").get(), errc::invalid_argument, "no grain vault/k");

  const std::string note(600 << 10, 'n'); // Too long for the record.
  call<&vault::widen>(client, "k", 2);
  call<&vault::set_note>(client, "k", note);
  call<&vault::remind>(client, "k");
  auto shown = must(admin.show("vault", "k").get());
  CHECK(!shown.summary.node.empty());
  CHECK(shown.has_unsaved_changes == (policy == saving::on_request));
  CHECK(shown.summary.is_saved == (policy == saving::checkpoints));
  if (policy == saving::on_request) {
    lab.advance(5s);
    shown = must(admin.show("vault", "k").get());
    CHECK(shown.summary.node.empty());
    CHECK(!shown.has_unsaved_changes);
  }
  CHECK(shown.summary.damage.empty());
  CHECK(shown.format == 3);
  CHECK(shown.summary.size_bytes > note.size() + (2 * cell_count * sizeof(std::int64_t)));
  CHECK(must(from_cbor<nlohmann::json>(shown.fields)) ==
        nlohmann::json{{"count", 1}, {"buffers", 2}, {"note", note}});
  REQUIRE(shown.buffers.size() == 2);
  CHECK(shown.buffers[1].name == "cells 1");
  CHECK(shown.buffers[1].type == dtype::i64);
  CHECK(shown.buffers[1].size_bytes == cell_count * sizeof(std::int64_t));
  REQUIRE(shown.reminders.size() == 1);
  CHECK(shown.reminders[0].method == "ring");
  CHECK(shown.reminders[0].every == 20s);
  CHECK(log.activations["k"] == 1);
}

TEST_CASE_FIXTURE(vaults, "neither a reminder nor a topic brings a deleted grain back") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const grain_admin admin(client);
  for (const auto* const key : {"gone", "stays"}) {
    call<&vault::widen>(client, key, 1);
    call<&vault::listen>(client, key);
  }
  call<&vault::remind>(client, "gone");
  SUBCASE("while it is active") {}
  SUBCASE("while it is stored") {
    lab.advance(5s);
  }
  SUBCASE("amid a call") {
    client.grain<vault>("gone").send<&vault::wait_long>();
    lab.advance(1s);
  }
  const auto hooks = log.deactivations;
  const auto began = lab.now();
  CHECK(must(admin.erase("vault", "gone").get()));
  CHECK(lab.now() - began < 1s);
  CHECK(log.deactivations == hooks);
  client.publish("news", 1);
  lab.advance(2min);
  CHECK(log.activations["gone"] == 1);
  CHECK(log.rings == 0);
  CHECK(all_of(admin, {"vault"}).size() == 1);
  CHECK(!must(admin.erase("vault", "gone").get()));
  CHECK(call<&vault::audit>(client, "stays") == 2);
  CHECK(call<&vault::audit>(client, "gone") == 0);
  CHECK(!call<&vault::went_back>(client, "gone"));
}

TEST_CASE_FIXTURE(vaults, "a grain can be deleted when no node has its type") {
  auto chosen = shape();
  testing::cluster lab(chosen);
  call<&vault::widen>(lab.connect(), "k", 1);
  for (std::size_t node = 0; node < lab.size(); ++node) {
    must(lab.restart(node, {chosen.grains[1]}));
  }
  lab.advance(10s);
  const grain_admin admin(lab.connect());
  CHECK(must(admin.show("vault", "k").get()).buffers.size() == 1);
  CHECK(must(admin.erase("vault", "k").get()));
  CHECK(all_of(admin).empty());
}

TEST_CASE_FIXTURE(vaults, "a deletion holds against callers and faults") {
  with_each_seed(shape(saving::every_call), 40, [&](testing::cluster& lab) {
    const grain_admin admin(lab.connect(), 2min);
    const auto client = lab.connect();
    call<&vault::widen>(client, "k", 1);
    call<&vault::set_note>(client, "k", "first life");
    {
      busy_caller caller(lab, "k");
      lab.advance(20ms);
      under_a_fault(lab, 30ms, [&] {
        CHECK(unwrap(admin.erase("vault", "k").get()));
        caller.pause = 1s;
      });
    }
    const auto later = lab.connect();
    CHECK(call<&vault::get_note>(later, "k").empty());
    // A request that a paused node had yet to read must not delete the next life.
    const auto count = call<&vault::add>(later, "k");
    lab.advance(20s);
    CHECK(call<&vault::audit>(later, "k") == count);
  });
}

TEST_CASE_FIXTURE(vaults, "a deletion gets past a paused node, which leaves the next life alone") {
  with_each_seed(shape(saving::every_call), 30, [&](testing::cluster& lab) {
    const auto client = lab.connect();
    const grain_admin admin(client);
    std::string key = "k";
    for (call<&vault::set_note>(client, key, "first");
         must(admin.show("vault", key).get()).summary.node != lab.address(1);
         call<&vault::set_note>(client, key, "first")) {
      key += "k";
    }
    auto erased = admin.erase("vault", key);
    lab.advance(std::chrono::microseconds(lab.random(10'000)));
    lab.pause(1);
    CHECK(must(erased.get()));
    const auto later = lab.connect();
    call<&vault::set_note>(later, key, "second");
    lab.resume(1);
    lab.advance(20s);
    CHECK(call<&vault::get_note>(later, key) == "second");
  });
}

TEST_CASE_FIXTURE(vaults, "a deletion that is delivered twice leaves the next life alone") {
  namespace admin = messages::admin;
  auto rest = 0s;
  SUBCASE("while it is active") {}
  SUBCASE("while it is stored") {
    rest = 5s;
  }
  testing::cluster lab(shape(saving::every_call));
  const auto own = lab.connect();
  client::node_asker asker(own, 1s, client::node_asker::needs::state_folder);
  admin::change wanted{"vault/k"};
  const auto deliver = [&] {
    return client::answer_as<admin::verdict>(start(asker.ask(wanted)).get());
  };
  call<&vault::set_note>(own, "k", "first");
  lab.advance(rest);
  wanted.replaces = deliver().found;
  CHECK(deliver().what == admin::verdict::kind::made);
  call<&vault::set_note>(own, "k", "second");
  lab.advance(rest);
  CHECK(deliver().what == admin::verdict::kind::exists);
  CHECK(call<&vault::get_note>(own, "k") == "second");
}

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

TEST_CASE_FIXTURE(vaults, "top ranks the active grains of all nodes") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  busy_caller often(lab, "0");
  busy_caller seldom(lab, "1");
  often.pause = 10ms;
  seldom.pause = 100ms;
  lab.advance(7s);
  for (int key = 0; key < 6; ++key) {
    call<&vault::widen>(client, std::to_string(key), key);
  }
  const grain_admin admin(client);
  const auto busiest = must(admin.top({.count = 3}).get());
  REQUIRE(busiest.size() == 3);
  CHECK(busiest[0].key == "0");
  CHECK(busiest[1].key == "1");
  CHECK(busiest[1].calls_per_second == doctest::Approx(10).epsilon(0.2));
  CHECK(busiest[0].load > 5 * busiest[1].load);
  CHECK(busiest[2].calls_per_second == 0);
  const auto largest = must(admin.top({grain_order::largest, 2}).get());
  REQUIRE(largest.size() == 2);
  CHECK(largest[0].buffer_bytes == 5 * cell_count * sizeof(std::int64_t));
  CHECK(largest[1].key == "4");
  check_error(admin.top({.count = 0}).get(), errc::invalid_argument, "count");
}

} // namespace
} // namespace gpubridge::test
