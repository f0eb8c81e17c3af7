#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include <gpubridge/cluster.hpp>

#include "actors/compile/code_source.hpp"
#include "actors/transfer/npy_file.hpp"
#include "cluster/runtime/actor.hpp"
#include "cluster/transport/channel.hpp"

namespace gpubridge::actors {

/// Reads array files into this node's devices, as a client of theirs. It waits for the disk.
class file_agent {
public:
  using responder = net::channel::reply_handler;

  /// A client in this process may read what the process may, and others only what is under
  /// `read_dir`.
  enum class asker : std::uint8_t { in_process, remote };

  file_agent(net::actor_ref<file_agent> self, std::filesystem::path read_dir, std::string address)
      : self_(std::move(self)), read_dir_(std::move(read_dir)), address_(std::move(address)) {}

  /// Comes first.
  void serve_as(cluster client) { client_.emplace(std::move(client)); }

  void describe(const messages::describe_file& wanted, asker who, const responder& respond) const;

  // For `actor_ref::submit`.
  void admit(job_id id, const messages::load_rows& wanted, asker who, responder respond);
  void cancel(job_id id) { finish(id, fail(errc::cancelled, "the load was cancelled")); }

private:
  struct job {
    npy_file file;
    any_buffer to;
    queue commands;
    std::uint64_t first_element = 0;
    responder respond;
    std::uint64_t read_bytes = 0;
    unsigned blocks_under_way = 0;
    std::uint64_t checksum = 0;
  };

  result<npy_file> open(const std::string& path, asker who) const;
  void advance(job_id id);
  void on_written(job_id id, const result<void>& outcome);
  void finish(job_id id, const result<void>& outcome);
  error from_here(error cause) const;

  net::actor_ref<file_agent> self_;
  const std::filesystem::path read_dir_;
  const std::string address_;
  std::optional<cluster> client_;
  std::map<job_id, job> jobs_;
};

} // namespace gpubridge::actors
