#pragma once

#include <map>
#include <optional>

#include <gpubridge/cluster.hpp>

#include "actors/compile/code_source.hpp"
#include "cluster/runtime/actor.hpp"
#include "cluster/transport/channel.hpp"

namespace gpubridge::actors {

/// Copies between two devices on a client's behalf, so that the data never passes through that
/// client. It is itself an ordinary client of both, which adopts the two buffers, and so has their
/// queues' credit, chunking and errors. Its connections are its own: bulk data never stands in
/// front of the node's other requests.
class transfer_agent {
public:
  using responder = net::channel::reply_handler;

  explicit transfer_agent(net::actor_ref<transfer_agent> self) : self_(std::move(self)) {}
  transfer_agent(const transfer_agent&) = delete;
  transfer_agent& operator=(const transfer_agent&) = delete;
  ~transfer_agent();

  /// Comes before any copy.
  void serve_as(cluster client);

  // For `actor_ref::submit`.
  void admit(job_id id, const messages::transfer& wanted, responder respond);
  void cancel(job_id id) {
    finish(id, fail(errc::cancelled, "the copy was cancelled", outcome::unknown));
  }

private:
  struct job {
    any_buffer from;
    any_buffer to;
    queue reading;
    queue writing;
    responder respond;
    std::uint64_t started_bytes = 0;
    unsigned chunks_under_way = 0;
  };

  void start_chunks();
  void on_read(job_id id, std::uint64_t offset, const shared_bytes& chunk,
               const result<void>& outcome);
  void on_chunk_ended(job_id id, const result<void>& outcome);
  void finish(job_id id, const result<void>& outcome);

  net::actor_ref<transfer_agent> self_;
  std::optional<cluster> client_;
  std::map<job_id, job> jobs_;
  unsigned chunks_under_way_ = 0;
};

} // namespace gpubridge::actors
