#pragma once

#include "messages/observation.hpp"
#include "tests/node/grains/subject.hpp"

namespace gpubridge::test {

/// A count, and buffers of ints. It notes "activate KEY", or "rolled back KEY" in its place.
struct ledger {
  void on_activate(grain_context& self) const;

  std::int64_t add(std::int64_t amount) { return count += amount; }
  std::int64_t peek() const { return count; }
  std::int64_t identity() const { return id; }
  void remember(std::string words) { text = std::move(words); }
  void add_later(grain_context& self, std::int64_t amount);

  /// Adds to the count and to the first of `cells`, and waits for nothing.
  void bump(grain_context& self, std::uint64_t cells);
  /// The first and the last.
  task<std::vector<int>> cells(grain_context& self, std::uint64_t size) const;
  void make_cells(grain_context& self, std::uint64_t size) const {
    self.buffer<int>("cells", size);
  }
  /// Sets the last cell, and then waits to be released.
  task<void> set_last_and_hold(grain_context& self, int value) const;
  /// Uploads weights of 3, which `weigh` adds to the first cell.
  void load_weights(grain_context& self, std::uint64_t size) const;
  void weigh(grain_context& self) const;
  /// Has a kernel keep the cells' address, through which `poke` adds to the first.
  void lend(grain_context& self, std::uint64_t size);
  void poke(grain_context& self) const;
  /// Adds to the first cell through a "table", which it makes only once, or through a "struct".
  void reach(grain_context& self, const std::string& through);
  /// The bytes of a claim on the cells.
  std::vector<std::uint8_t> share(grain_context& self) const;

  /// Calls `add` of the grain `key`.
  future<std::int64_t> add_to(grain_context& self, const std::string& key,
                              std::int64_t amount) const;
  /// Sends the grain `key` a call that fails, and waits for a later one.
  future<std::int64_t> misspell(grain_context& self, const std::string& key) const;
  future<void> flush_to(grain_context& self, const std::string& key) const;
  /// Adds to the count, and answers with `size_bytes` once it is released.
  task<std::string> recite(std::size_t size_bytes);

  /// Adds to the count, queues something that is refused, and waits for nothing.
  void blunder(grain_context& self, const std::string& how);
  /// Adds to the count, and then has these `steps`, in order: a sound launch on the "cells" or on
  /// "scratch" memory, a "fill", a "save", a "wait" whose error escapes, or a `blunder`.
  task<void> stumble(grain_context& self, std::vector<std::string> steps);
  /// Does something with the buffer "cels". Answers with the number of elements that it has read.
  task<std::size_t> mistype(grain_context& self, std::string how);
  /// Starts a kernel that runs until `stop_spinning`, which makes it trap.
  void spin(grain_context& self);
  future<void> stop_spinning(grain_context& self) const;
  /// Holds its thread until it is released.
  void block(grain_context& self) const;
  future<void> hold(grain_context& self) const;
  task<void> save(grain_context& self) const { return self.save(); }
  void leave(grain_context& self) const { self.deactivate(); }

  std::shared_ptr<witness> seen;
  std::int64_t id = 0;
  std::int64_t count = 0;
  std::string text{};
  std::optional<any_buffer> scratch{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ledger, id, count, text)
GPUBRIDGE_GRAIN(ledger, "ledger", add, peek, identity, remember, add_later, bump, cells, make_cells,
                set_last_and_hold, load_weights, weigh, lend, poke, reach, share, add_to, misspell,
                flush_to, recite, blunder, stumble, mistype, spin, stop_spinning, block, hold, save,
                leave);

/// One node with the type "ledger", which may stop and start again on the same folders.
struct ledger_node {
  ledger_node() = default;
  ledger_node(const ledger_node&) = delete;
  ledger_node& operator=(const ledger_node&) = delete;
  ~ledger_node() { seen->release(); }

  /// Starts the node if it is not running.
  cluster connect();
  grain_ref<ledger> grain(const std::string& key = "k");
  result<void> stop();

  future<messages::node_statistics> ask_for_statistics();
  messages::node_statistics statistics() { return must(ask_for_statistics().get()); }
  messages::grain_statistics counts() { return statistics().grains.front(); }
  /// Until no grain has an unsaved change.
  void await_checkpoints();
  /// Of the node that has stopped.
  std::int64_t keys_under(const std::string& prefix) const;
  std::vector<std::filesystem::path> state_files() const;

  grain_options options;
  std::chrono::milliseconds drain_time = std::chrono::minutes(1);
  node_limits limits;
  std::function<std::int64_t()> draw_id = [] { return 0; };
  std::shared_ptr<witness> seen = std::make_shared<witness>();
  scratch_dir folder;
  std::unique_ptr<node::server> server;
  std::optional<cluster> client;
};

} // namespace gpubridge::test
