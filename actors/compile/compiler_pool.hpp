#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "actors/compile/code_source.hpp"
#include "actors/tracing/trace_collector.hpp"
#include "cluster/peers.hpp"
#include "cluster/runtime/actor.hpp"
#include "gpu/compiler/worker.hpp"

namespace gpubridge::actors {

class compiler;

/// Hands jobs to this node's compiler actors, oldest first. A job that finds them all busy is
/// offered to the other nodes with the same toolchain, and goes to one that is idle; a node with
/// no compilers of its own queues its jobs on such a node.
class compiler_pool {
public:
  enum class placement : std::uint8_t { anywhere, here, here_if_idle };

  compiler_pool(net::actor_ref<compiler_pool> self, net::spawner& actors, net::peers& view,
                std::vector<std::unique_ptr<gpu::compiler::job_runner>> runners,
                trace_collector& traces);
  compiler_pool(const compiler_pool&) = delete;
  compiler_pool& operator=(const compiler_pool&) = delete;
  ~compiler_pool();

  // For `actor_ref::submit`. `toolchain` is the version that must build the job.
  void admit(job_id id, shared_job job, std::string toolchain, placement where,
             compile_handler done);
  void cancel(job_id id);

  messages::compiler_statistics statistics() const;

private:
  struct entry {
    shared_job job;
    std::string toolchain;
    placement where;
    compile_handler done;
    /// Set while a compiler or another node has the job.
    canceller stop{};
    /// The nodes that have turned it down in this round.
    std::vector<std::uint64_t> declined_by{};
  };

  struct slot {
    std::unique_ptr<net::actor<compiler>> actor;
    /// Null while it is idle.
    shared_job job;
    std::chrono::nanoseconds began{};

    bool busy() const { return job != nullptr; }
  };

  void dispatch();
  void start_here(job_id id, std::size_t slot_index);
  bool offer(job_id id);
  void on_compiled(job_id id, std::size_t slot_index, compile_outcome outcome);
  void on_offer_answered(job_id id, std::uint64_t peer, messages::reply_body reply);
  void on_new_round();
  void finish(job_id id, compile_outcome outcome);

  net::actor_ref<compiler_pool> self_;
  net::peers& view_;
  trace_collector& traces_;
  std::vector<slot> slots_;
  std::map<job_id, entry> entries_;
  std::deque<job_id> waiting_;
  bool round_scheduled_ = false;
  std::uint64_t ended_jobs_ = 0;
  std::chrono::nanoseconds busy_time_{};
};

/// The span of some work on `job` that began at `began`, with its failure or else `success`.
messages::trace_span span_of(std::string row, const messages::compile_job& job,
                             std::chrono::nanoseconds began, const compile_outcome& outcome,
                             std::string_view success);

/// A reply to `compile` or `run_job`, and back.
compile_outcome outcome_in(messages::reply_body reply);
messages::reply_body reply_with(compile_outcome outcome);

} // namespace gpubridge::actors
