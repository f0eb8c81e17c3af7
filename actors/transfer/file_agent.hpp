#pragma once

#include <filesystem>
#include <optional>

#include "actors/transfer/npy_file.hpp"
#include "cluster/runtime/actor.hpp"
#include "cluster/transport/channel.hpp"
#include "gpu/device.hpp"

namespace gpubridge::actors {

/// Reads array files for this node's devices. It waits for the disk.
class file_agent {
public:
  /// A client in this process may read what the process may, and others only what is under
  /// `read_dir`.
  enum class asker : std::uint8_t { in_process, remote };

  /// How far a load has come. Only the agent uses it.
  struct cursor {
    messages::load_step wanted;
    asker who = asker::remote;
    std::optional<npy_file> file{};
    std::uint64_t read_bytes = 0;
    std::uint64_t checksum = 0;
  };

  struct block {
    shared_bytes data;
    /// With the last, that of all.
    std::optional<std::uint64_t> checksum{};
  };

  file_agent(const net::actor_ref<file_agent>& /*self*/, std::filesystem::path read_dir,
             std::string address)
      : read_dir_(std::move(read_dir)), address_(std::move(address)) {}

  void describe(const messages::describe_file& wanted, asker who,
                const net::channel::reply_handler& respond) const;
  void read_next(const std::shared_ptr<cursor>& load, const gpu::callback<block>& done) const;

private:
  result<npy_file> open(const std::string& path, asker who) const;
  result<block> next_block(cursor& load) const;
  error from_here(error cause) const;

  const std::filesystem::path read_dir_;
  const std::string address_;
};

} // namespace gpubridge::actors
