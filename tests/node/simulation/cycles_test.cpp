#include "tests/node/simulation/subjects.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using names = std::vector<std::string>;

/// Takes its waiting calls of `relay` together, and carries out the last.
struct gatherer {
  task<std::vector<int>> relay(grain_context& self, std::span<const names> calls) const {
    const int length = unwrap(co_await inner.relay(self, calls.back()));
    co_return std::vector(calls.size(), length);
  }

  subject inner;
};
GPUBRIDGE_GRAIN(gatherer, "gatherer", relay);

future<int> relay(const cluster& client, const std::string& type, const names& onwards,
                  const std::string& key = "") {
  return grain_ref<subject>(client.grain(type, key)).call<&subject::relay>(onwards).within(20s);
}

TEST_CASE_FIXTURE(simulated_subjects, "a cycle of calls is an error, and a long wait is not") {
  const auto client = connect(2);
  const auto relay = [&](const char* key, const names& onwards) {
    return client.grain<subject>(key).call<&subject::relay>(onwards);
  };
  check_error(relay("a", {"subject/a"}).get(), errc::call_cycle, "subject/a -> subject/a");
  check_error(relay("a", {"subject/b", "subject/c", "subject/a"}).get(), errc::call_cycle,
              "subject/c -> subject/a -> subject/b -> subject/c");
  check_error(relay("a", {"worker/", "subject/a"}).get(), errc::call_cycle, "subject/a -> worker/");

  // The calls that were given up have run or were dropped. These wait for one grain from all sides.
  std::vector<future<int>> chains;
  chains.push_back(relay("p", {"subject/q", "worker/", "subject/end"}));
  chains.push_back(relay("r", {"worker/", "subject/q"}));
  chains.push_back(relay("s", {"subject/p"}));
  lab->advance(800ms);
  seen->release();
  CHECK(must(when_all(std::move(chains)).get()) == std::vector{3, 2, 1});
}

TEST_CASE_FIXTURE(simulated_subjects,
                  "the call that closes a cycle does not run once the cycle is gone") {
  // Between nodes, its failure can go round the cycle faster than word gets to its grain.
  options.placement = placement::by_hash();
  const auto client = connect(3, 2);
  std::vector<std::pair<std::string, future<int>>> cycles;
  for (int cycle = 0; cycle < 400; ++cycle) {
    const auto key = std::to_string(cycle);
    const names onwards{"subject/b" + key, "subject/c" + key, "subject/" + key};
    cycles.emplace_back(key, client.grain<subject>(key).call<&subject::relay>(onwards));
  }
  for (auto& [key, relayed] : cycles) {
    check_error(relayed.get(), errc::call_cycle);
  }
  seen->release();
  for (const auto& [key, relayed] : cycles) {
    must(client.grain<subject>(key).call<&subject::add>(0).get());
    CHECK(seen->count("hold " + key) == 0);
  }
}

TEST_CASE_FIXTURE(simulated_subjects, "workers that all wait for a worker are a cycle") {
  const names three_deep{"worker/", "worker/", "worker/"};

  SUBCASE("by themselves") {
    const auto client = connect();
    check_error(relay(client, "worker", three_deep).get(), errc::call_cycle,
                "worker/0 -> worker/0");
  }
  SUBCASE("through grains") {
    const auto client = connect();
    const names onwards{"subject/a", "worker/", "subject/b", "worker/", "subject/c", "worker/"};
    check_error(relay(client, "worker", onwards).get(), errc::call_cycle, "subject/c -> worker/0");
  }
  SUBCASE("but not while one of them waits for something else") {
    const auto client = connect();
    auto held = relay(client, "worker", {"subject/slow"});
    seen->await("hold slow");
    auto chain = relay(client, "worker", {"worker/", "worker/"});
    lab->advance(800ms);
    seen->release();
    CHECK(must(held.get()) == 1);
    CHECK(must(chain.get()) == 2);
  }
}

TEST_CASE_FIXTURE(simulated_subjects,
                  "workers that only wait behind a cycle are not blamed for it") {
  const auto client = connect();
  auto cycle = relay(client, "subject", {"worker/", "hold", "subject/a"}, "a");
  seen->await("hold ");
  auto bystander = relay(client, "worker", {"subject/a"});
  auto another = relay(client, "worker", {"subject/a"});
  // So that they search for a cycle before the worker that closes it does.
  lab->advance(50ms);
  seen->release();
  check_error(cycle.get(), errc::call_cycle);
  CHECK(must(bystander.get()) == 1);
  CHECK(must(another.get()) == 1);
}

TEST_CASE_FIXTURE(simulated_subjects, "a ring of many busy workers costs one call") {
  constexpr int types_in_ring = 8;
  constexpr int workers = 8;
  const auto type = [](int index) { return "ring" + std::to_string(index % types_in_ring); };
  for (int index = 0; index < types_in_ring; ++index) {
    auto& made = more_types.emplace_back(subject_types(options, seen).back());
    made.name = type(index);
    made.options.workers = workers;
  }
  const auto client = connect();
  std::vector<future<int>> calls;
  calls.reserve(std::size_t{types_in_ring} * workers);
  for (int index = 0; index < types_in_ring * workers; ++index) {
    calls.push_back(relay(client, type(index), {"hold", type(index + 1) + "/"}));
  }
  seen->await("hold ", types_in_ring * workers);
  seen->release();
  int failures = 0;
  for (auto& call : calls) {
    if (const auto outcome = call.get(); !outcome) {
      check_error(outcome, errc::call_cycle);
      ++failures;
    }
  }
  CHECK(failures == 1);
}

TEST_CASE_FIXTURE(simulated_subjects, "a cycle is found through any call of a worker's span") {
  more_types.push_back(
      host<gatherer>({.workers = 2}, [shared = seen] { return gatherer{{shared}}; }));
  const auto client = connect();
  std::vector<future<int>> ahead;
  for (const int busy : {1, 2}) {
    ahead.push_back(relay(client, "gatherer", {}));
    seen->await("hold ", busy);
  }
  ahead.push_back(relay(client, "gatherer", {}));
  auto cycle = relay(client, "subject", {"gatherer/", "subject/a"}, "a");
  lab->advance(200ms);
  seen->release();
  check_error(cycle.get(), errc::call_cycle);
}

} // namespace
} // namespace gpubridge::test
