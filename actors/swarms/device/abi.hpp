#pragma once

// What a partition and its kernels agree on. Both compile it, so it includes nothing.
//
// A partition's actors are entries, each a key and a state, in the order of their making. An erased
// one stays until the table is rebuilt. Beside each entry is its stamp, which tells in which
// checkpoint it last changed. A hash table of slots leads from a key to its entry.
//
// A round takes a range of records in three launches. `link` finds each one's slot, and chains the
// records of a key. `order` sorts each chain, and makes the entries that are new. `run` has one
// thread take each chain, whose handlers write to the outbox. That has a region for each partition,
// and then one for notes.
//
// A handler works on a copy of the state, and what it sends is void at first. Both count only once
// it has returned, so one that fails or finds the outbox full has had no effect.

namespace gpubridge::swarm_abi {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

constexpr u32 max_handlers = 64;
constexpr u32 max_state_bytes = 16 << 10;
constexpr u32 max_value_bytes = 1024;
constexpr u32 max_text_bytes = 1024;
/// The records that one handler may put in the outbox.
constexpr u32 max_sends = 1 << 16;
constexpr u32 max_member_runs = 128;

enum class record_status : u8 {
  /// Done, or never valid.
  none,
  waiting,
  /// After a round: its handler has failed.
  running,
  too_many_hops,
  // Of an answer.
  rests_on_saved,
  rests_on_unsaved,
};

enum class record_kind : u8 { send, ask, publication, failure };

/// Comes before a message, an answer or a note.
struct record_head {
  /// Of a failure, the thread.
  u64 key;
  /// Of a note, the records that it takes up.
  u16 handler;
  record_kind kind;
  record_status status;
  /// While its sender runs, 1 more than the place of the record that this sent before.
  u32 hops;
};

/// Follows the head of a note. Then come a topic's name or a failure's cause, and a message as
/// CBOR.
struct note_sizes {
  u16 text_bytes;
  u16 message_bytes;
};

/// Indices count from 1 here, and 0 is none.
struct slot {
  /// With `is_record`, a record of this round that has the key.
  u32 entry;
  /// The record that was chained last.
  u32 last;
};
constexpr u32 is_record = 1U << 31U;

/// For the thread that takes a chain. `link` leaves the slot in `entry`.
struct chain {
  u32 entry;
  u32 first;
};

/// In a stamp.
constexpr u32 is_erased = 1U << 31U;

/// The indices of the counters. The outbox's regions have those from `first_region` on, which go on
/// counting when a region is full.
enum counter : u32 {
  entries_made,
  actors_alive,
  has_changed,
  is_unfinished,
  states_collected,
  keys_collected,
  first_region,
};

/// The sizes of one launch. A word has 8 bytes.
struct plan {
  /// The range of records or of entries.
  u32 first;
  u32 count;
  u32 entry_words;
  u32 record_words;
  u32 slot_mask;
  u32 partitions;
  /// The records that a region holds.
  u32 region_records;
  /// For the entries that change.
  u32 stamp;
  /// The last one that is saved.
  u32 saved_stamp;
  u32 max_hops;
};

/// For a kernel that runs the source's code outside a handler. It keeps the first failure.
struct failure_report {
  u32 counters[first_region + 2];
  record_head head;
  note_sizes sizes;
  char cause[max_text_bytes + 12];
};

/// The entries that one thread of `collect` looks at.
constexpr u32 collect_span = 32;

/// As `gpubridge::dtype`.
enum number_type : u32 { opaque, boolean, i8, u8_type = 6, f32 = 11, f64 };

struct member_run {
  u32 type;
  u32 offset_bytes;
  u32 count;
};

struct type_description {
  u32 size_bytes;
  u32 runs;
  member_run members[max_member_runs];
};

constexpr u32 max_list_bytes = 8192;

/// What `gpubridge_describe` writes.
struct description {
  u32 entry_bytes;
  u32 record_bytes;
  u32 answer_bytes;
  u32 handlers;
  /// Of the state that a migration takes; 0 for none.
  u32 former_entry_bytes;
  /// The arguments of GPUBRIDGE_SWARM.
  char listed[max_list_bytes];
  char migration[max_text_bytes];
  type_description state;
  type_description former_state;
  type_description messages[max_handlers];
  type_description answers[max_handlers];
};

} // namespace gpubridge::swarm_abi
