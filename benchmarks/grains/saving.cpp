#include "benchmarks/grains/saving.hpp"

#include <thread>

#include <fmt/core.h>
#include <sys/stat.h>

#include "benchmarks/grains/meter_cluster.hpp"
#include "benchmarks/harness.hpp"
#include "cluster/store/sqlite.hpp"

namespace gpubridge::bench {

namespace {

using namespace std::chrono_literals;
using store = meter_cluster::store;

/// Each round lasts several checkpoints, and starts once those of the round before have ended.
void against_never(const std::string& what, int grains,
                   const std::function<void(const meters&)>& work) {
  const meter_cluster nodes(1);
  const auto round_of = [&](const char* type) -> round {
    return [&work, all = nodes.grains(grains, 0, type)] {
      std::this_thread::sleep_for(1500ms);
      return seconds_of([&] { work(all); });
    };
  };
  const auto took = compare(round_of("meter"), round_of("meter.never"), 5);
  report(what + ": time with checkpoints ÷ with saving::never", time_text(took.ours),
         time_text(took.baseline), took.ours / took.baseline, at_most(1.2));
}

double bytes_under(const std::filesystem::path& folder) {
  double total = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    struct stat status{};
    total += ::stat(entry.path().c_str(), &status) == 0
                 ? 512.0 * static_cast<double>(status.st_blocks)
                 : 0;
  }
  return total;
}

void stop_of_many(store kind, double most_seconds) {
  constexpr int count = 100'000;
  meter_cluster nodes(1, kind);
  {
    // The first time takes so long that checkpoints have many of them.
    const auto all = nodes.grains(count);
    must(call_all<&meter::stamp>(all));
    must(call_all<&meter::stamp>(all));
  }
  const auto seconds = seconds_of([&] { must(nodes.last().stop()); });
  report(fmt::format("seconds to stop with 100,000 changed grains, on {}", name_of(kind)), "", "",
         seconds, at_most(most_seconds));
  if (kind == store::embedded) {
    const auto on_disk = bytes_under(nodes.data_dir()) / count;
    report("their bytes on the disk ÷ their state's", fmt::format("{:.0f}", on_disk),
           std::to_string(meter::stamped_bytes), on_disk / meter::stamped_bytes, at_most(10));
  }
  nodes.start_again();
  if (std::ranges::count(must(call_all<&meter::stamped>(nodes.grains(count))), 2) != count) {
    die("the stop has lost changes");
  }
}

} // namespace

void checkpoints() {
  against_never("50,000 warm calls that change a field", 1, [](const meters& all) {
    for (int call = 0; call < 50'000; ++call) {
      must(all.front().call<&meter::tick>().get());
    }
  });
  against_never("500,000 one-way updates in one grain", 1,
                [](const meters& all) { update(all, 500'000); });
  against_never("200,000 one-way updates over 10,000 grains", 10'000,
                [](const meters& all) { update(all, 200'000); });
}

void stops() {
  stop_of_many(store::embedded, 5);
  stop_of_many(store::etcd, 30);
}

void commits() {
  constexpr int grains = 1000;
  constexpr int calls_each = 50;
  constexpr int baseline_commits = 1000;
  const meter_cluster nodes(1);
  const auto all = nodes.grains(grains, 0, "meter.every_call");
  net::sqlite database(make_scratch_folder() / "baseline.db");
  database.run("PRAGMA locking_mode = EXCLUSIVE");
  database.run("PRAGMA journal_mode = WAL");
  database.run("PRAGMA synchronous = FULL");
  database.run("CREATE TABLE counts (key INTEGER PRIMARY KEY, count INTEGER)");
  std::int64_t next_key = 0;
  const auto baseline = mean_of(baseline_commits, [&] {
    database.run("INSERT INTO counts VALUES (?1, 1) ON CONFLICT DO UPDATE SET count = count + 1",
                 {next_key++ % grains});
    must(database.take_failure());
  });
  const auto row = [&](const char* how, const std::function<void()>& work) {
    const auto took =
        compare([&] { return seconds_of(work) / (grains * calls_each); }, baseline, 5);
    report(fmt::format("every_call over 1,000 grains, {}: calls a second ÷ synced commits'", how),
           fmt::format("{:.0f}", 1 / took.ours), fmt::format("{:.0f}", 1 / took.baseline),
           took.baseline / took.ours, at_least(10));
  };
  row("one call each at a time", [&] {
    for (int call = 0; call < calls_each; ++call) {
      must(call_all<&meter::tick>(all));
    }
  });
  row("pipelined", [&] {
    std::vector<future<std::int64_t>> answers;
    answers.reserve(grains * calls_each);
    for (int call = 0; call < grains * calls_each; ++call) {
      answers.push_back(all[call % grains].call<&meter::tick>());
    }
    must(when_all(std::move(answers)).get());
  });
}

} // namespace gpubridge::bench
