// The applications under samples/, against plain references.

#include <atomic>
#include <cmath>
#include <csignal>
#include <numbers>
#include <numeric>
#include <random>
#include <sstream>
#include <thread>

#include <gpubridge/cbor.hpp>
#include <gpubridge/cluster.hpp>

#include "messages/npy_header.hpp"
#include "os/files.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using nlohmann::json;
using values = std::vector<double>;

struct three_processes {
  void start(std::size_t index, const words& program = {built_program("gpubridge"), "node"}) {
    auto command =
        program + words{"--devices",  "cpu",         "--listen",    "127.0.0.1:0",
                        "--read-dir", folder.path(), "--state-dir", folder.path() / "state"};
    nodes.at(index)
        .emplace(command + (index == 0 ? words{"--data-dir", folder.path() / "data"}
                                       : words{"--join", address()}))
        .address();
  }

  void start_all() {
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      start(index);
    }
  }

  std::string address() { return nodes[0]->address(); }

  /// The last node dies while the program is frozen, once that has said `cue`.
  finished_program run_through_a_kill(const words& command, const std::string& cue,
                                      std::string_view notice = "going on without cpu") {
    running_program program(command);
    while (program.errors().find(cue) == std::string::npos && is_running(program.id())) {
      std::this_thread::yield();
    }
    program.signal(SIGSTOP);
    nodes[2].reset();
    program.signal(SIGCONT);
    auto ended = program.finish();
    REQUIRE_MESSAGE(ended.status.success(), ended.err);
    check_holds(ended.err, notice);
    return ended;
  }

  scratch_dir folder;
  std::array<std::optional<running_program>, 3> nodes;
};

double reference_call_price(std::uint64_t paths) {
  std::uint64_t state = 2026;
  const auto uniform = [&] {
    std::uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
    return std::ldexp(static_cast<double>((bits ^ (bits >> 31U)) >> 12U) + 0.5, -52);
  };
  long double total = 0;
  for (std::uint64_t path = 0; path < paths; ++path) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    total += std::max(
        (100 * std::exp(0.03 + (0.2 * radius * std::cos(2 * std::numbers::pi * uniform())))) - 105,
        0.0);
  }
  return std::exp(-0.05) * static_cast<double>(total / paths);
}

TEST_CASE_FIXTURE(three_processes, "option pricing") {
  start_all();
  const auto program = built_program("sample_option_pricing");
  const auto killed = run_through_a_kill({program, address(), "2000000"}, "on 3 devices");
  const auto alone = running_program({program, "embedded", "2000000"}).finish();
  const auto prices_in = [](const std::string& text) {
    words prices;
    for (auto end = text.find(" +- "); end != std::string::npos; end = text.find(" +- ", end + 1)) {
      prices.push_back(text.substr(text.rfind(' ', end - 1), end - text.rfind(' ', end - 1)));
    }
    return prices;
  };
  REQUIRE(prices_in(alone.out).size() == 3);
  CHECK(prices_in(killed.out) == prices_in(alone.out));
  CHECK(std::stod(prices_in(alone.out)[0]) ==
        doctest::Approx(reference_call_price(2'000'000)).epsilon(1e-11));
  check_holds(alone.out, "formula 8.02135");
  const auto refused = running_program({program, address(), "1000", "x - strike"}).finish();
  CHECK(refused.status.code == 1);
  check_holds(refused.err, "\"strike\" is undefined");
}

TEST_CASE_FIXTURE(three_processes, "training") {
  start_all();
  const auto program = built_program("sample_training");
  const auto killed = run_through_a_kill({program, "2000", address()}, "checkpoint at step 100\n",
                                         "going back to step");
  check_holds(killed.err, "training on 3 devices");
  check_holds(killed.err, "training on 2 devices");
  const auto alone = running_program({program, "2000"}).finish();
  REQUIRE_MESSAGE(alone.status.success(), alone.out, alone.err);
  CHECK(killed.out == alone.out);
  const auto number_after = [&](const std::string& text) {
    return std::stod(alone.out.substr(alone.out.find(text) + text.size()));
  };
  CHECK(number_after(" to ") < number_after("from ") / 3);
  CHECK(number_after("plain ones by ") < 0.01);
}

/// Lloyd's algorithm in the plane, from evenly spaced rows.
values reference_centres(const std::vector<float>& points, std::size_t k, std::size_t iterations) {
  values centres;
  for (std::size_t index = 0; index < 2 * k; ++index) {
    centres.push_back(points[(index / 2 * (points.size() / 2 / k) * 2) + (index % 2)]);
  }
  for (; iterations > 0; --iterations) {
    values sums(2 * k);
    values counts(k);
    for (std::size_t row = 0; row < points.size(); row += 2) {
      std::size_t nearest = 0;
      const auto distance = [&](std::size_t to) {
        return std::hypot(points[row] - centres[2 * to], points[row + 1] - centres[(2 * to) + 1]);
      };
      for (std::size_t other = 1; other < k; ++other) {
        nearest = distance(other) < distance(nearest) ? other : nearest;
      }
      sums[2 * nearest] += points[row];
      sums[(2 * nearest) + 1] += points[row + 1];
      ++counts[nearest];
    }
    for (std::size_t index = 0; index < 2 * k; ++index) {
      centres[index] = sums[index] / counts[index / 2];
    }
  }
  return centres;
}

