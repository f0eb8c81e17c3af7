// Statistics of resident arrays on the CPU device, beside NumPy, and Dask where it is installed.
// An argument picks the rows whose names have that text.

#include <cmath>
#include <cstdio>

#include <fmt/core.h>
#include <unistd.h>

#include <gpubridge/node.hpp>
#include <gpubridge/statistics.hpp>

#include "benchmarks/harness.hpp"
#include "node/process/local_cluster.hpp"
#include "os/child_process.hpp"
#include "os/files.hpp"

namespace gpubridge::bench {
namespace {

constexpr std::uint64_t count = std::uint64_t{32} << 20U;
constexpr int rounds = 7;

GPUBRIDGE_KERNEL(fill_rows, (float* out, std::size_t rows, std::size_t first), {
  const std::size_t row = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  for (std::size_t i = 0; row < rows && i < 1024; ++i) {
    out[row * 1024 + i] = static_cast<float>((first + row) * i % 997);
  }
});

/// peer.py, in a process of its own.
class python_peer {
public:
  explicit python_peer(const std::filesystem::path& folder)
      : process_(must(os::child_process::start(
            {.command = {GPUBRIDGE_PYTHON, GPUBRIDGE_PEER_SCRIPT, folder, std::to_string(count)},
             .descriptors = {questions_.read.get(), answers_.write.get(), STDERR_FILENO}}))) {
    answers_.write.reset();
    has_dask_ = answer().first != 0;
  }

  bool has_dask() const { return has_dask_; }

  /// The seconds, and the sum of the result.
  std::pair<double, double> run(const std::string& expression) const {
    if (!os::write_all(questions_.write.get(), expression + '\n')) {
      die("Python has ended");
    }
    return answer();
  }

private:
  std::pair<double, double> answer() const {
    std::string line;
    for (char next = 0; next != '\n'; line += next) {
      if (::read(answers_.read.get(), &next, 1) != 1) {
        die("Python has ended");
      }
    }
    return {std::stod(line), std::stod(line.substr(line.find(' ')))};
  }

