#include "benchmarks/grains/meter_cluster.hpp"

#include "benchmarks/harness.hpp"
#include "cluster/transport/sockets.hpp"

namespace gpubridge::bench {

namespace {

const source sums{R"(
  __global__ void add_one(double* total, float value) { *total += value; }
  __global__ void add_many(double* total, const float* values, unsigned long count) {
    for (unsigned long i = 0; i < count; ++i) *total += values[i];
  })"};

std::int64_t ms_of(const grain_context& self) {
  return self.now().time_since_epoch() / std::chrono::milliseconds(1);
}

std::string free_url() {
  return "http://" + must(net::listen_on("127.0.0.1:0", 0, false)).address;
}

} // namespace

void meter::add(grain_context& self, std::span<const float> values) const {
  const auto sum = self.buffer<double>("total", 1);
  const auto commands = self.queue();
  if (values.size() == 1) {
    commands.launch(self.kernel<double*, float>(sums, "add_one"), {}, sum, values.front());
    return;
  }
  commands.launch(self.kernel<double*, const float*, std::size_t>(sums, "add_many"), {}, sum,
                  commands.upload(std::vector(values.begin(), values.end())), values.size());
}

future<std::vector<double>> meter::total(grain_context& self) const {
  return self.queue().download(self.buffer<double>("total", 1));
}

void meter::stamp(grain_context& self) {
  self.queue().fill(self.buffer<std::int64_t>("stamps", 8), ++count);
}

task<std::int64_t> meter::stamped(grain_context& self) const {
  const auto stamps =
      unwrap(co_await self.queue().download(self.buffer<std::int64_t>("stamps", 8)));
  co_return stamps.back() == count ? count : -1;
}

void meter::ring_at(grain_context& self, std::int64_t due_ms) const {
  self.remind<&meter::ring>("ring", {.first = std::chrono::milliseconds(due_ms - ms_of(self))},
                            due_ms);
}

void meter::ring(grain_context& self, std::int64_t due_ms) {
  count = 1 + ms_of(self) - due_ms;
}

void update(const meters& all, int updates) {
  const auto sum_of_all = [&] {
    double sum = 0;
    for (const auto& total : must(call_all<&meter::total>(all))) {
      sum += total.front();
    }
    return sum;
  };
  const auto before = sum_of_all();
  for (int next = 0; next < updates; ++next) {
    all[next % all.size()].send<&meter::add>(1.0F);
  }
  if (sum_of_all() != before + updates) {
    die("updates were lost");
  }
}

int meter_cluster::serve(int argc, char** argv) {
  std::vector types{host<meter>(), host<meter>({.saving = saving::never}),
                    host<meter>({.saving = saving::every_call})};
  types[1].name = "meter.never";
  types[2].name = "meter.every_call";
  return node_main(argc, argv, std::move(types));
}

meter_cluster::meter_cluster(unsigned nodes, store kind) {
  const auto folder = make_scratch_folder();
  auto& settings = wanted_.settings;
  settings.listen = "127.0.0.1:0";
  settings.join_time = std::chrono::minutes(1);
  settings.resources = {.devices = {"cpu"},
                        .cache_dir = folder / "cache",
                        .data_dir = folder / "data",
                        .state_dir = folder / "data" / "state"};
  if (kind == store::etcd) {
    const auto clients = free_url();
    const auto peers = free_url();
    settings.etcd.endpoints = {clients};
    etcd_.emplace(must(os::child_process::start(
        {.command = {"etcd", "--data-dir", folder / "etcd", "--listen-client-urls", clients,
                     "--advertise-client-urls", clients, "--listen-peer-urls", peers,
                     "--initial-advertise-peer-urls", peers, "--initial-cluster",
                     "default=" + peers},
         .descriptors = {-1, -1, -1}})));
  }
  std::string first;
  while (nodes_.size() < nodes) {
    const auto address = add_node();
    first = first.empty() ? address : first;
    settings.join = kind == store::embedded ? first : "";
  }
  client_ = connect(first);
}

std::string meter_cluster::add_node() {
  auto& started =
      nodes_.emplace_back(must(node::node_process::start({os::own_executable(), role}, wanted_)));
  return must(started.next_report(wanted_.settings.join_time)).address;
}

void meter_cluster::start_again() {
  client_.reset();
  nodes_.clear();
  wanted_.settings.join.clear();
  client_ = connect(add_node());
}

meter_cluster::~meter_cluster() {
  client_.reset();
  for (; !nodes_.empty(); nodes_.pop_back()) {
    nodes_.back().kill();
  }
}

meters meter_cluster::grains(int count, int first, const char* type) const {
  meters made;
  made.reserve(count);
  for (int key = first; key < first + count; ++key) {
    made.emplace_back(client_->grain(type, std::to_string(key)));
  }
  return made;
}

} // namespace gpubridge::bench
