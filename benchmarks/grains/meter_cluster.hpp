#pragma once

#include <list>
#include <optional>
#include <span>

#include <gpubridge/grain.hpp>

#include "node/process/node_process.hpp"

namespace gpubridge::bench {

/// A sum that stays on the device, and a count.
struct meter {
  /// The count, and the buffer of `stamp`.
  static constexpr int stamped_bytes = 8 + 64;

  int echo(int value) const { return value; }
  void add(grain_context& self, std::span<const float> values) const;
  future<std::vector<double>> total(grain_context& self) const;
  std::int64_t tick() { return ++count; }
  /// Raises the count, and fills a small buffer with it.
  void stamp(grain_context& self);
  /// The count, or -1 if that buffer has another.
  task<std::int64_t> stamped(grain_context& self) const;
  /// Has `ring` run at that time, in milliseconds since 1970.
  void ring_at(grain_context& self, std::int64_t due_ms) const;
  /// Sets the count to 1, plus the milliseconds by which it is late.
  void ring(grain_context& self, std::int64_t due_ms);
  std::int64_t counted() const { return count; }

  std::int64_t count = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(meter, count)
GPUBRIDGE_GRAIN(meter, "meter", echo, add, total, tick, stamp, stamped, ring_at, ring, counted);

using meters = std::vector<grain_ref<meter>>;

template <auto Method, class... Arguments>
auto call_all(const meters& all, const Arguments&... arguments) {
  std::vector<decltype(all.front().call<Method>(arguments...))> answers;
  answers.reserve(all.size());
  for (const auto& grain : all) {
    answers.push_back(grain.call<Method>(arguments...));
  }
  return when_all(std::move(answers)).get();
}

/// Sends one-way updates to each in turn, and returns when their sums have come back from their
/// devices with all of them.
void update(const meters& all, int updates);

/// Nodes that have the meter, each this program run again with the argument `role`. The types
/// "meter.never" and "meter.every_call" are the same with those policies.
class meter_cluster {
public:
  static constexpr const char* role = "node";
  static int serve(int argc, char** argv);

  /// The embedded store is on the disk, and so is etcd's.
  enum class store : std::uint8_t { embedded, etcd };

  explicit meter_cluster(unsigned nodes, store kind = store::embedded);
  meter_cluster(const meter_cluster&) = delete;
  meter_cluster& operator=(const meter_cluster&) = delete;
  /// Kills them, as their state is of no use.
  ~meter_cluster();

  /// Grains with the keys from `first` on, which no call has reached yet.
  meters grains(int count, int first = 0, const char* type = "meter") const;
  const cluster& client() const { return *client_; }
  node::node_process& last() { return nodes_.back(); }
  /// Gives its address.
  std::string add_node();
  /// Of a cluster of one node, which has stopped.
  void start_again();
  const std::filesystem::path& data_dir() const { return wanted_.settings.resources.data_dir; }

private:
  node::orders wanted_;
  std::optional<os::child_process> etcd_;
  std::list<node::node_process> nodes_;
  std::optional<cluster> client_;
};

inline const char* name_of(meter_cluster::store kind) {
  return kind == meter_cluster::store::etcd ? "etcd" : "the embedded store";
}

} // namespace gpubridge::bench
