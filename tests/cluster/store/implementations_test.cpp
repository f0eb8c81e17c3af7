#include <csignal>
#include <thread>

#include "cluster/runtime/runtime.hpp"
#include "os/files.hpp"
#include "tests/cluster/store/waiting_store.hpp"
#include "tests/support/etcd_cluster.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using action = waiting_store::action;

TEST_CASE("a restart of the embedded store keeps values and others' leases, and drops its own") {
  const scratch_dir folder;
  const auto runtime = net::runtime::start(1);
  std::optional<net::embedded_store> embedded(std::in_place, runtime->spawn(),
                                              must(net::store_tables::open(folder.path())));
  const waiting_store store(*embedded);
  const auto others = must(node::outcome_of<messages::lease_status>([&](auto done) {
                             embedded->serve(7, {action::grant, 0, 10min}, std::move(done));
                           }).get())
                          .id;
  store.put("plain", "x");
  store.put("own", "x", store.grant());
  store.put("others", "x", others);
  const auto last = must(store.run({.changes = {{"transient", "x", others, true}}})).at;
  check_error(net::store_tables::open(folder.path()), errc::io, "another node has it open");

  embedded.reset();
  embedded.emplace(runtime->spawn(), must(net::store_tables::open(folder.path())));
  const auto after = must(store.run({.prefixes = {""}}));
  CHECK(keys_of(after) == words{"others", "plain"});
  CHECK(after.at > last);
  CHECK(must(store.lease({action::renew, others})) == others);
}

TEST_CASE("a file that is no store, or one of a later format, is refused and left as it is") {
  const scratch_dir folder;
  SUBCASE("no store") {
    const auto file = folder.write("cluster.db", std::string(5000, 'x'));
    check_error(net::store_tables::open(folder.path()), errc::corrupt, "not a database");
    CHECK(std::filesystem::file_size(file) == 5000);
  }
  SUBCASE("a later format") {
    net::sqlite(folder.path() / "cluster.db").run("PRAGMA user_version = 2");
    check_error(net::store_tables::open(folder.path()), errc::unsupported, "has format 2");
  }
}

TEST_CASE("with three etcd members, leases and watches outlast the leader and a compaction") {
  etcd_cluster etcd(3);
  auto settings = etcd.settings();
  const auto leader = etcd.leader();
  std::swap(settings.endpoints[0], settings.endpoints[leader]);
  const auto opened = must(net::open_etcd_store(settings));
  const waiting_store store(*opened);
  const auto lease = store.grant();
  const auto old = store.put("w/a", "x", lease);
  auto broken = store.watch("w/", old);

  SUBCASE("killed") {
    etcd.kill(leader);
  }
  SUBCASE("frozen") {
    etcd.signal(leader, SIGSTOP);
  }
  REQUIRE(eventually([&] { return store.run({.changes = {{"w/b", "x"}}}).has_value(); }));
  REQUIRE(eventually([&] { return store.lease({action::renew, lease}).value_or(0) == lease; }));
  CHECK(broken.wait_for(patience) == std::future_status::ready);
  CHECK(keys_of(must(store.watch("w/", old).get())) == words{"w/a", "w/b"});

  etcd.kill(leader);
  store.put("w/c", "x");
  etcd.compact(store.put("elsewhere", "x"));
  const auto resumed = must(store.watch("w/", old).get());
  CHECK(keys_of(resumed) == words{"w/a", "w/b", "w/c"});
  auto next = store.watch("w/", resumed.at);
  store.put("w/d", "x");
  CHECK(keys_of(must(next.get())).back() == "w/d");
}

TEST_CASE("a renewal does not count if etcd's leader has lost its majority") {
  const etcd_cluster etcd(3);
  const auto leader = etcd.leader();
  const auto opened =
      must(net::open_etcd_store({.endpoints = {etcd.settings().endpoints[leader]}}));
  const waiting_store store(*opened);
  const auto lease = store.grant();
  const auto signal_followers = [&](int number) {
    etcd.signal((leader + 1) % 3, number);
    etcd.signal((leader + 2) % 3, number);
  };
  signal_followers(SIGSTOP);
  // Far sooner than the leader notices, and long enough for the followers to have stopped.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  check_error(store.lease({action::renew, lease}), errc::unavailable, "cannot use etcd");
  signal_followers(SIGCONT);
  CHECK(eventually([&] { return store.lease({action::renew, lease}).value_or(0) == lease; }));
}

