// `gpubridge grains`, `backup` and `restore` with real processes.

#include <csignal>
#include <fstream>

#include <gpubridge/cbor.hpp>
#include <gpubridge/grain_admin.hpp>
#include <gpubridge/topic.hpp>

#include "cluster/store/keys.hpp"
#include "cluster/store/tables.hpp"
#include "messages/codec.hpp"
#include "messages/topics.hpp"
#include "os/sha256.hpp"
#include "tests/node/grains/journal_cluster.hpp"
#include "tests/support/sanitizer.hpp"

namespace gpubridge::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

const std::string odd_key = "a/../<b>\"\\\x1b[2J\n\xff";

struct operated_nodes : journal_cluster {
  void start_with_bells(std::size_t node, const words& flags = {}) {
    launch(node, {}, flags, {"JOURNAL_BELLS=1"}).address();
  }

  words command(const words& arguments) const {
    return words{built_program("gpubridge")} + arguments + words{"--cluster", address(0)};
  }

  finished_program run(const words& arguments) const {
    return running_program(command(arguments)).finish();
  }

  std::string text_of(const words& arguments) const {
    const auto ended = run(arguments);
    REQUIRE_MESSAGE(ended.status.success(), ended.err);
    return ended.out;
  }

  json json_of(const words& arguments) const {
    return json::parse(text_of(arguments + words{"--json"}));
  }

  void check_fails(const words& arguments, int status, std::string_view cause) const {
    const auto ended = run(arguments);
    CHECK(ended.status.code == status);
    check_holds(ended.err, cause);
  }

  template <class... Arguments>
  json call(const std::string& type, const std::string& key, const char* method,
            Arguments... arguments) const {
    return must(connect(address(0))
                    .grain(type, key)
                    .call_by_name(method, *cbor_arguments(arguments...))
                    .get()
                    .and_then(from_cbor<json>));
  }

  std::int64_t append(const std::string& key) const {
    return call("journal", key, "append", 0, 0, false);
  }

  std::vector<fs::path> files_of(const std::string& name) const {
    std::vector<fs::path> files;
    for (const auto& each : fs::recursive_directory_iterator(folder.path() / "state")) {
      if (each.path().parent_path().filename() == os::sha256_hex(name)) {
        files.push_back(each.path());
      }
    }
    return files;
  }

  /// Stops the only node, and changes or reads its store.
  messages::store_view
  transact(const std::function<messages::transaction(net::store_tables&)>& make) {
    stop(0);
    const auto tables = must(net::store_tables::open(folder.path() / "data"));
    auto view = tables->run(make(*tables), 0);
    must(tables->commit());
    return view;
  }

  scratch_dir backups;
};

