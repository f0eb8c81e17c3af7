// Nearest-neighbour search for many tenants. This program is a node of that service:
//
//   sample_vector_search --data-dir data --state-dir state
//   gpubridge call tenant/acme insert '{"id": 7, "values": [1, 0, 2]}' --cluster 127.0.0.1:7400
//   gpubridge call tenant/acme nearest '{"values": [1, 1, 2], "count": 3}' --cluster 127.0.0.1:7400
//
// Each tenant is a grain, whose vectors stay on its device. The inserts that are waiting share one
// save, and are answered only after it. The queries that are waiting share one launch. A tenant
// that is idle, or in the way of another, leaves the device until it is called again.

#include <algorithm>
#include <cmath>
#include <map>

#include <gpubridge/gpubridge.hpp>

namespace gb = gpubridge;

using std::size_t;

constexpr size_t max_matches = 100;
/// For the distances of one launch.
constexpr size_t max_scratch_floats = size_t{1} << 24U;

struct item {
  std::uint64_t id = 0;
  std::vector<float> values;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(item, id, values)

struct query {
  std::vector<float> values;
  size_t count = 1;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(query, values, count)

GPUBRIDGE_STRUCT(neighbour, {
  float distance;
  std::uint32_t row;
});

struct match {
  std::uint64_t id = 0;
  float squared_distance = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(match, id, squared_distance)
using matches = gb::result<std::vector<match>>;

GPUBRIDGE_KERNEL(measure,
                 (const float* vectors, std::size_t rows, std::size_t width, const float* queries,
                  std::size_t count, float* distances),
                 {
                   const std::size_t i = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
                   if (i < rows * count) {
                     float sum = 0;
                     for (std::size_t axis = 0; axis < width; ++axis) {
                       const float gap =
                           vectors[i % rows * width + axis] - queries[i / rows * width + axis];
                       sum += gap * gap;
                     }
                     distances[i] = sum;
                   }
                 });

/// A warp for each query finds the least distance after the last one, again and again. As no
/// distance is negative, their bits sort as they do.
GPUBRIDGE_KERNEL(choose,
                 (const float* distances, std::size_t rows, std::size_t wanted, neighbour* found), {
                   std::uint64_t floor = 0;
                   for (std::size_t place = 0; place < wanted; ++place) {
                     std::uint64_t least = ~std::uint64_t{0};
                     for (std::size_t row = threadIdx.x; row < rows; row += 32) {
                       const std::uint64_t rank =
                           std::uint64_t{__float_as_uint(distances[blockIdx.x * rows + row])}
                               << 32 |
                           row;
                       least = rank >= floor && rank < least ? rank : least;
                     }
                     for (int lanes = 16; lanes > 0; lanes /= 2) {
                       const std::uint64_t other = __shfl_xor_sync(0xffffffff, least, lanes);
                       least = other < least ? other : least;
                     }
                     floor = least + 1;
                     if (threadIdx.x == 0) {
                       found[blockIdx.x * wanted + place] = {__uint_as_float(least >> 32),
                                                             static_cast<std::uint32_t>(least)};
                     }
                   }
                 });

struct tenant {
  void on_activate() {
    for (size_t row = 0; row < ids.size(); ++row) {
      rows[ids[row]] = row;
    }
  }

  /// An id that is there already is replaced, so an insert whose outcome is unknown can be made
  /// again.
  gb::task<std::vector<gb::result<size_t>>> insert(gb::grain_context& self,
                                                   std::span<const item> items) {
    std::vector<gb::result<size_t>> sizes;
    for (const auto& [id, values] : items) {
      width = ids.empty() ? values.size() : width;
      if (auto sound = check(values); !sound) {
        sizes.emplace_back(gb::fail(sound.error()));
        continue;
      }
      const auto [place, is_new] = rows.try_emplace(id, ids.size());
      if (is_new) {
        ids.push_back(id);
      }
      self.queue().write(with_room(self).slice(place->second * width, width),
                         gb::shared_bytes(values));
      sizes.emplace_back(ids.size());
    }
    gb::unwrap(co_await self.save());
    co_return sizes;
  }