TEST_CASE("an etcd without its JSON gateway is refused by that setting's name") {
  const scratch_dir folder;
  const auto url = "http://" + own_loopback_host() + ":23790";
  const running_program etcd(words{etcd_program(), "--enable-grpc-gateway=false",
                                   "--listen-client-urls", url, "--advertise-client-urls", url,
                                   "--listen-peer-urls", "http://" + own_loopback_host() + ":23800",
                                   "--data-dir", folder.path() / "data"});
  const auto opened = must(net::open_etcd_store({.endpoints = {url}}));
  const auto read = [&] { return waiting_store(*opened).run({.reads = {"k"}}); };
  REQUIRE(eventually([&] {
    const auto outcome = read();
    return outcome || outcome.error().code != errc::unavailable;
  }));
  check_error(read(), errc::io, "enable-grpc-gateway is off");
}

TEST_CASE("etcd over TLS checks both ends, and prefixes keep clusters apart") {
  etcd_cluster etcd(1, etcd_cluster::security::mutual_tls);
  const auto read_with = [&](const std::function<void(net::etcd_settings&)>& change) {
    auto settings = etcd.settings();
    change(settings);
    return net::open_etcd_store(settings).and_then(
        [](const auto& store) { return waiting_store(*store).run({.reads = {"k"}}); });
  };
  waiting_store(*must(net::open_etcd_store(etcd.settings()))).put("k", "x");
  CHECK(keys_of(must(read_with([](auto&) {}))) == words{"k"});
  CHECK(must(read_with([](auto& each) { each.prefix = "other/"; })).entries.empty());

  const auto stranger = etcd.make_certificate("stranger");
  check_error(read_with([&](auto& each) { each.authority = stranger; }), errc::unavailable,
              "trusted authority");
  check_error(read_with([](auto& each) { each.certificate = each.key = ""; }), errc::unavailable,
              "cannot use etcd at https://");
  check_error(read_with([&](auto& each) { each.certificate = stranger; }), errc::invalid_argument,
              "not a certificate and its key");
  check_error(read_with([](auto& each) { each.authority += ".absent"; }), errc::io, "No such file");
  check_error(read_with([&](auto& each) { each.endpoints = {"http://" + etcd.address(0)}; }),
              errc::invalid_argument, "has no TLS");
  check_error(read_with([&](auto& each) { each.endpoints = {etcd.address(0)}; }),
              errc::invalid_argument, "is no etcd endpoint");
  etcd.kill(0);
  check_error(read_with([](auto&) {}), errc::unavailable, "takes no connection");
}

TEST_CASE("an etcd whose own certificate lacks clientAuth is told apart") {
  etcd_cluster etcd(1, etcd_cluster::security::mutual_tls);
  auto settings = etcd.settings();
  const auto own = etcd.make_certificate("server", split("-addext extendedKeyUsage=serverAuth"));
  const scratch_dir folder;
  settings.authority =
      folder.write("both.pem", must(os::read_file(own, 1 << 20)) +
                                   must(os::read_file(settings.authority, 1 << 20)));
  etcd.kill(0);
  etcd.start(0, {"--cert-file", own, "--key-file", own.parent_path() / "server.key",
                 "--trusted-ca-file", settings.authority});
  const auto store = must(net::open_etcd_store(settings));
  std::string message;
  const bool names_the_cure = eventually([&] {
    const auto read = waiting_store(*store).run({.reads = {"k"}});
    message = read ? "it answered" : read.error().message;
    return message.find("--cert-file allows clientAuth") != std::string::npos;
  });
  CHECK_MESSAGE(names_the_cure, message);
}

} // namespace
} // namespace gpubridge::test
