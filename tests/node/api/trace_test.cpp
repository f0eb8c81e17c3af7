#include <atomic>
#include <map>

#include <nlohmann/json.hpp>

#include <gpubridge/collective.hpp>
#include <gpubridge/trace.hpp>

#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

using nlohmann::json;

constexpr const char* source_text = R"(
  __global__ void mine(int* x, int rounds) { while (rounds--) atomicAdd(x, 1); }
  __global__ void theirs(int* x) { *x = 1; }
  __global__ void wild(int* x) { x[1LL << 40] = 1; })";

struct span {
  std::string node;
  std::string row;
  std::string name;
  double begin_us = 0;
  double end_us = 0;
  json facts;
};

class parsed_timeline {
public:
  /// Checks that no two spans of a lane overlap, as Perfetto would drop one.
  explicit parsed_timeline(const timeline& whole) {
    std::map<std::pair<int, int>, std::string> names;
    std::map<int, double> busy_until_us;
    const auto document = json::parse(whole.json);
    for (const auto& event : document.at("traceEvents")) {
      const int process = event.at("pid");
      const int thread = event.at("tid");
      if (event.at("ph") == "M") {
        names[{process, thread}] = event.at("args").at("name");
        continue;
      }
      const double begin = event.at("ts");
      const double end = begin + event.at("dur").get<double>();
      REQUIRE(std::exchange(busy_until_us[thread], end) <= begin + 1e-4);
      spans_.push_back({names.at({process, 0}), names.at({process, thread}), event.at("name"),
                        begin, end, event.at("args")});
    }
  }

  std::vector<span> all(const std::string& row, const std::string& name) const {
    auto found = spans_;
    std::erase_if(found, [&](const span& each) { return each.row != row || each.name != name; });
    return found;
  }

  span only(const std::string& row, const std::string& name) const {
    const auto found = all(row, name);
    REQUIRE_MESSAGE(found.size() == 1, row, ": ", name);
    return found.front();
  }

private:
  std::vector<span> spans_;
};

TEST_CASE("a trace has a job's compile, transfers and launch in their order, and no earlier work") {
  test_nodes nodes;
  const auto client = by_each_route(nodes);
  const auto queue = client.device().queue();
  must(queue.download(queue.upload(std::vector{1})).get());

  const auto recording = must(start_trace(client).get());
  const auto code = client.compile(source{.text = source_text, .name = "a\"\\\n\xff.cu"});
  must(code.ready().get());
  const auto x = queue.upload(std::vector(100, 0));
  must(code.kernel<int*, int>("mine").ready().get());
  const auto before = queue.timestamp();
  queue.launch(code.kernel<int*, int>("mine"), {.grid = {2}, .block = {3}}, x, 1'000'000);
  const auto after = queue.timestamp();
  CHECK(must(queue.download(x).get()).front() == 6'000'000);
  const auto whole = must(recording.finish().get());
  CHECK(whole.gaps.empty());

  const parsed_timeline found(whole);
  const auto compile = found.only("compilers", "a\"\\\n\uFFFD.cu for cpu");
  const auto translation = found.only("compilers", compile.name + ": _Z4minePii");
  const auto upload = found.only("cpu transfers", "upload");
  const auto launch = found.only("cpu kernels", "mine");
  const auto download = found.only("cpu transfers", "download");
  CHECK(found.all("kernel cache", compile.name).front().facts.at("detail") == "miss");
  CHECK(compile.end_us <= upload.begin_us);
  CHECK(compile.end_us <= translation.begin_us);
  CHECK(translation.end_us <= launch.begin_us);
  CHECK(upload.end_us <= launch.begin_us + 1e-4);
  CHECK(launch.end_us <= download.begin_us + 1e-4);
  CHECK(upload.facts.at("bytes") == 400);
  CHECK(launch.facts == json{{"detail", "grid 2x1x1, block 3x1x1"}, {"queue", queue.id()}});
  CHECK(launch.end_us > launch.begin_us);
  CHECK((launch.end_us - launch.begin_us) * 1000 <=
        static_cast<double>(must(after.since(before).get()).count()));
  check_error(recording.finish().get(), errc::disposed);
}

