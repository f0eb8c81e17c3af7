// Sums, variances, scans and maps of resident arrays, and sums by row and by key, beside CUB.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <optional>
#include <random>
#include <vector>

#include <dlfcn.h>

#include <fmt/core.h>

#include <gpubridge/statistics.hpp>

#include "benchmarks/cuda/cub_baseline.hpp"
#include "benchmarks/cuda/testbed.hpp"
#include "os/child_process.hpp"

namespace gpubridge::bench {
namespace {

constexpr std::size_t jobs_per_round = 32;

/// The work on one array runs in order, so overlapping it takes several.
constexpr std::size_t arrays_in_flight = 4;

using cub_function = decltype(&enqueue_cub_sum);

result<cub_function> load_cub(std::string_view operation) {
  const auto file = os::own_executable().parent_path() / "cub_baseline.so";
  auto symbol = fmt::format("enqueue_cub_{}", operation);
  std::ranges::replace(symbol, ' ', '_');
  void* library = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* found = library != nullptr ? ::dlsym(library, symbol.c_str()) : nullptr;
  if (found == nullptr) {
    return fail(errc::unsupported,
                fmt::format("{}; build the target cub_baseline, which needs nvcc", ::dlerror()));
  }
  return reinterpret_cast<cub_function>(found);
}

/// Zeros and so few ones that the sum is exact in a float, which CUB accumulates in, in any order.
std::vector<float> sparse_ones(std::size_t count) {
  std::vector<float> values(count);
  std::ranges::generate(values,
                        [random = std::minstd_rand()]() mutable { return random() % 8 == 0; });
  return values;
}

/// It allows for rounding, and not for one element that is missing.
void check_number(std::string_view who, std::string_view what, double seen, double expected) {
  if (!(std::abs(seen - expected) <= 1e-10 * expected)) {
    die(fmt::format("the {} of {} is {}, not {}", what, who, seen, expected));
  }
}

/// What is compared, and how.
struct operation {
  std::string_view name;
  double least_share = 0;
  /// On the stand-in, whose arrays are smaller.
  std::uint64_t most_launches = 0;
  /// Those that are read and written for each element.
  std::size_t element_bytes = sizeof(float);
  /// Each side also runs with this many jobs in flight.
  std::size_t depth = jobs_per_round;
};

/// Gives the round that runs `jobs`, and waits for `depth` of them at a time.
using side = std::function<round(std::size_t jobs, std::size_t depth)>;

class array_bench {
public:
  explicit array_bench(const testbed& on)
      : on_(on), values_(sparse_ones(on.scaled(std::size_t{64} << 20U))) {
    const shared_bytes data{std::vector(values_)};
    while (arrays_.size() < arrays_in_flight) {
      must(arrays_.emplace_back(on.ours().scatter(dtype::f32, data, {.row_length = cub_row_length}))
               .ready()
               .get());
    }
    std::ranges::generate(keys_, [random = std::mt19937()]() mutable {
      return static_cast<int>(random() % cub_key_count);
    });
    // A sort needs room for the keys and the values.
    const std::size_t scratch_bytes = (std::size_t{64} << 20U) + (2 * data.size());
    job_ = {.values = on.bare().allocate(data.size()),
            .count = static_cast<int>(values_.size()),
            .out = on.bare().allocate(values_.size() * sizeof(double)),
            .scratch = on.bare().allocate(scratch_bytes),
            .scratch_bytes = scratch_bytes,
            .stream = on.bare().stream(),
            .keys = on.bare().allocate(data.size()),
            .sorted = on.bare().allocate(2 * data.size())};
    on.bare().write(job_.keys, std::as_bytes(std::span(keys_)));
    on.bare().write(job_.values, data.span());
    on.bare().wait();
  }

  const std::vector<float>& values() const { return values_; }
  const std::vector<int>& keys() const { return keys_; }
  const cluster& ours() const { return on_.ours(); }

