#pragma once

// The grains' buffers on disk, in parts that never change:
//
//   STATE-DIR/CLUSTER/ab/abcdef.../EPOCH-CHECKSUM
//
// CLUSTER is a random name that the cluster store keeps, so that no cluster removes another's
// files. Under it each grain has a folder, by the SHA-256 of its name. A part is named after the
// activation that wrote it, so an earlier one that is still running cannot remove it.
//
// A part that a save has replaced while a backup reads it is renamed, with the epoch 0 before its
// name, and removed when the backup has it. After a crash, the grain's next sweep removes it.

#include <atomic>
#include <deque>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>

#include "client/async/promise.hpp"
#include "cluster/runtime/actor.hpp"
#include "messages/store.hpp"

namespace gpubridge::actors {

class pinned_parts;

struct state_folder {
  /// --state-dir; empty where the node has none.
  std::filesystem::path root{};
  std::string cluster{};
  /// As `state_files::renew_mark`; null where the store cannot outlast the folder.
  std::function<void(std::function<void(result<void>)>)> renew_mark{};
};

/// Bounds the memory of the parts that are on their way. Safe to use from any thread.
class part_allowance : public std::enable_shared_from_this<part_allowance> {
public:
  /// The memory counts until the last copy of this goes.
  using grant = std::shared_ptr<void>;

  future<grant> ask(std::uint64_t size_bytes);

private:
  void serve_waiting(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::uint64_t granted_bytes_ = 0;
  std::deque<std::pair<std::uint64_t, client::promise<grant>>> waiting_;
};

/// Safe to use from any thread.
class state_files {
public:
  /// The tasks of `disk` may block, and run side by side.
  state_files(state_folder folder, std::shared_ptr<net::mailbox> disk);

  /// Empty where the node has no state folder.
  const std::string& cluster() const { return folder().cluster; }
  /// At most once, on a node that was started without grains.
  void take_up(state_folder later);

  future<part_allowance::grant> make_room(std::uint64_t size_bytes) {
    return allowance_->ask(size_bytes);
  }

  /// The part's name, once it is on the disk. That is `earlier` if that part has the same content.
  future<std::string> write(const std::string& grain, messages::revision epoch,
                            shared_bytes content, std::string earlier);

  /// Fails with `errc::corrupt` for a part that is missing or damaged.
  future<shared_bytes> read(const std::string& cluster, const std::string& grain,
                            const std::string& part);

  /// Comes before a commit that adds or drops parts. No copy of the folder from before it will pass
  /// for the store's. It fails with `errc::superseded` if a copy of the store has taken the folder.
  future<void> renew_mark() const;

  /// Removes the parts of the epochs from `first` to `last`, but for `kept`. What cannot be removed
  /// stays.
  future<void> sweep(const std::string& grain, messages::revision first, messages::revision last,
                     std::vector<std::string> kept);

  /// Until `unpin`, `read` finds the grain's parts even if this node's sweeps have taken them.
  std::uint64_t pin(const std::string& grain);
  /// From now on, only these.
  void narrow_pin(std::uint64_t id, std::vector<std::string> parts);
  void unpin(std::uint64_t id, const std::string& grain);

  /// As `messages::find_state_file` asks.
  void find(const std::string& name, std::function<void(result<void>)> done);

  /// For a drain to see progress by.
  std::atomic<std::uint64_t> saved_parts = 0;

private:
  template <class T>
  future<T> on_disk(std::function<result<T>()> work);
  std::filesystem::path folder_of(const std::string& cluster, const std::string& grain) const;

  const state_folder& folder() const { return has_later_folder_ ? later_folder_ : first_folder_; }

  const state_folder first_folder_;
  state_folder later_folder_;
  std::atomic<bool> has_later_folder_ = false;
  const std::shared_ptr<net::mailbox> disk_;
  const std::shared_ptr<pinned_parts> pins_;
  const std::shared_ptr<part_allowance> allowance_ = std::make_shared<part_allowance>();
};

} // namespace gpubridge::actors
