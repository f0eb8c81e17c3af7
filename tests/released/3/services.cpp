// Reminders, topics, interleaving, buffers in calls, shared data, sets of grains and backups, and
// the folders in which this release stored all of those and a swarm.

#include <filesystem>

#include <doctest/doctest.h>

#include <gpubridge/gpubridge.hpp>
#include <gpubridge/grain_admin.hpp>

namespace fs = std::filesystem;
namespace gb = gpubridge;
using namespace std::chrono_literals;

namespace {

struct region {
  gb::future<void> start(gb::grain_context& self, const gb::buffer<int>& samples) {
    self.keep("samples", samples);
    self.remind<&region::add>("daily", {.first = 24h, .every = 24h}, 0);
    return self.subscribe<&region::hear>("totals");
  }
  void add(int amount) { total += amount; }
  void hear(const gb::result<int>& amount) {
    if (amount) {
      total += *amount;
      heard.set();
    }
  }
  gb::future<void> await_news() const { return heard.get_future(); }
  int sum() const { return total; }
  std::string reminder(gb::grain_context& self) const { return self.reminders().at(0).name; }
  gb::buffer<int> samples(gb::grain_context& self) const { return self.buffer<int>("samples"); }
  gb::task<int> weight(gb::grain_context& self) const {
    auto asked = self.shared<int>("weights");
    const auto weights = gb::unwrap(co_await asked);
    auto read = self.queue().download(weights.values);
    co_return gb::unwrap(co_await read).at(1);
  }

  int total = 0;
  gb::promise<> heard;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(region, total)
GPUBRIDGE_GRAIN(region, "region", start, add, hear, await_news, sum, reminder, samples, weight);
GPUBRIDGE_INTERLEAVED(region, await_news);

constexpr const char* accounts_text = R"(
struct account { long long balance; };
__device__ long long add(gpubridge::actor<account>& self, int amount) { return self.state.balance += amount; }
__device__ void close(gpubridge::actor<account>& self) { self.erase(); }
__device__ void refuse(gpubridge::actor<account>& self) { self.fail("refused"); }
GPUBRIDGE_SWARM(account, add, close, refuse);
)";

/// Over the size that a record holds itself.
const std::vector<int> many(5000, 3);

gb::cluster node_in(const fs::path& folder) {
  return gb::embedded({.devices = {"cpu"}, .grains = {gb::host<region>()}, .data_dir = folder});
}

fs::path emptied(const fs::path& folder) {
  fs::remove_all(folder);
  return folder;
}

void fill(const gb::cluster& cluster) {
  const auto queue = cluster.device().queue();
  gb::unwrap(cluster.grain<region>("north").call<&region::start>(queue.upload(many)).get());
  gb::unwrap(cluster.grains<region>({"north", "south"}).call_each<&region::add>(20).get());
  gb::unwrap(gb::shared_data(cluster, "weights").replace(queue.upload<int>({6, 7})).get());

  const auto accounts = cluster.swarm("accounts", accounts_text, {.partitions = 2});
  for (std::uint64_t key = 0; key < 1000; ++key) {
    accounts.handler<void(int)>("add").send(key, 2);
  }
  gb::unwrap(accounts.flush().get());
  accounts.handler<void()>("close").send(5);
  accounts.handler<void(int)>("add").send(6, 40);
  accounts.handler<void()>("refuse").send(7);
  CHECK_FALSE(accounts.flush().get());
}

void check_filled(const gb::cluster& cluster) {
  const auto north = cluster.grain<region>("north");
  const auto all = cluster.grains<region>({"north", "south"});
  CHECK(gb::unwrap(all.reduce<&region::sum>(0, std::plus()).get()) == 40);
  CHECK(gb::unwrap(north.call<&region::reminder>().get()) == "daily");
  CHECK(gb::unwrap(north.call<&region::weight>().get()) == 7);
  const auto samples = gb::unwrap(north.call<&region::samples>().get());
  CHECK((gb::unwrap(samples.device().queue().download(samples).get()) == many));
  auto news = north.call<&region::await_news>();
  cluster.publish("totals", 1);
  gb::unwrap(news.get());
  CHECK(gb::unwrap(north.call<&region::sum>().get()) == 21);

  const auto accounts = cluster.swarm("accounts");
  CHECK(gb::unwrap(accounts.reduce(gb::reduce_op::sum, "x.balance").get()).as<int>() == 2038);
  CHECK(gb::unwrap(accounts.handler<long long(int)>("add").ask(6, 1).get()) == 43);
  CHECK(gb::unwrap(accounts.set_aside().get()).at(0).key == 7);
}

} // namespace

TEST_CASE("a service outlasts its node") {
  {
    const auto cluster = node_in(emptied("written"));
    fill(cluster);
    gb::unwrap(gb::grain_admin(cluster).backup(emptied("written_backup")));
  }
  fs::copy("written", emptied("reopened"), fs::copy_options::recursive);
  check_filled(node_in("reopened"));
}

TEST_CASE("the data folder that this release wrote opens") {
  fs::copy(STORED_DIR "/data", emptied("stored"), fs::copy_options::recursive);
  check_filled(node_in("stored"));
}

TEST_CASE("the backup that this release wrote is restored") {
  const auto cluster = node_in(emptied("restored"));
  gb::unwrap(gb::grain_admin(cluster).restore(STORED_DIR "/backup"));
  check_filled(cluster);
}