  /// For work that gives a number. CUB also has to bring each of its `Result`s to the host.
  template <class Result, class Start, class NumberOf>
  bool compare_numbers(const operation& what, double expected, Start start,
                       NumberOf number_of) const {
    const side ours = [&](std::size_t jobs, std::size_t depth) {
      return timed([&, jobs, depth] {
        run(jobs, depth, start,
            [&](double seen) { check_number("gpubridge", what.name, seen, expected); });
      });
    };
    return compare(what, ours, [&](cub_function function, std::size_t depth) {
      const std::span seen(static_cast<Result*>(on_.bare().allocate_pinned(depth * sizeof(Result))),
                           depth);
      return timed([&, function, seen] {
        for (std::size_t done = 0; done < jobs_per_round; done += seen.size()) {
          for (Result& each : seen) {
            each = {};
            enqueue(function);
            on_.bare().read(std::as_writable_bytes(std::span(&each, 1)), job_.out);
          }
          on_.bare().wait();
          for (const Result& each : seen) {
            check_number("CUB", what.name, number_of(each), expected);
          }
        }
      });
    });
  }

  /// For work that gives an array. The last of each side's first round is checked, outside the
  /// time.
  template <class T, class Start>
  bool compare_arrays(const operation& what, const std::vector<T>& expected, Start start) const {
    const auto check = [&](std::string_view who, const std::vector<T>& seen) {
      if (seen != expected) {
        die(fmt::format("the {} of {} has wrong elements", what.name, who));
      }
    };
    const side ours = [&](std::size_t jobs, std::size_t depth) -> round {
      return [&, jobs, depth, is_checked = false]() mutable {
        std::optional<sharded<T>> last;
        const double seconds = seconds_of(
            [&] { run(jobs, depth, start, [&](sharded<T> made) { last = std::move(made); }); });
        if (!std::exchange(is_checked, true)) {
          check("gpubridge", must(last.value().gather().get()));
        }
        return seconds;
      };
    };
    return compare(what, ours, [&](cub_function function, std::size_t depth) -> round {
      return [&, function, depth, is_checked = false]() mutable {
        const double seconds = seconds_of([&] {
          for (std::size_t done = 1; done <= jobs_per_round; ++done) {
            enqueue(function);
            if (done % depth == 0) {
              on_.bare().wait();
            }
          }
        });
        if (!std::exchange(is_checked, true)) {
          std::vector<T> seen(expected.size());
          on_.bare().read(std::as_writable_bytes(std::span(seen)), job_.out);
          on_.bare().wait();
          check("CUB", seen);
        }
        return seconds;
      };
    });
  }

private:
  template <class Start, class Take>
  void run(std::size_t jobs, std::size_t depth, Start start, Take take) const {
    for (std::size_t done = 0; done < jobs; done += depth) {
      std::vector<decltype(start(arrays_[0]))> pending;
      pending.reserve(depth);
      for (std::size_t index = 0; index < depth; ++index) {
        pending.push_back(start(arrays_[index % arrays_.size()]));
      }
      for (auto& each : pending) {
        take(must(each.get()));
      }
    }
  }

  void enqueue(cub_function function) const {
    if (const char* failure = function(job_)) {
      die(fmt::format("CUB failed: {}", failure));
    }
  }

  bool compare(const operation& what, const side& ours,
               const std::function<round(cub_function, std::size_t depth)>& baseline) const {
    const auto name = fmt::format("{} of {}M resident floats", what.name, values_.size() >> 20U);
    if (on_.is_stand_in()) {
      ours(what.depth, what.depth)();
      on_.report_launches(name, ours(1, 1), what.most_launches);
      return true;
    }
    const auto cub = load_cub(what.name);
    if (!cub) {
      ours(what.depth, what.depth)();
      fmt::print(stderr, "The {} is right, but was not measured: {}.\n", what.name,
                 cub.error().message);
      return false;
    }
    for (const std::size_t depth : {std::size_t{1}, what.depth}) {
      const timings measured = on_.compare(ours(jobs_per_round, depth), baseline(*cub, depth));
      const auto size = static_cast<double>(values_.size() * what.element_bytes * jobs_per_round);
      on_.report(fmt::format("{}, {} at a time", name, depth), rate_text(size, measured.ours),
                 rate_text(size, measured.baseline) + ", CUB", measured, what.least_share);
    }
    return true;
  }