TEST_CASE("a trace covers every node and what passes between them, but no other client's queues") {
  const test_nodes nodes(2);
  const auto client = nodes.connect();
  const auto recording = must(start_trace(client).get());
  std::vector<member> members;
  for (const auto& device : client.devices()) {
    const auto queue = device.queue();
    members.push_back({queue, queue.upload(std::vector{1, 2})});
    queue.launch(client.compile(source_text).kernel<int*, int>("mine"), {},
                 buffer<int>(members.back().data), 1);
  }
  all_reduce(members, gpubridge::sum);
  members[0].queue.copy(members[1].data, members[0].data);
  for (const auto& each : members) {
    must(each.queue.flush().get());
  }
  const auto other = nodes.connect();
  const auto theirs = other.device().queue();
  theirs.launch(other.compile(source_text).kernel<int*>("theirs"), {}, theirs.allocate<int>(1));
  must(theirs.flush().get());

  const parsed_timeline found(must(recording.finish().get()));
  const auto launches = found.all("cpu kernels", "mine");
  REQUIRE(launches.size() == 2);
  CHECK(launches[0].node != launches[1].node);
  CHECK(found.all("between devices", "all-reduce").size() == 2);
  CHECK(found.only("between devices", "copy").facts.at("bytes") == 8);
  CHECK(found.all("cpu kernels", "theirs").empty());
}

TEST_CASE("a trace shows the launches that failed or were cancelled") {
  test_nodes nodes;
  const auto client = by_each_route(nodes);
  const auto recording = must(start_trace(client).get());
  const auto faulting = client.device().queue();
  const auto x = faulting.allocate<int>(1);
  faulting.launch(client.compile(source_text).kernel<int*>("wild"), {}, x);
  const auto fault = faulting.flush().get();
  check_error(fault, errc::kernel_fault);

  const auto endless = client.device().queue();
  std::atomic<bool> has_begun = false;
  endless.on_output([&](std::string_view) { has_begun = true; });
  const auto spin = client.compile(
      R"(__global__ void spin(volatile int* x) { printf("on\n"); while (*x == 0) {} })");
  endless.launch(spin.kernel<int*>("spin"), {}, x);
  auto ended = endless.flush();
  eventually([&] { return has_begun.load(); });
  endless.cancel();
  check_error(ended.get(), errc::cancelled);

  const parsed_timeline found(must(recording.finish().get()));
  CHECK(found.only("cpu kernels", "wild: failed").facts.at("detail") == fault.error().message);
  CHECK(found.all("cpu kernels", "spin: failed").size() == 1);
}

TEST_CASE("a trace says what it lacks") {
  test_nodes nodes(2);
  const auto client = nodes.connect();
  const auto recording = must(start_trace(client).get());
  const auto queue = client.device({.node = nodes.address(0)}).queue();
  const std::string name(2000, 'k');
  const auto code = client.compile("extern \"C\" __global__ void " + name + "() {}").kernel<>(name);
  constexpr std::size_t launches = 20'000;
  for (std::size_t launch = 0; launch < launches; ++launch) {
    queue.launch(code, {});
  }
  must(queue.flush().get());
  nodes.stop(1);

  const auto whole = must(recording.finish().get());
  const auto kept = parsed_timeline(whole).all("cpu kernels", name).size();
  REQUIRE(whole.gaps.size() == 2);
  CHECK(whole.gaps[0].starts_with("the last " + std::to_string(launches - kept) + " spans"));
  CHECK(whole.gaps[1].starts_with("all of " + nodes.address(1)));
}

TEST_CASE("a node records only so many traces, and one that is dropped makes room") {
  const test_nodes nodes(1);
  const auto client = nodes.connect();
  std::vector<trace> recordings;
  while (recordings.size() < 8) {
    recordings.push_back(must(start_trace(client).get()));
  }
  check_error(start_trace(client).get(), errc::overloaded, "8 traces");
  recordings.pop_back();
  eventually([&] { return start_trace(client).get().has_value(); });
  check_error(start_trace(connect("nowhere")).get(), errc::invalid_argument);
}

} // namespace
} // namespace gpubridge::test
