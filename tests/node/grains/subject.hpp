#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include <gpubridge/grain.hpp>

#include "client/async/promise.hpp"
#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {

/// Lets a test see into its grains, and hold them up.
class witness {
public:
  void note(const std::string& event);
  int count(const std::string& event) const;
  void await(const std::string& event, int times = 1) const;

  /// Ready once `release` has been called.
  future<void> hold();
  void release();

private:
  mutable std::mutex mutex_;
  std::map<std::string, int> counts_;
  std::vector<client::promise<void>> held_;
  bool is_released_ = false;
};

struct point {
  int x = 0;
  std::vector<double> weights;

  friend bool operator==(const point&, const point&) = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(point, x, weights)

/// It notes "activate KEY", "deactivate KEY", "hold KEY" and its timers' names. With the key
/// "stillborn", it throws when it is activated.
struct subject {
  void on_activate(grain_context& self) const;
  void on_deactivate(grain_context& self) const { seen->note("deactivate " + self.key()); }

  std::int64_t add(std::int64_t amount) { return count += amount; }
  /// Waits for its device between reading and writing the count.
  task<std::int64_t> add_slowly(grain_context& self, std::int64_t amount);
  /// Throws unless `number` is the next.
  void expect(std::int64_t number);
  point echo(const point& given, const std::string& words);
  std::string remember(std::string words) { return std::exchange(text, std::move(words)); }
  result<int> fail_by(const std::string& how) const;
  future<void> hold(grain_context& self) const;
  /// Each call's answer is the size of its span.
  std::vector<std::size_t> add_all(std::span<const std::int64_t> amounts);
  std::string node(grain_context& self) const { return self.queue().device().info().node; }
  std::string device_name(grain_context& self) const { return self.queue().device().info().name; }
  std::uint64_t epoch(grain_context& self) const { return self.epoch(); }

  /// Calls `relay` on the first of `names`, each "TYPE/KEY", with the others. The last waits to be
  /// released, and so does one that finds "hold" before the next name.
  task<int> relay(grain_context& self, std::vector<std::string> names) const;
  /// One-way calls of `add`.
  task<void> flood(grain_context& self, std::string key, int calls, bool awaits_credit) const;
  void start_timers(grain_context& self);

  /// Adds to the count and to each element of the buffer "cells", and waits for nothing.
  void bump(grain_context& self, std::uint64_t cells, int amount);
  void set_first_cell(grain_context& self, int value) const;
  void name_buffer(grain_context& self, const std::string& name) const {
    self.buffer<int>(name, 1);
  }
  /// The first and the last, or none.
  task<std::vector<int>> cells(grain_context& self) const;
  /// Makes memory that is not saved.
  future<void> grab(grain_context& self, std::uint64_t size_bytes);
  /// Takes an event after the fault, and awaits that, a "flush" or "nothing".
  task<void> fault(grain_context& self, std::string awaited);
  task<void> save(grain_context& self) const { return self.save(); }
  /// Ignores the outcome.
  task<void> save_carelessly(grain_context& self) const;
  task<void> erase(grain_context& self) const { return self.erase(); }
  void leave(grain_context& self) const { self.deactivate(); }

  std::shared_ptr<witness> seen;
  std::int64_t count = 0;
  std::string text{};
  std::optional<any_buffer> scratch{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(subject, count, text)
GPUBRIDGE_GRAIN(subject, "subject", add, add_slowly, expect, echo, remember, fail_by, hold, add_all,
                node, device_name, epoch, relay, flood, start_timers, bump, set_first_cell, cells,
                name_buffer, grab, fault, save, save_carelessly, erase, leave);

/// Those of the grains in a state folder, without its marks; sorted.
std::vector<std::filesystem::path> files_under(const std::filesystem::path& folder);

/// The type "subject" as `options` has it, and the same as stateless workers by the name "worker",
/// three a device.
std::vector<grain_type> subject_types(const grain_options& options,
                                      const std::shared_ptr<witness>& seen);

/// Nodes with those, which share a state folder.
struct grain_nodes {
  std::vector<grain_type> types() const { return subject_types(options, seen); }
  void add(const test_nodes::tweak& change = {});
  /// A client of the first node, which this starts if there is none.
  cluster connect();
  embedded_options embedding() const;
  std::vector<std::filesystem::path> state_files() const { return files_under(state_dir); }

  grain_options options;
  std::shared_ptr<witness> seen = std::make_shared<witness>();
  scratch_dir folder;
  std::filesystem::path state_dir = folder.path() / "state";
  std::size_t count = 0;
  test_nodes nodes;
};

} // namespace gpubridge::test