  const testbed& on_;
  std::vector<float> values_;
  std::vector<int> keys_ = std::vector<int>(values_.size());
  std::vector<sharded<float>> arrays_;
  cub_job job_;
};

bool compare_sums(const array_bench& bench) {
  return bench.compare_numbers<float>(
      {.name = "sum", .least_share = 0.9, .most_launches = 2},
      std::accumulate(bench.values().begin(), bench.values().end(), 0.0),
      [](const sharded<float>& array) { return array.reduce(sum); },
      [](float total) { return total; });
}

bool compare_variances(const array_bench& bench) {
  const auto count = static_cast<double>(bench.values().size());
  const double ones = static_cast<double>(std::ranges::count(bench.values(), 1)) / count;
  return bench.compare_numbers<std::array<double, 2>>(
      {.name = "variance", .least_share = 0.8, .most_launches = 2}, ones * (1 - ones),
      [](const sharded<float>& array) { return array.variance(); },
      [count](const std::array<double, 2>& sums) {
        return (sums[1] - (sums[0] * sums[0] / count)) / count;
      });
}

bool compare_scans(const array_bench& bench) {
  std::vector<double> sums(bench.values().begin(), bench.values().end());
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  return bench.compare_arrays({.name = "scan",
                               .least_share = 0.6,
                               .most_launches = 3,
                               .element_bytes = sizeof(float) + sizeof(double),
                               .depth = arrays_in_flight},
                              sums, [](const sharded<float>& array) { return array.scan(); });
}

bool compare_maps(const array_bench& bench) {
  auto mapped = bench.values();
  std::ranges::transform(mapped, mapped.begin(), [](float x) { return (2 * x) + 1; });
  return bench.compare_arrays({.name = "map",
                               .least_share = 0.9,
                               .most_launches = 1,
                               .element_bytes = 2 * sizeof(float),
                               .depth = arrays_in_flight},
                              mapped, [](const sharded<float>& array) {
                                auto made = array.map<float>("2 * x + 1");
                                return made.ready().transform([made] { return made; });
                              });
}

bool compare_row_sums(const array_bench& bench) {
  std::vector<float> sums(bench.values().size() / cub_row_length);
  for (std::size_t index = 0; index < bench.values().size(); ++index) {
    sums[index / cub_row_length] += bench.values()[index];
  }
  return bench.compare_arrays(
      {.name = "row sums", .least_share = 0.7, .most_launches = 1, .depth = arrays_in_flight}, sums,
      [](const sharded<float>& array) {
        return reduce_along(array, 1, sum).transform([](const any_sharded& made) {
          return sharded<float>(made);
        });
      });
}

bool compare_sums_by_key(const array_bench& bench) {
  std::vector<float> sums(cub_key_count);
  for (std::size_t index = 0; index < bench.values().size(); ++index) {
    sums[bench.keys()[index]] += bench.values()[index];
  }
  const auto keys = bench.ours().scatter(bench.keys(), {.row_length = cub_row_length});
  return bench.compare_arrays(
      {.name = "sums by key",
       .least_share = 0.7,
       .most_launches = 11,
       .element_bytes = sizeof(int) + sizeof(float),
       .depth = arrays_in_flight},
      sums, [&](const sharded<float>& array) {
        return reduce_by_key(keys, array, sum).transform([](const auto& groups) {
          return sharded<float>(groups.values);
        });
      });
}

} // namespace

bool compare_arrays(const testbed& on) {
  const array_bench bench(on);
  bool are_measured = true;
  for (const auto each : {compare_sums, compare_variances, compare_scans, compare_maps,
                          compare_row_sums, compare_sums_by_key}) {
    are_measured = each(bench) && are_measured;
  }
  return are_measured;
}

} // namespace gpubridge::bench