TEST_CASE_FIXTURE(three_processes, "k-means") {
  start_all();
  std::mt19937 random(3);
  std::vector<float> points(2 * 20'000);
  std::ranges::generate(points, [&] { return std::uniform_real_distribution<float>()(random); });
  const std::string file = folder.write(
      "p.npy", format_npy_header(dtype::f32, {20'000, 2})
                   .append(reinterpret_cast<const char*>(points.data()), 4 * points.size()));
  const std::string picture = folder.path() / "p.svg";
  const auto ended = run_through_a_kill(
      {built_program("sample_kmeans"), file, "7", picture, address()}, "iteration 1:");
  const auto iterations = std::stoul(ended.err.substr(ended.err.rfind("iteration ") + 10));
  CHECK(iterations > 10);
  std::istringstream printed(ended.out);
  for (const double expected : reference_centres(points, 7, iterations)) {
    double found = 0;
    printed >> found;
    CHECK(found == doctest::Approx(expected).epsilon(1e-7));
  }
  const auto svg = must(os::read_file(picture, 1 << 20));
  check_holds(svg, std::to_string(iterations) + " iterations");
  CHECK(svg.ends_with("</svg>\n"));
  check_holds(running_program({built_program("sample_kmeans"), file, "0", picture}).finish().err,
              "from 1 to the 20000 rows");
}

TEST_CASE_FIXTURE(three_processes, "solvers") {
  start_all();
  // It checks itself, and exits with status 1 if it is off.
  for (const words& arguments : {words{"41", address()}, words{"20"}}) {
    const auto ended = running_program(words{built_program("sample_solvers")} + arguments).finish();
    CHECK_MESSAGE(ended.status.success(), ended.out, ended.err);
    check_holds(ended.out, arguments.size() == 2 ? "on 3 queues" : "on 2 queues");
    check_holds(ended.out, "off the plain solver by 0\n");
    check_holds(ended.out, "off the known solution by");
  }
}

std::vector<float> vector_for(std::uint64_t id) {
  std::mt19937 random(id);
  std::vector<float> made(8);
  std::ranges::generate(made, [&] { return static_cast<float>(random() % 100); });
  return made;
}

TEST_CASE_FIXTURE(three_processes, "vector search") {
  const words program{built_program("sample_vector_search")};
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    start(index, program);
  }
  const auto client = connect(address());
  const auto ask = [&](std::uint64_t tenant, const char* method, const json& argument) {
    return client.grain("tenant", std::to_string(tenant))
        .call_by_name(method, *cbor_arguments(argument))
        .transform(from_cbor<json>);
  };
  constexpr std::uint64_t tenants = 6;
  std::atomic<std::uint64_t> inserted = 0;
  std::jthread writer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); inserted += 10 * tenants) {
      std::vector<future<json>> answers;
      for (auto id = inserted.load(); answers.size() < 10 * tenants; ++id) {
        answers.push_back(ask(id % tenants, "insert", {{"id", id}, {"values", vector_for(id)}}));
      }
      CHECK(when_all(std::move(answers)).get());
    }
  });
  for (const std::size_t index : {1U, 2U, 1U}) {
    const auto before = inserted.load();
    REQUIRE(eventually([&] { return inserted > before + 200; }));
    nodes[index]->stop();
    start(index, program);
  }
  writer = {};

  for (std::uint64_t tenant = 0; tenant < tenants; ++tenant) {
    CHECK(must(client.grain("tenant", std::to_string(tenant))
                   .call_by_name("size", *cbor_arguments())
                   .get()
                   .and_then(from_cbor<std::uint64_t>)) == inserted / tenants);
    const auto wanted = vector_for(1'000'000 + tenant);
    std::vector<std::pair<float, std::uint64_t>> all;
    for (auto id = tenant; id < inserted; id += tenants) {
      const auto stored = vector_for(id);
      all.emplace_back(std::inner_product(stored.begin(), stored.end(), wanted.begin(), 0.0F,
                                          std::plus{},
                                          [](float a, float b) { return (a - b) * (a - b); }),
                       id);
    }
    std::ranges::sort(all);
    auto misfit = ask(tenant, "nearest", {{"values", {1, 2}}, {"count", 1}});
    const auto found = must(ask(tenant, "nearest", {{"values", wanted}, {"count", 5}}).get());
    check_error(misfit.get(), errc::invalid_argument, "have 8 finite values");
    REQUIRE(found.size() == 5);
    for (std::size_t place = 0; place < 5; ++place) {
      CHECK(found[place] ==
            json{{"id", all[place].second}, {"squared_distance", all[place].first}});
    }
  }
}

} // namespace
} // namespace gpubridge::test