TEST_CASE_FIXTURE(operated_nodes, "grains lists, shows, ranks and deletes, and keys stay text") {
  on_each_store();
  start_with_bells(0);
  start_with_bells(1);
  append(odd_key);
  call("journal", odd_key, "grow");
  call("bell", "b", "set", 3'600'000);

  const auto shown = json_of({"grains", "show", "journal/" + odd_key});
  CHECK(shown["fields"] == json{{"count", 1}});
  CHECK(shown["buffers"][1] ==
        json{{"name", "large"}, {"dtype", "i64"}, {"size_bytes", 80'000}, {"files", 1}});
  CHECK(shown["has_unsaved_changes"] == false);
  check_holds(text_of({"grains", "show", "bell/b"}), "reminder  ring: ring at 2");

  const auto listed = json_of({"grains", "list"});
  REQUIRE(listed["grains"].size() == 2);
  CHECK(listed["grains"][1]["key"] == "a/../<b>\"\\\x1b[2J\n\uFFFD");
  CHECK(listed["grains"][1]["key_hex"] == "612f2e2e2f3c623e225c1b5b324a0aff");
  CHECK(listed["grains"][1]["is_active"] == true);
  CHECK(listed.contains("stages"));
  for (const auto& arguments :
       {split("grains list journal"), split("grains top --by size --count 1"),
        words{"grains", "show", "journal/" + odd_key}}) {
    const auto text = text_of(arguments);
    check_holds(text, R"(journal/a/../<b>"\\\x1b[2J\x0a\xff)");
    CHECK(text.find("bell") == std::string::npos);
  }

  CHECK(json_of({"grains", "show", R"(journal/a/../<b>"\\\x1b[2J\x0a\xff)"})["fields"] ==
        shown["fields"]);
  for (const std::size_t node : {0, 1}) {
    CHECK(json_of({"grains", "move", "journal/" + odd_key, address(node)})["moved"]["node"] ==
          address(node));
    const auto moved = json_of({"grains", "show", "journal/" + odd_key});
    CHECK(moved["node"] == address(node));
    CHECK(moved["fields"] == shown["fields"]);
  }
  check_fails(split("grains move journal/a"), 2, "move needs a NODE");

  CHECK(files_of("journal/" + odd_key).size() == 1);
  text_of({"grains", "delete", "journal/" + odd_key});
  CHECK(files_of("journal/" + odd_key).empty());
  CHECK(json_of({"grains", "list", "journal"})["grains"].empty());
  check_fails({"grains", "delete", "journal/" + odd_key}, 1, R"(no grain journal/a/../<b>"\\x1b)");
  check_fails(split("grains show journal"), 2, "TYPE/KEY");
  check_holds(run(split("grains list jurnal")).err, "no node has the grain type 'jurnal'");
  CHECK(run(split("grains list bell")).err.empty());
  check_fails(split("grains list a/b"), 2, "with no key");
  check_holds(running_program({built_program("gpubridge"), "backup", "x"}).finish().err,
              "--cluster");
  CHECK(append(odd_key) == 1);
}

TEST_CASE_FIXTURE(operated_nodes, "call and subscribe take a name as it is listed, on request") {
  start_with_bells(0);
  append("a\nb");
  const std::string listed = R"(journal/a\x0ab)";
  const words appending{"append", "0", "0", "false"};
  const auto literal = run(words{"call", listed} + appending);
  CHECK(literal.out == "1\n");
  check_holds(literal.err, "add --escaped");
  const auto escaped = run(words{"call", listed, "--escaped"} + appending);
  CHECK(escaped.out == "2\n");
  CHECK(escaped.err.find("--escaped") == std::string::npos);

  running_program hearing(command({"subscribe", R"(x\xff)", "--escaped", "--count", "1"}));
  REQUIRE(eventually([&] { return hearing.errors().find("subscribed") != std::string::npos; }));
  const auto topic = connect(address(0)).topic<int>("x\xff");
  topic.publish(5);
  must(topic.flush().get());
  CHECK(hearing.finish().out == "5\n");
}

TEST_CASE_FIXTURE(operated_nodes, "show names the grains that subscribe to a topic") {
  start_with_bells(0);
  const messages::topic::subscriber wanted{"bell/a\nb", "ring"};
  must(connect(address(0))
           .grain(messages::topic::type, "news")
           .call_by_name(messages::topic::subscribe, messages::encode(wanted))
           .get());
  CHECK(json_of(split("grains show gpubridge.topic/news"))["fields"] ==
        json::parse(R"({"saved_messages": 0,
                        "subscribers": [{"grain": "bell/a\\x0ab", "method": "ring"}]})"));
}

TEST_CASE_FIXTURE(operated_nodes, "damaged grains are shown, left out of a backup, and deleted") {
  start_with_bells(0);
  append("sound");
  call("journal", "torn", "grow");
  call("bell", "b", "set", 3'600'000);
  transact([](net::store_tables& tables) {
    auto record = tables.run({.reads = {net::keys::state + "bell/b"}}, 0).entries.at(0);
    record.value.back() ^= 1;
    return messages::transaction{.changes = {{record.key, record.value}}};
  });
  const auto file = files_of("journal/torn").at(0);
  fs::resize_file(file, 1000);
  start_with_bells(0);

  check_holds(text_of(split("grains list bell")), "\ndamaged ");
  check_holds(json_of(split("grains show bell/b"))["damage"].get<std::string>(), "checksum");
  check_holds(text_of(split("grains show journal/torn")), "DAMAGED   " + file.string());
  const std::string backup = backups.path() / "partial";
  const auto ended = run({"backup", backup});
  CHECK(ended.status.code == 1);
  check_holds(ended.err, "the backup lacks bell/b");
  check_holds(ended.err, "the backup lacks journal/torn");
  CHECK(json_of({"restore", backup})["unchanged"] == 1);

  text_of(split("grains delete bell/b"));
  text_of(split("grains delete journal/torn"));
  CHECK(files_of("journal/torn").empty());
  const auto left = transact([](net::store_tables&) {
    return messages::transaction{
        .prefixes = {net::keys::state, net::keys::reminders, net::keys::directory}};
  });
  REQUIRE(left.entries.size() == 1);
  CHECK(left.entries[0].key == "state/journal/sound");
}

TEST_CASE_FIXTURE(operated_nodes, "a backup goes from SQLite to etcd and back") {
  // More than a page of the list.
  constexpr int bells = 1100;
  const auto move_to = [&](bool to_etcd, const std::string& backup) {
    CHECK(json_of({"backup", backup})["grains"] == bells + 1);
    kill(1);
    kill(0);
    fs::remove_all(folder.path() / "state");
    fs::remove_all(folder.path() / "data");
    etcd.reset();
    if (to_etcd) {
      etcd.emplace(1);
    }
    start_with_bells(0);
    start_with_bells(1);
    CHECK(json_of({"restore", backup})["restored"] == bells + 1);
    CHECK(json_of(split("grains list"))["grains"].size() == bells + 1);
    CHECK(files_of("journal/" + odd_key).size() == 1);
  };
  start_with_bells(0);
  start_with_bells(1);
  {
    const auto client = connect(address(0));
    std::vector<future<bytes>> calls;
    calls.reserve(bells);
    for (int key = 0; key < bells; ++key) {
      calls.push_back(client.grain("bell", std::to_string(key))
                          .call_by_name("set", *cbor_arguments(3'600'000)));
    }
    must(when_all(std::move(calls)).get());
  }
  call("journal", odd_key, "grow");
  CHECK(append(odd_key) == 1);
  move_to(true, backups.path() / "sqlite");
  CHECK(append(odd_key) == 2);
  call("bell", "0", "set", 2000);
  move_to(false, backups.path() / "etcd");
  CHECK(append(odd_key) == 3);
  CHECK(eventually([&] { return json_of(split("grains show bell/0"))["fields"]["rings"] == 1; }));

  const auto again = run({"restore", backups.path() / "sqlite"});
  CHECK(again.status.success());
  check_holds(again.out, "restored 0 grains; 1099 unchanged, 2 kept");
  check_holds(again.err, "--replace");
  text_of({"restore", backups.path() / "sqlite", "--replace"});
  CHECK(append(odd_key) == 2);
  CHECK(eventually([&] { return files_of("journal/" + odd_key).size() == 1; }));
  stop(1);
  stop(0);
}

TEST_CASE_FIXTURE(operated_nodes, "a backup that fails or is interrupted leaves nothing") {
  start(0);
  start(1);
  call("journal", "k", "grow");
  const std::string backup = backups.path() / "monday";
  if (!is_thread_sanitized) { // The sanitizer crashes when the limit cuts off a file of its own.
    const auto limited =
        running_program(words{"/bin/sh", "-c", R"(ulimit -f 16; exec "$@")", "sh"} +
                        command({"backup", backup}))
            .finish();
    CHECK(limited.status.code == 1);
    check_holds(limited.err, "cannot write " + backup + "/part-");
    CHECK(fs::is_empty(backups.path()));
  }

  for (const int signal : {SIGINT, SIGKILL}) {
    process(1).signal(SIGSTOP); // The backup waits for it.
    running_program waiting(command({"backup", backup}));
    REQUIRE(eventually([&] { return !fs::is_empty(backups.path()); }));
    waiting.signal(signal);
    CHECK(waiting.finish().status.signal == signal);
    process(1).signal(SIGCONT);
    CHECK(!fs::exists(backup));
    CHECK(fs::is_empty(backups.path()) == (signal == SIGINT));
  }
  fs::create_directory(backup);
  text_of({"backup", backup + "/"});
  CHECK(std::distance(fs::directory_iterator(backups.path()), {}) == 1);
}

TEST_CASE_FIXTURE(operated_nodes, "with TLS, saved state needs a node's certificate") {
  const auto tls = backups.path() / "tls";
  const auto laptop = backups.path() / "laptop";
  REQUIRE(running_program({built_program("gpubridge"), "certs", tls}).finish().status.success());
  fs::create_directory(laptop);
  for (const auto* const file : {"ca.pem", "client.pem", "client.key"}) {
    fs::copy(tls / file, laptop);
  }
  start_with_bells(0, {"--devices", "cpu", "--tls-dir", tls});
  text_of(split("call bell/b set 3600000 --tls-dir") + words{laptop});
  const std::string backup = backups.path() / "monday";
  text_of({"backup", backup, "--tls-dir", tls});
  check_fails({"grains", "delete", "bell/b", "--tls-dir", laptop}, 1, "a node's certificate");

  const grain_admin admin(connect(address(0), {.tls_dir = laptop}));
  check_error(admin.show("bell", "b").get(), errc::not_trusted, "a node's certificate");
  check_error(admin.erase("bell", "b").get(), errc::not_trusted, "a node's certificate");
  check_error(admin.backup(backups.path() / "stolen"), errc::not_trusted, "a node's certificate");
  check_error(admin.restore(backup, {true}), errc::not_trusted, "a node's certificate");
  CHECK(must(admin.list().get()).grains.size() == 1);
  CHECK(must(admin.top().get()).size() == 1);
  text_of({"grains", "delete", "bell/b", "--tls-dir", tls});
}

} // namespace
} // namespace gpubridge::test