  os::pipe_ends questions_ = must(os::make_pipe());
  os::pipe_ends answers_ = must(os::make_pipe());
  os::child_process process_;
  bool has_dask_ = false;
};

/// Does the work, and gives what then finds the sum of its result.
using work = std::function<std::function<double()>()>;

std::function<double()> total_of(const scalar& number) {
  return [number] { return number.as<double>(); };
}

std::function<double()> total_of(const std::vector<scalar>& numbers) {
  double total = 0;
  for (const auto& each : numbers) {
    total += each.as<double>();
  }
  return [total] { return total; };
}

std::function<double()> total_of(const any_sharded& array) {
  return [array] { return must(array.reduce(reduce_op::sum).get()).as<double>(); };
}

std::function<double()> total_of(const grouped<any_sharded>& groups) {
  return total_of(groups.values);
}

template <class Start>
work awaited(Start start) {
  return [start] { return total_of(must(start().get())); };
}

round round_of(const work& ours) {
  return timed([ours] { ours(); });
}

struct comparison {
  std::string name;
  work ours;
  std::string numpy;
  /// Empty where Dask has no such thing.
  std::string dask{};
  double least = 1;
};

void compare_with(const python_peer& peer, const comparison& row, const std::string& who,
                  const std::string& expression) {
  const auto expected = peer.run(expression).second;
  // The others add floats as floats.
  if (const auto found = row.ours()(); !(std::abs(found - expected) <= 1e-2 * std::abs(expected))) {
    die(fmt::format("{} gives {}, but {} gives {}", row.name, found, who, expected));
  }
  const auto took = compare(round_of(row.ours), [&] { return peer.run(expression).first; }, rounds);
  report(fmt::format("{}: rate ÷ {}'s", row.name, who), time_text(took.ours),
         time_text(took.baseline), took.baseline / took.ours,
         at_least(who == "NumPy" ? row.least : 1));
}

/// On two nodes of their own. Both sizes are beyond the processor's caches.
void compare_sizes() {
  const auto nodes = must(node::local_cluster::start(
      {.command = {os::own_executable().replace_filename("gpubridge"), "node"},
       .nodes = 2,
       .resources = {.devices = {"cpu"}, .cache_dir = make_scratch_folder()}}));
  const auto client = connect(nodes.address());
  const auto fill = client.compile(fill_rows);
  const auto all_of = [&](std::uint64_t rows) {
    return timed([table = client.generate(fill, rows, {.row_length = 1024})] {
      must(reduce_along(table, 0, mean).get());
      must(reduce_by_key({"int(x)", {{"x", table}}}, table, sum).get());
      must(reduce(table, statistic::median).get());
    });
  };
  const auto small = all_of(24'000);
  small();
  small();
  const auto peak_before = resident_mib(::getpid(), "VmHWM:");
  const auto took = compare(all_of(240'000), small, 3);
  const auto peak = resident_mib(::getpid(), "VmHWM:");
  report("ten times the data, for column means, a sum by key and a median: time ÷ that of a tenth",
         time_text(took.ours), time_text(took.baseline), took.ours / took.baseline, at_most(11));
  report("the same: whole MiB that the client's peak memory grows by",
         fmt::format("{:.1f} MiB", peak), fmt::format("{:.1f} MiB", peak_before),
         std::floor(peak - peak_before), at_most(0));
}

class statistics_bench {
public:
  explicit statistics_bench(std::string_view chosen) : chosen_(chosen) {}

  void compare_with_peers() const {
    const auto y = load("y");
    const auto z = load("z");
    const auto few = load("few");
    const auto many = load("many");
    const auto part = load("part");
    const auto table = x_.reshape({count / 256, 256});
    const auto pair = x_.reshape({2, count / 2});
    const formula fused("x * y + 2 * z - x", {{"x", x_}, {"y", y}, {"z", z}});
    const auto of_x = [this](statistic wanted) {
      return awaited([this, wanted] { return reduce(x_, wanted); });
    };
    const std::vector<comparison> rows{
        {"sum of x * y + 2 * z - x, 32M floats each", awaited([&] { return reduce(fused, sum); }),
         "(x * y + 2 * z - x).sum()", "(dask_x * dask_y + 2 * dask_z - dask_x).sum().compute()", 3},
        {"the same expression into an array", awaited([&] {
           any_sharded made = evaluate<float>(fused);
           return made.ready().transform([made] { return made; });
         }),
         "x * y + 2 * z - x", "(dask_x * dask_y + 2 * dask_z - dask_x).compute()", 3},
        {"dot product", awaited([&] { return reduce({"x * y", {{"x", x_}, {"y", y}}}, sum); }),
         "x @ y", "(dask_x @ dask_y).compute()"},
        {"min, max, mean and variance in one pass",
         awaited([&] { return statistics(x_, {min, max, mean, statistic::variance}); }),
         "x.min(), x.max(), x.mean(), x.var()",
         "da.compute(dask_x.min(), dask_x.max(), dask_x.mean(), dask_x.var())"},
        {"mean that skips NaN", of_x(statistic::nanmean), "np.nanmean(x)",
         "da.nanmean(dask_x).compute()"},
        {"count of x > 0.5",
         awaited([&] { return reduce({"x > t", {{"x", x_}, {"t", 0.5F}}}, statistic::count); }),
         "np.count_nonzero(x > 0.5)", "da.count_nonzero(dask_x > 0.5).compute()"},
        {"median", of_x(statistic::median), "np.median(x)"},
        {"medians down 256 columns",
         awaited([&] { return reduce_along(table, 0, statistic::median); }),
         "np.median(x.reshape(-1, 256), 0)"},
        {"medians of rows of 256",
         awaited([&] { return reduce_along(table, 1, statistic::median); }),
         "np.median(x.reshape(-1, 256), 1)"},
        {"means down two rows", awaited([&] { return reduce_along(pair, 0, mean); }),
         "x.reshape(2, -1).mean(0)"},
        {"filter that keeps half", awaited([&] { return filter(x_, "x > 0.5f"); }), "x[x > 0.5]",
         "dask_x[dask_x > 0.5].compute()"},
        {"sum by 1,000 keys, beside bincount", awaited([&] { return reduce_by_key(few, x_, sum); }),
         "np.bincount(few, x)", "da.bincount(dask_few, dask_x, 1000).compute()"},
        {"sum of 8M floats by 2M scattered keys, beside unique",
         awaited([&] { return reduce_by_key(many, part, sum); }), "by_key(many, part)"},
    };
    for (const auto& row : rows) {
      run(row);
    }
  }

  void compare_axes(std::uint64_t columns) const {
    const auto table = x_.reshape({count / columns, columns});
    for (const int axis : {0, 1}) {
      const auto along = fmt::format("x.reshape(-1, {}).sum({})", columns, axis);
      const comparison row{
          fmt::format("sum along axis {} of ({}, {})", axis, table.rows(), columns),
          awaited([&] { return reduce_along(table, axis, sum); }),
          columns < 64 && axis == 0 ? along.substr(0, along.size() - 1) + ", 'f8')" : along,
          "dask_" + along + ".compute()"};
      if (run(row)) {
        const auto took = compare(
            round_of(row.ours), timed([&] { must(x_.reduce(reduce_op::sum).get()); }), 3 * rounds);
        report(row.name + ": rate ÷ the plain sum's", rate_text(4.0 * count, took.ours),
               rate_text(4.0 * count, took.baseline), took.baseline / took.ours, at_least(0.7));
      }
    }
  }

  void count_compiles() const {
    if (!is_chosen("changed parameter")) {
      return;
    }
    const auto with = [this](float limit) {
      const auto took =
          seconds_of([&] { must(reduce({"x * (x > t)", {{"x", x_}, {"t", limit}}}, sum).get()); });
      return std::pair(took, static_cast<double>(must(client_.list_cache().get()).size()));
    };
    const auto first = with(0.25F);
    const auto second = with(0.75F);
    report("compiles for a changed parameter", time_text(second.first),
           time_text(first.first) + ", the first value", second.second - first.second, at_most(0));
  }

private:
  any_sharded load(const std::string& name) const {
    return must(client_.load(folder_ / (name + ".npy")).get());
  }

  bool is_chosen(std::string_view name) const {
    return name.find(chosen_) != std::string_view::npos;
  }

  bool run(const comparison& row) const {
    if (!is_chosen(row.name)) {
      return false;
    }
    compare_with(peer_, row, "NumPy", row.numpy);
    if (peer_.has_dask() && !row.dask.empty()) {
      compare_with(peer_, row, "Dask", row.dask);
    }
    return true;
  }

  std::string_view chosen_;
  std::filesystem::path folder_ = make_scratch_folder();
  python_peer peer_{folder_};
  cluster client_ = embedded({.devices = {"cpu"}, .cache_dir = folder_ / "cache"});
  any_sharded x_ = load("x");
};

} // namespace
} // namespace gpubridge::bench

int main(int count, char** arguments) {
  const std::string_view chosen = count > 1 ? arguments[1] : "";
  if (std::string_view("ten times the data").find(chosen) != std::string_view::npos) {
    gpubridge::bench::compare_sizes(); // First, while this process is small.
  }
  const gpubridge::bench::statistics_bench bench(chosen);
  bench.compare_with_peers();
  for (const std::uint64_t columns : {4096, 256, 8}) {
    bench.compare_axes(columns);
  }
  bench.count_compiles();
}
