// Seeded cases over shapes, types and partitions. numpy_cases.py draws them and judges the results.
// GPUBRIDGE_SEED chooses others.

#include <algorithm>
#include <cstdlib>
#include <random>
#include <sstream>

#include <fmt/core.h>

#include <gpubridge/npy.hpp>
#include <gpubridge/statistics.hpp>

#include "tests/cli/workspace.hpp"
#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

statistic statistic_named(const std::string& name) {
  if (const auto place = name.find('q'); place != std::string::npos) {
    const double q = std::stod(name.substr(place + 1));
    return place == 0 ? statistic::quantile(q) : statistic::nanquantile(q);
  }
  const auto names = split("sum min max mean argmin argmax variance stddev median nansum nanmin "
                           "nanmax nanmean nanargmin nanargmax nanvariance nanstddev nanmedian "
                           "count size any all");
  return static_cast<statistic::kind>(std::ranges::find(names, name) - names.begin());
}

host_array on_host(const any_sharded& array) {
  return {array.type(), array.shape(), shared_bytes(must(array.gather_bytes().get()))};
}

host_array on_host(const scalar& number) {
  if (is_complex(number.type)) {
    return {dtype::c128, {}, shared_bytes(std::vector{number.as<std::complex<double>>()})};
  }
  return std::visit(
      [](auto wide) {
        return host_array{dtype_of<decltype(wide)>, {}, shared_bytes(std::vector{wide})};
      },
      number.value);
}

struct drawn_case {
  explicit drawn_case(const std::string& line) {
    std::istringstream fields(line);
    fields >> number >> how >> axis;
    for (std::string name; fields >> name;) {
      wanted.push_back(statistic_named(name));
    }
  }

  std::vector<host_array> run(const std::function<any_sharded(const std::string&)>& open) const {
    const auto x = open(number + ".x.npy");
    const auto values =
        std::filesystem::exists(number + ".y.npy")
            ? formula("x * y + c", {{"x", x}, {"y", open(number + ".y.npy")}, {"c", 3.0F}})
            : formula(x);
    std::vector<host_array> found;
    const auto keep = [&](const auto& results) {
      for (const auto& each : results) {
        found.push_back(on_host(each));
      }
    };
    if (how == "all") {
      keep(must(statistics(values, wanted).get()));
    } else if (how == "axis") {
      keep(must(statistics_along(values, axis, wanted).get()));
    } else if (how == "key") {
      const auto groups = must(statistics_by_key(open(number + ".keys.npy"), values, wanted).get());
      found.push_back(on_host(groups.keys));
      keep(groups.values);
    } else {
      found.push_back(on_host(must(filter(x, "abs(x) > 1").get())));
    }
    return found;
  }

  std::string number;
  std::string how;
  int axis = 0;
  std::vector<statistic> wanted;
};

/// Up to five shards of any size, on any devices.
any_sharded cut_anyhow(const cluster& client, const std::string& file, std::mt19937_64& random) {
  const auto whole = must(read_npy(file));
  const auto rows = whole.shape.front();
  const auto row_bytes = rows == 0 ? size_of(whole.type) : whole.data.size() / rows;
  std::vector<std::uint64_t> cuts{0, rows};
  for (auto more = random() % 4 + 1; more > 0; --more) {
    const auto near = cuts.back() + (random() % 20);
    cuts.push_back((random() % 3 == 0 ? near : random()) % (rows + 1));
  }
  std::ranges::sort(cuts);
  std::vector<shard> parts;
  const auto devices = client.devices();
  for (std::size_t index = 1; index < cuts.size(); ++index) {
    const auto data =
        whole.data.slice(cuts[index - 1] * row_bytes, (cuts[index] - cuts[index - 1]) * row_bytes);
    const auto commands = devices[random() % devices.size()].queue();
    parts.push_back({commands, commands.allocate(whole.type, data.size() / size_of(whole.type))});
    commands.write(parts.back().data, data);
  }
  return client.assemble(parts, row_bytes / size_of(whole.type)).reshape(whole.shape);
}

bool have_same_bits(const host_array& one, const host_array& other) {
  return one.type == other.type && one.shape == other.shape &&
         std::ranges::equal(one.data.span(), other.data.span());
}

std::string run_cases(const std::string& action, const std::string& seed) {
  return workspace::python("import runpy; runpy.run_path('" GPUBRIDGE_NUMPY_CASES
                           "', run_name='__main__')",
                           {action, seed});
}

TEST_CASE_FIXTURE(workspace, "statistics agree with NumPy, and have the same bits on any shards") {
  const char* const chosen = std::getenv("GPUBRIDGE_SEED"); // NOLINT(concurrency-mt-unsafe)
  const std::string seed = chosen != nullptr ? chosen : "1";
  CAPTURE(seed);
  const test_nodes nodes(3, [this](node::server_options& wanted) {
    wanted.resources.cache_dir.clear();
    wanted.read_dir = path();
  });
  const auto client = nodes.connect();
  std::mt19937_64 random(std::stoull(seed));
  std::istringstream lines(run_cases("draw", seed));
  std::size_t count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    CAPTURE(line);
    const drawn_case each(line);
    const auto alone = each.run([&](const std::string& file) {
      return must(client.load(file, {.devices = {.node = nodes.address(0)}}).get());
    });
    const auto spread = each.run([&](const auto& file) { return must(client.load(file).get()); });
    const auto ragged =
        each.run([&](const auto& file) { return cut_anyhow(client, file, random); });
    CHECK(std::ranges::equal(alone, spread, have_same_bits));
    CHECK(std::ranges::equal(alone, ragged, have_same_bits));
    for (std::size_t index = 0; index < alone.size(); ++index) {
      must(write_npy(fmt::format("{}.{}.npy", each.number, index), alone[index]));
    }
  }
  CHECK(count > 40);
  run_cases("judge", seed);
}

} // namespace
} // namespace gpubridge::test
