#pragma once

#include <filesystem>
#include <optional>

#include "actors/transfer/file_draft.hpp"
#include "cluster/runtime/actor.hpp"
#include "cluster/transport/channel.hpp"
#include "gpu/device.hpp"
#include "messages/array_file.hpp"

namespace gpubridge::actors {

/// Reads and writes array files for this node's devices. It waits for the disk.
class file_agent {
public:
  /// A client in this process may do what the process may. Others write only under `write_dir`,
  /// and read there and under `read_dir`.
  enum class asker : std::uint8_t { in_process, remote };

  /// The unit of transfers, and so of checksums.
  static constexpr std::uint64_t block_bytes = std::uint64_t{4} << 20U;

  /// How far a load has come. Only the agent uses it.
  struct cursor {
    messages::load_step wanted;
    asker who = asker::remote;
    std::optional<array_file> file{};
    std::uint64_t read_bytes = 0;
    std::uint64_t checksum = 0;
  };

  struct block {
    shared_bytes data;
    /// With the last, that of all.
    std::optional<std::uint64_t> checksum{};
  };

  /// The same for a save.
  struct save_cursor {
    messages::save_step wanted;
    asker who = asker::remote;
    std::optional<file_draft> draft{};
    std::uint64_t written_bytes = 0;
    std::uint64_t checksum = 0;
  };

  file_agent(const net::actor_ref<file_agent>& /*self*/, std::filesystem::path read_dir,
             std::filesystem::path write_dir, std::string address)
      : read_dir_(std::move(read_dir)), write_dir_(std::move(write_dir)),
        address_(std::move(address)) {}

  void describe(const messages::describe_file& wanted, asker who,
                const net::channel::reply_handler& respond) const;
  void read_next(const std::shared_ptr<cursor>& load, const gpu::callback<block>& done) const;

  /// Does a step's work, or for one that writes, the next block of it. Gives the checksum so far.
  void save_next(const std::shared_ptr<save_cursor>& save, const shared_bytes& data,
                 const gpu::callback<std::uint64_t>& done) const;
  void discard(const std::shared_ptr<save_cursor>& save) const;

private:
  result<array_file> open(const std::string& path, const messages::file_format& format,
                          asker who) const;
  result<void> save_block(save_cursor& save, std::span<const std::byte> data) const;
  result<block> next_block(cursor& load) const;
  error from_here(error cause) const;

  const std::filesystem::path read_dir_;
  const std::filesystem::path write_dir_;
  const std::string address_;
};

} // namespace gpubridge::actors
