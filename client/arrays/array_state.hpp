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
#include <optional>
#include <span>
#include <vector>

#include "client/arrays/partition.hpp"
#include "client/hosting/buffer_use.hpp"

namespace gpubridge::client {

/// "(3, 4)", as NumPy shows a shape.
std::string shape_text(std::span<const std::uint64_t> axes);

struct array_shape {
  /// The axes of an array of so many rows.
  std::vector<std::uint64_t> axes_for(std::uint64_t rows) const;
  static array_shape of(detail::element element, std::vector<std::uint64_t> axes);

  detail::element element;
  std::uint64_t row_length = 1;
  /// All of them. Without, there are one or two.
  std::optional<std::vector<std::uint64_t>> axes{};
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

using array_ptr = std::shared_ptr<array_state>;
using array_list = std::vector<array_ptr>;

struct array_recipe;

/// An array as it was at one moment. It keeps none of its memory.
struct array_snapshot {
  std::weak_ptr<array_state> resident;
  std::uint64_t version = 0;
  /// Null if it cannot be made again.
  std::shared_ptr<const array_recipe> origin;
  std::shared_ptr<partition> layout;
  array_shape shape;
};

struct array_recipe {
  /// The number of recipes behind one with these inputs.
  static unsigned depth_after(std::span<const array_snapshot> inputs);

  array_shape shape;
  /// They have the array's partition.
  std::vector<array_snapshot> inputs;
  shard_maker make;
  coverage writes = coverage::unknown;
  unsigned depth = 0;
};

/// The arrays whose memory is being read out of turn. Safe to use from any thread.
class borrowed_arrays {
public:
  void add(const array_ptr& array);
  /// If not, what was computed from them is void.
  bool are_unwritten() const;

private:
  mutable std::mutex mutex_;
  array_list arrays_;
};

/// Safe to use from any thread. It holds no anchor.
class array_state : public std::enable_shared_from_this<array_state> {
public:
  /// `inputs` have the same partition. Unless it `is_repeatable`, `make` runs once for each shard.
  static array_ptr create(const cluster& owner, std::shared_ptr<partition> layout,
                          const array_shape& shape, const array_list& inputs, shard_maker make,
                          bool is_repeatable, coverage writes = coverage::unknown);
  static array_ptr create(const cluster& owner, std::shared_ptr<partition> layout,
                          array_recipe steps, bool is_repeatable = true);
  /// Of shards that exist, each with the slot as it was when the shard was made. It has no recipe.
  static array_ptr adopt(const cluster& owner, std::shared_ptr<partition> layout,
                         const array_shape& shape,
                         const std::vector<std::pair<shard, partition::slot>>& parts);
  /// Has the elements of `earlier`, and waits for no work that was asked of any array after that
  /// was made, since such work may itself be waiting for a recovery.
  static array_ptr revive(const cluster& owner, const array_snapshot& earlier,
                          std::shared_ptr<borrowed_arrays> borrowed);
  static array_ptr failed(const cluster& owner, const array_shape& shape, std::uint64_t rows,
                          const error& cause);

  array_state(const cluster& client, std::shared_ptr<partition> slots, array_shape form);

  std::uint64_t size() const { return layout->rows() * shape.row_length; }
  std::vector<std::uint64_t> axes() const { return shape.axes_for(layout->rows()); }

  /// One that is lost has a queue that has failed.
  shard piece_at(std::size_t index, const partition::slot& place);

  /// Changes with each write.
  std::uint64_t version();
  void mark_written();
  /// Others have the buffers of its present pieces, so what is done to those counts from now on.
  void watch_buffers();
  array_snapshot snapshot();
  /// Does nothing if the array has been written since it had that version.
  void set_origin(array_recipe steps, std::uint64_t version = 0);

  const cluster owner;
  const std::shared_ptr<partition> layout;
  const array_shape shape;
  /// Why it could not be made at all. Set before it has a handle.
  std::optional<error> refusal;

private:
  struct piece {
    piece(shard made, unsigned slot_moves);

    shard part;
    unsigned moves = 0;
    event filled;
  };

  /// With `borrowed`, these two do as `revive` says.
  static shard build(const array_recipe& steps, std::size_t index, const partition::slot& place,
                     borrowed_arrays* borrowed);
  static std::optional<shard> find(const array_snapshot& earlier, std::size_t index,
                                   const partition::slot& place, borrowed_arrays* borrowed);
  std::optional<shard> lend_out_of_turn(std::size_t index, const partition::slot& place);
  shard failed_piece(const partition::slot& place, const error& cause) const;
  void give_up(const error& cause);
  /// Takes the lock, after any write to a watched buffer has been marked.
  std::unique_lock<std::mutex> lock_up_to_date();

  struct watched_buffer {
    std::weak_ptr<buffer_use> use;
    std::uint64_t writes = 0;
  };

  std::mutex mutex_;
  /// One for each piece, or none.
  std::vector<watched_buffer> watched_;
  std::vector<piece> pieces_;
  std::shared_ptr<const array_recipe> origin_;
  std::uint64_t version_ = 0;
  /// Set for one that was revived.
  std::shared_ptr<borrowed_arrays> borrowed_;
};

/// Null for null.
std::shared_ptr<partition> layout_of(const any_sharded* array);

/// The partition `like`, or without one a new one.
result<std::shared_ptr<partition>> lay_out(const cluster& owner, const sharding& how,
                                           std::shared_ptr<partition> like, std::uint64_t rows,
                                           std::size_t element_bytes, bool favours_spread);

std::vector<array_snapshot> snapshots_of(const array_list& arrays);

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
