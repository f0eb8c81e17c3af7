#pragma once

// How a call reaches a grain.
//
// The caller asks any node to locate the grain, and follows the answers until the grain's own node
// gives it a ticket. It keeps the ticket, so a later call is one message each way.
//
// A node bounces a call that it will not run, and from then on every call with the same ticket.
// The caller waits for its other calls' answers, gets a new ticket, and sends the bounced ones
// again in order. It never sends a call again whose connection was lost. As such a call may still
// be under way, the caller then asks for a fence, which ends the older tickets.
//
// A node also bounces a call of a method that it lacks, unless it has just found that all others
// lack it too. The caller names the method when it asks for its next ticket.
//
// Each answer says how far the grain's changes had come. The caller shows that mark when it next
// asks for a ticket, and is told if the grain has gone back to before it. A grain that goes back
// ends all its tickets.
//
// Tickets and answers also say how far the cluster store had come. The caller shows the latest of
// these stamps too, and gets no ticket from another store or from an older copy.

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/error.hpp>

namespace gpubridge::messages {

/// A grain's name is "TYPE/KEY", and a type has no slash.
inline std::string_view type_in(std::string_view name) {
  return name.substr(0, name.find('/'));
}

inline std::string_view key_in(std::string_view name) {
  return name.substr(name.find('/') + 1);
}

/// Whether the type is one of gpubridge's own.
inline bool is_library_type(std::string_view type) {
  return type.starts_with("gpubridge.");
}

result<void> check_grain_name(std::string_view type, std::string_view key);

struct grain_ticket {
  /// 0 for no ticket.
  std::uint64_t entry = 0;
  std::uint64_t round = 0;
};

/// A point in a grain's changes. Later ones are greater, and the default is before all.
struct change_mark {
  /// That of the activation.
  std::int64_t epoch = 0;
  std::uint64_t count = 0;

  friend auto operator<=>(const change_mark&, const change_mark&) = default;
};

/// A point in the history of one cluster store.
struct store_stamp {
  /// 0 for no stamp.
  std::uint64_t store = 0;
  std::int64_t revision = 0;
  /// It ends with its node, so any store may follow it.
  bool is_in_memory = false;
};

struct device_place {
  std::uint64_t incarnation = 0;
  std::uint32_t index = 0;
};

/// Answered with `grain_location`. After `errc::unavailable` it is worth asking again.
struct locate_grain {
  std::string name;
  /// The incarnation of the node that the caller runs on or connected to.
  std::uint64_t caller = 0;
  std::optional<device_place> near{};
  bool fence = false;
  /// Placement has chosen this device of the receiver.
  std::optional<std::uint32_t> device{};
  /// From the last answer that the caller had.
  change_mark seen{};
  /// The latest that the caller has had, from any grain.
  store_stamp stamp{};
  /// As in `call_grain`.
  bool is_finishing = false;
  /// Of the caller's next call. The grain goes to a node that has it, if there is one.
  std::string method{};
  /// The incarnation of the node that it is to move to; 0 for none.
  std::uint64_t destination = 0;
  /// From the node that it has left for that one: the epoch of the entry to replace.
  std::int64_t handover = 0;
};

/// Without a ticket, the node to ask next.
struct grain_location {
  std::string address;
  std::uint64_t incarnation = 0;
  std::optional<std::uint32_t> device{};
  grain_ticket ticket{};
  std::uint64_t message_limit_bytes = 0;
  /// With a ticket: the change that the caller has seen is undone.
  std::optional<error> rollback{};
  /// With a ticket, unless the type saves nothing.
  store_stamp stamp{};
};

/// Answered with `grain_answer`. One with no method and no arguments only asks whether its ticket
/// holds, and unless it is one-way has the grain look at its reminders.
struct call_grain {
  grain_ticket ticket;
  std::string method;
  shared_bytes arguments;
  bool is_one_way = false;
  /// For `probe_grain` to name it by.
  std::uint64_t number = 0;
  /// The caller is a grain whose node is finishing its work for a stop. Such calls are served when
  /// those of clients no longer are.
  bool is_finishing = false;
  /// The same for all calls that must start in the order made.
  std::uint64_t caller = 0;
  /// For traces.
  std::string caller_name{};
};

struct grain_answer {
  bytes value{};
  std::optional<error> failure{};
  /// The call has not run and will not; `failure` says why.
  bool is_bounced = false;
  /// Where the call has run.
  std::optional<change_mark> mark{};
  /// The store's revision at the grain's last save; 0 for none.
  std::int64_t saved_at = 0;
};

/// When a grain began to wait. Clocks need not agree: any order will do.
struct wait_stamp {
  std::int64_t since_ns = 0;
  /// The activation's, which no other in the cluster has.
  std::uint64_t identity = 0;

  friend auto operator<=>(const wait_stamp&, const wait_stamp&) = default;
};

/// Asks whether a grain waits, through any others, for the first of `path`. Answered with
/// `found_cycle`.
struct probe_grain {
  /// As in the grain's ticket.
  std::uint64_t entry = 0;
  /// Picks the one among stateless workers that runs this call.
  std::uint64_t call = 0;
  std::vector<std::string> path{};
  wait_stamp first{};
  /// The identities of those on `path`, and of the sets of workers that need not be asked again.
  std::vector<std::uint64_t> visited{};
};

struct found_cycle {
  /// Empty for none.
  std::vector<std::string> path{};
  /// The grain waits for one of the probe's `visited`, if not for the first.
  bool is_stuck = false;
  /// The identities of the sets of workers that were found to be stuck on the way.
  std::vector<std::uint64_t> stuck_workers{};
};

/// The node is about to close, and has answered each call that it has run or will run.
struct grains_closed {};

} // namespace gpubridge::messages
