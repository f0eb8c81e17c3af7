#pragma once

// A sharded array, and how it outlasts a device.
//
// Each shard has a queue, which orders all work on it. That work itself runs on a queue beside it,
// so that a bad map or a cancel does not fail the shard for good. When work fails for the loss of a
// device, the partition moves that shard's slot to another, and the work is tried there. Each array
// finds that its piece is from before the move, and makes it again by its recipe.

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "client/arrays/partition.hpp"

namespace gpubridge::client {

struct array_shape {
  detail::element element;
  std::uint64_t row_length = 1;
};

/// What some work has of one shard.
struct shard_view {
  const queue& commands;
  std::size_t index = 0;
  const partition::slot& place;
  /// In the order of its arrays.
  std::span<const any_buffer> buffers;
};

/// Enqueues the commands that fill `into` from the buffers of the inputs.
using shard_maker = std::function<void(const shard_view& inputs, const any_buffer& into)>;

/// Whether a maker's first kernel writes every element, so that nothing need be cleared for it.
enum class coverage : std::uint8_t { unknown, whole };

/// Safe to use from any thread. It holds no anchor.
class array_state : public std::enable_shared_from_this<array_state> {
public:
  /// `inputs` have the same partition. Unless it `is_repeatable`, `make` runs once for each shard.
  static std::shared_ptr<array_state>
  create(const cluster& owner, std::shared_ptr<partition> layout, array_shape shape,
         const std::vector<std::shared_ptr<array_state>>& inputs, shard_maker make,
         bool is_repeatable, coverage writes = coverage::unknown);
  static std::shared_ptr<array_state> failed(const cluster& owner, array_shape shape,
                                             std::uint64_t rows, const error& cause);

  array_state(const cluster& client, std::shared_ptr<partition> slots, array_shape form);

  /// One that is lost has a queue that has failed.
  shard piece_at(std::size_t index, const partition::slot& place);

  /// Changes with each write.
  std::uint64_t version() const;
  void mark_written();

  const cluster owner;
  const std::shared_ptr<partition> layout;
  const array_shape shape;

private:
  struct recipe;

  struct piece {
    shard part;
    unsigned moves = 0;
  };

  static shard build(const recipe& steps, const queue& commands, std::size_t index,
                     const partition::slot& place);
  shard failed_piece(const partition::slot& place, const error& cause) const;
  void give_up(const error& cause);

  mutable std::mutex mutex_;
  std::vector<piece> pieces_;
  std::shared_ptr<const recipe> origin_;
  std::uint64_t version_ = 0;
};

struct array_use {
  std::shared_ptr<array_state> array;
  bool is_written = false;
};

/// Enqueues commands, and gives what it downloads.
using shard_work = std::function<std::vector<future<bytes>>(const shard_view&)>;
/// By shard, and then as the work gave them.
using shard_results = std::vector<std::vector<bytes>>;

/// Runs `work` for each shard of the arrays, which have one partition, and again where a device is
/// lost.
future<shard_results> on_shards(std::vector<array_use> uses, shard_work work);

} // namespace gpubridge::client
