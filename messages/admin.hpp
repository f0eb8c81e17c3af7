#pragma once

// What an operator's client asks of a node about grains. A `request` is the arguments of a call in
// admin_methods.hpp, and an `answer` its value, both in the encoding of codec.hpp. The client names
// grains, and never the store's keys or the state folder's files.
//
// Any node can list. What concerns an active grain is done by the node that runs it, to which the
// others redirect. Work that takes several messages has a token, and ends if the client falls
// silent. After `errc::unavailable` or `errc::overloaded` the client begins it again.
//
// A change destroys nothing unless it names the `sighting` that an earlier answer gave. So one that
// arrives late, as at a node that was paused, cannot touch a later life of the grain.

#include <optional>
#include <variant>

#include <gpubridge/grain_admin.hpp>

#include "messages/admin_methods.hpp"
#include "messages/store.hpp"

namespace gpubridge::messages::admin {

inline constexpr std::uint32_t max_listed = 10'000;

/// Answered with `page`.
struct list {
  grain_query query{};
  bool with_records = false;
  /// Only the topics to which this grain subscribes.
  std::string subscriber{};
};

struct listed {
  grain_summary summary{};
  std::string record{};
  bool has_files = false;
  bool has_reminders = false;
};

struct page {
  std::vector<listed> grains{};
  std::string next{};
};

/// Answered with `ranking`, of the node's own grains.
struct rank {
  top_options options{};
};

struct ranking {
  std::vector<grain_activity> grains{};
};

inline bool ranks_before(grain_order order, const grain_activity& left,
                         const grain_activity& right) {
  const auto weights = [order](const grain_activity& each) {
    const auto size = static_cast<double>(each.buffer_bytes);
    return order == grain_order::busiest ? std::pair(each.load, size) : std::pair(size, each.load);
  };
  return weights(left) != weights(right)
             ? weights(left) > weights(right)
             : std::tie(left.type, left.key) < std::tie(right.type, right.key);
}

/// Answered with `unsaved`, once the node's grains have saved their changes so far or have taken
/// too long. It leaves out the types that have no checkpoints.
struct save_all {};

struct unsaved {
  std::uint64_t count = 0;
  std::string first{};
};

/// Answered with `opened` or `redirect`.
struct open {
  std::string name{};
  /// Waits a moment for a checkpoint, and fills in `has_unsaved_changes`.
  bool saves_first = false;
};

struct opened {
  /// Without the fields that are in files.
  grain_details details{};
  std::string record{};
  revision version = 0;
  /// The first `field_parts` of its files are the fields.
  std::uint32_t parts = 0;
  std::uint32_t field_parts = 0;
  /// The node keeps those files until `close`. 0 if there are none, or it has no state folder.
  std::uint64_t token = 0;
};

/// Answered with `part`.
struct read_part {
  std::uint64_t token = 0;
  std::uint32_t index = 0;
  bool only_checks = false;
};

struct part {
  shared_bytes content{};
  /// Why it cannot be read; empty if it can.
  std::string damage{};
};

/// Answered with an empty `part`.
struct close {
  std::uint64_t token = 0;
};

struct sighting {
  /// That of the activation, or 0.
  revision epoch = 0;
  /// That of the record, or 0.
  revision version = 0;
};

/// Answered with `verdict`, `wants_parts` or `redirect`.
struct change {
  std::string name{};
  /// From a backup. Nothing deletes the grain.
  std::optional<std::string> record{};
  sighting replaces{};
};

struct verdict {
  enum class kind : std::uint8_t {
    made,
    /// It was as the change would have left it.
    needless,
    /// Nothing is changed, as the grain is `found` and not what the change replaces.
    exists,
  };

  kind what = kind::made;
  sighting found{};
  /// With `exists`: it is active, and its last save is the same as the record.
  bool is_same = false;
};

/// The client goes on with the record's files in their order, each cut into pieces of this size.
struct wants_parts {
  std::uint64_t token = 0;
  std::uint64_t piece_bytes = 0;
};

/// Answered with `wants_parts`, and the last with `verdict`.
struct write_piece {
  std::uint64_t token = 0;
  shared_bytes content{};
};

struct redirect {
  std::string address{};
  std::uint64_t incarnation = 0;
};

using request = std::variant<list, rank, save_all, open, read_part, close, change, write_piece>;
using answer = std::variant<page, ranking, unsaved, opened, part, verdict, wants_parts, redirect>;

/// The method that `wanted` must come by.
inline std::string_view method_for(const request& wanted) {
  const auto* const listing = std::get_if<list>(&wanted);
  const bool shows_no_state = listing != nullptr
                                  ? !listing->with_records && listing->subscriber.empty()
                                  : std::holds_alternative<rank>(wanted);
  return shows_no_state ? inspect : administer;
}

} // namespace gpubridge::messages::admin
