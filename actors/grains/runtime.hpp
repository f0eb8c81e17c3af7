#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include <gpubridge/cluster.hpp>
#include <gpubridge/grain_type.hpp>
#include <gpubridge/limits.hpp>

#include "actors/compile/code_source.hpp"
#include "actors/device/eviction_hook.hpp"
#include "actors/grains/saving/state_files.hpp"
#include "cluster/peers.hpp"
#include "cluster/runtime/actor.hpp"
#include "cluster/store/lease_keeper.hpp"

namespace gpubridge::actors {

class function_table;
class trace_collector;
enum class client_kind : std::uint8_t;

/// The application's types with their default policies, and the built-in one; or what is wrong
/// with them.
result<std::vector<grain_type>> complete_grain_types(std::vector<grain_type> own);

/// All that a node needs to run grains. Safe to use from any thread.
class grain_runtime {
public:
  using responder = net::channel::reply_handler;

  struct settings {
    /// From `complete_grain_types`.
    std::vector<grain_type> types;
    node_limits limits;
    state_folder folder;
    /// How many of the runtime's threads the grains' code, and their files, may hold.
    unsigned grain_threads = 1;
    unsigned disk_threads = 1;
    /// Another node holds the cluster store.
    bool store_may_close = false;
    bool is_store_in_memory = false;
    /// Serves `messages::swarm::host_swarms`, on a node without grain types.
    std::function<void(std::function<void(result<void>)>)> host_swarms{};
  };

  grain_runtime(net::spawner& actors, net::peers& view, net::store& shared,
                std::shared_ptr<trace_collector> traces, settings chosen);
  grain_runtime(const grain_runtime&) = delete;
  grain_runtime& operator=(const grain_runtime&) = delete;
  /// Comes after `stop`.
  ~grain_runtime();

  /// Comes before the node joins. `client` is the grains' own, and reaches this node in process.
  /// `functions` has a table for each device.
  void start(const cluster& client,
             std::span<const std::shared_ptr<const function_table>> functions);
  /// At most once: a node without grain types does from now on what one with them does.
  void take_up(state_folder folder);
  net::lease_keeper::listener term_listener();
  void on_device_lost(std::uint32_t device);
  eviction_hook room_on(std::uint32_t device);
  /// Fills in the lease and what concerns grains, and then lets go of `sheet`.
  void count(std::shared_ptr<messages::node_statistics> sheet);

  // The requests of messages/protocol.hpp.
  void locate(messages::locate_grain wanted, client_kind asker, responder respond);
  /// Either `respond` is called later, or the call is not taken and this is its answer.
  /// `respond` keeps `caller` alive.
  tl::expected<canceller, messages::grain_answer>
  submit(messages::call_grain call, net::link& caller, client_kind asker, responder respond);
  /// For an answer whose caller has cancelled the call, or has gone.
  void discard(const messages::grain_answer& unwanted) const;
  void probe(messages::probe_grain search, responder respond);
  void find_file(const messages::find_state_file& wanted, responder respond);

  /// Has each grain finish its calls and the work that it has started, save and leave, and waits
  /// for that until there has been no progress for `patience`. From half of `patience` on, unless
  /// the grains and their work keep getting fewer, the calls that have not started go back to their
  /// callers. It calls `on_progress` on this thread, at most ten times a second, with the number of
  /// grains that are left. It fails if any state is lost, or a grain's call or stream is cut off.
  result<void> drain(std::chrono::milliseconds patience, bool saves,
                     const std::function<void(std::size_t)>& on_progress = {});
  /// In place of `drain`: ends each grain with no hook and no save.
  void abandon();
  /// Whether no call is running or waiting.
  bool is_vacant() const;
  /// After `drain`. It waits for the application's code to return.
  void stop();

private:
  struct parts;

  std::unique_ptr<parts> parts_;
};

} // namespace gpubridge::actors