  gb::future<std::vector<matches>> nearest(gb::grain_context& self,
                                           std::span<const query> queries) const {
    const size_t wanted =
        std::min({std::ranges::max(queries, {}, &query::count).count, max_matches, ids.size()});
    const size_t at_once =
        std::max<size_t>(max_scratch_floats / std::max<size_t>(ids.size(), 1), 1);
    const auto found = self.queue().allocate<neighbour>(wanted * queries.size());
    for (size_t first = 0; wanted != 0 && first < queries.size(); first += at_once) {
      const size_t count = std::min(at_once, queries.size() - first);
      search(self, queries.subspan(first, count), found.slice(first * wanted, count * wanted));
    }
    // The grain takes no other call until this has run.
    return self.queue().download(found).transform(
        [this, queries, wanted](const std::vector<neighbour>& all) {
          std::vector<matches> answers;
          answers.reserve(queries.size());
          for (const auto& asked : queries) {
            answers.push_back(
                matches_for(asked, std::span(all).subspan(answers.size() * wanted, wanted)));
          }
          return answers;
        });
  }

  size_t size() const { return ids.size(); }

  size_t width = 0;
  /// By row.
  std::vector<std::uint64_t> ids;
  /// Not saved.
  std::map<std::uint64_t, size_t> rows;

private:
  gb::result<void> check(const std::vector<float>& values) const {
    if (values.empty() || (!ids.empty() && values.size() != width) ||
        !std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) {
      return gb::fail(gb::errc::invalid_argument,
                      "this tenant's vectors have " +
                          (ids.empty() ? "one or more" : std::to_string(width)) + " finite values");
    }
    return {};
  }

  /// The vectors, in a buffer that doubles when it is full.
  gb::buffer<float> with_room(gb::grain_context& self) const {
    auto vectors = self.buffer<float>("vectors", 64 * width);
    if (vectors.size() >= ids.size() * width) {
      return vectors;
    }
    auto larger = self.queue().allocate<float>(2 * vectors.size());
    self.queue().copy(vectors, larger);
    self.keep("vectors", larger);
    return larger;
  }

  void search(gb::grain_context& self, std::span<const query> batch,
              const gb::buffer<neighbour>& found) const {
    std::vector<float> packed;
    for (const auto& each : batch) {
      const auto end = packed.size() + width;
      packed.insert(packed.end(), each.values.begin(), each.values.end());
      packed.resize(end); // One that does not fit is refused afterwards.
    }
    const auto queue = self.queue();
    const auto distances = queue.allocate<float>(ids.size() * batch.size());

    if (!ids.empty()) {
      queue.launch(self.kernel(measure), gb::over(distances.size()), self.buffer<float>("vectors"),
                   ids.size(), width, queue.upload(std::move(packed)), batch.size(), distances);
    }
    queue.launch(self.kernel(choose),
                 {.grid = {static_cast<std::uint32_t>(batch.size())}, .block = {32}}, distances,
                 ids.size(), found.size() / batch.size(), found);
  }

  matches matches_for(const query& asked, std::span<const neighbour> found) const {
    if (asked.count > max_matches) {
      return gb::fail(gb::errc::limit_exceeded,
                      "a query has at most " + std::to_string(max_matches) + " matches");
    }
    return check(asked.values).map([&] {
      std::vector<match> own;
      for (const auto& each : found.first(std::min(asked.count, found.size()))) {
        own.push_back({ids[each.row], each.distance});
      }
      return own;
    });
  }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(tenant, width, ids)
GPUBRIDGE_GRAIN(tenant, "tenant", insert, nearest, size);

int main(int argc, char** argv) {
  return gb::node_main(argc, argv, {gb::host<tenant>({.idle_time = std::chrono::minutes(1)})});
}
