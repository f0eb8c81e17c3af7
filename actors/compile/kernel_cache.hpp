#pragma once

// Finds compiled code, and has it compiled once for the whole cluster where there is none.
//
// A request looks in this node's memory. On a miss, all of this node's requests for that key join
// one flight, which goes through these stages until one has the code:
//
//   disk     this node's disk cache
//   lock    waits for its turn at the key's home node, which gives one node a turn at a time
//   peers    the other nodes' memory and disks
//   compile  the compiler pool
//
// A node has the code in its caches before it ends its turn, so whoever is next finds it among
// its peers. A turn also ends with its holder's link. Nothing but economy rests on the locks: if
// the home dies, the waiting flights lock again at the next home.

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "actors/compile/compiler_pool.hpp"
#include "actors/compile/lock_table.hpp"
#include "gpu/compiler/cache/disk_cache.hpp"
#include "gpu/compiler/cache/lru_cache.hpp"

namespace gpubridge::actors {

class kernel_cache {
public:
  using responder = net::channel::reply_handler;

  /// `toolchain` is this node's version, or why it has no compiler.
  kernel_cache(net::actor_ref<kernel_cache> self, net::spawner& actors, net::peers& view,
               net::actor_ref<compiler_pool> pool, result<std::string> toolchain,
               std::filesystem::path folder, const node_limits& limits, trace_collector& traces);
  kernel_cache(const kernel_cache&) = delete;
  kernel_cache& operator=(const kernel_cache&) = delete;
  ~kernel_cache();

  // For `actor_ref::submit`. A flight is dropped only when all of its callers have cancelled.
  void admit(job_id id, const shared_job& job, compile_handler done);
  void cancel(job_id id);

  // The requests of messages/protocol.hpp.
  void on_find(const std::string& key, const responder& respond);
  void on_lock(lock_table::holder who, const std::string& key, const responder& respond);
  void on_release(lock_table::holder who, const messages::release_key& turn,
                  const responder& respond);
  void on_list(const responder& respond);
  void on_clear(const responder& respond);
  void on_session_closed(lock_table::holder who);

  messages::cache_statistics statistics() const;

private:
  class disk;
  using shared_code = std::shared_ptr<const compiled_code>;

  struct flight {
    shared_job job;
    std::string toolchain;
    std::map<job_id, compile_handler> callers{};
    /// Changes with each stage, so that late answers to an earlier one are known as such.
    std::uint64_t stage = 0;
    std::vector<canceller> stage_work{};
    std::shared_ptr<net::channel> home{};
    std::vector<std::uint64_t> lost_nodes{};
    std::size_t peers_to_answer = 0;
    std::chrono::nanoseconds began = trace_collector::now();
  };

  /// Names one stage of one flight.
  struct stage_id {
    std::string key;
    std::uint64_t stage;
  };

  result<std::string> toolchain() const;

  stage_id next_stage(const std::string& key, flight& current);
  flight* at_stage(const stage_id& stage);
  std::vector<node_info> reachable_members(const flight& current) const;

  void on_disk_answer(const stage_id& stage, const shared_code& code);
  void lock(const std::string& key, flight& current);
  void on_lock_answer(const stage_id& stage, std::uint64_t home, messages::reply_body reply);
  void ask_peers(const std::string& key, flight& current);
  void on_peer_answer(const stage_id& stage, messages::reply_body reply);
  void compile(const stage_id& stage);
  void on_compiled(const stage_id& stage, const compile_outcome& outcome);
  void store(const std::string& key, flight& current, compilation found);
  void land(const stage_id& stage, const compile_outcome& outcome);
  void account_for(const messages::compile_job& job, std::chrono::nanoseconds began,
                   const compile_outcome& outcome, std::size_t callers);

  net::actor_ref<kernel_cache> self_;
  net::peers& view_;
  trace_collector& traces_;
  net::actor_ref<compiler_pool> pool_;
  result<std::string> own_toolchain_;
  std::uint64_t source_limit_bytes_;
  gpu::compiler::lru_cache<shared_code> memory_;
  std::unique_ptr<net::actor<disk>> disk_;
  lock_table locks_;
  std::unordered_map<std::string, flight> flights_;
  std::unordered_map<job_id, std::string> keys_by_job_;
  std::uint64_t last_stage_ = 0;
  messages::cache_statistics counted_;
};

} // namespace gpubridge::actors
