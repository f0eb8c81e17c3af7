#pragma once

// Everything that passes between a client and a node; nodes are each other's clients too.
// Structs and variants only ever grow at their ends.

#include <gpubridge/device_info.hpp>

#include "messages/arrays.hpp"
#include "messages/commands.hpp"
#include "messages/exchange.hpp"
#include "messages/grains.hpp"
#include "messages/observation.hpp"
#include "messages/store.hpp"
#include "os/shared_file.hpp"

namespace gpubridge::messages {

/// Answered with `member_list`, which is then sent again whenever it changes.
struct list_members {};

/// Answered with `done` by the node that holds the cluster store, and by others with `redirect`.
struct find_store {};

/// Answered with `compilation` or `compile_failure`.
struct compile {
  std::shared_ptr<const compile_job> job;
};

/// Like `compile`, but straight to the node's compiler pool, past its caches.
struct run_job {
  std::shared_ptr<const compile_job> job;
  /// Refuse with `errc::overloaded` rather than queue.
  bool only_if_idle = false;
};

/// Answered with a `compilation` from the node's own caches, whose code is null on a miss.
struct find_code {
  std::string key;
};

/// Answered with `done` when it is the sender's turn to produce the code, or with the
/// `compile_failure` of the node that had its turn before.
struct lock_key {
  std::string key;
};

/// Ends a turn, or the wait for one.
struct release_key {
  std::string key;
  std::optional<compile_failure> failure{};
};

/// Answered with `cache_listing`.
struct list_cache {};

struct clear_cache {};

/// Answered with `done` if the node's state folder has this file, with `errc::io` if not, and with
/// `errc::unsupported` if it has no such folder.
struct find_state_file {
  std::string name;
};

using request_body =
    std::variant<list_members, find_store, compile, run_job, find_code, lock_key, release_key,
                 list_cache, clear_cache, transaction, lease_request, watch_request,
                 find_state_file, locate_grain, call_grain, probe_grain, describe_file,
                 open_peer_link, await_event, query_statistics, start_trace, finish_trace>;

struct request {
  request_id id = 0;
  request_body body;
};

/// A request that can be called back is then answered with `errc::cancelled`.
struct cancel_request {
  request_id id = 0;
};

struct done {};

struct member_list {
  std::vector<node_info> nodes;
  /// The incarnation of the node that sends this, and its `node_limits::source_bytes`.
  std::uint64_t sender = 0;
  std::uint64_t source_limit_bytes = 0;
};

/// The node that holds the cluster store.
struct redirect {
  std::string address;
};

struct listed_code {
  std::string id;
  std::string name;
  std::string architecture;
  std::uint64_t size_bytes = 0;
};

struct cache_listing {
  std::vector<listed_code> entries;
};

/// The answer to a pinning `await_resource`.
struct native_kernel {
  void* handle = nullptr;

  static constexpr std::size_t sent_members = 0;
};

/// Any request may be answered with an `error`.
using reply_body = std::variant<done, error, member_list, redirect, compilation, compile_failure,
                                cache_listing, native_kernel, memory_statistics, store_view,
                                lease_status, grain_location, grain_answer, found_cycle, file_facts,
                                node_statistics, trace_clock, trace_part, round_count>;

struct reply {
  request_id id = 0;
  reply_body body;
};

/// Opens a connection to a known member. Any other incarnation of that node refuses it.
struct hello {
  std::uint64_t incarnation = 0;
};

/// Why the sender is closing the connection.
struct goodbye {
  error cause;
};

/// Between the two ends of a link, and seen by nobody else: see cluster/transport/ucx/ucx_link.cpp.
struct ucx_signal {
  enum class word : std::uint8_t { offer, address, greeted, payload, decline };

  word what = word::offer;
  /// A UCX worker's address, or the reason to decline.
  std::string detail{};
};

using region_offer = os::shared_file_offer;

struct region_verdict {
  /// Empty if it is taken.
  std::string refusal{};
};

struct region_slot {
  std::uint32_t slot = 0;
  std::uint64_t size_bytes = 0;
};

/// Likewise: see cluster/transport/shared_memory/shared_memory_link.cpp.
struct region_signal {
  std::variant<region_offer, region_verdict, region_slot> word;
};

/// The first message of an application's link, which the node sends back. From then on the sender
/// may pause for as long as its host answers, and has only a client's rights.
struct client_greeting {};

using message = std::variant<hello, goodbye, request, cancel_request, reply, member_list,
                             device_command, read_data, queue_progress, ucx_signal, grains_closed,
                             client_greeting, exchange_note, region_signal>;

struct borrowed_blob;

/// Appends `value` after its 32-bit length, as `writer` does, and returns the size of both.
std::size_t append_frame(bytes& out, std::vector<borrowed_blob>& borrowed, const message& value);

result<message> decode_message(shared_bytes frame);

} // namespace gpubridge::messages
