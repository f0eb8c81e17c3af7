#pragma once

// A swarm is grains of two built-in types: a coordinator, whose key is the swarm's name, and its
// partitions. Their arguments and answers are the structs below, in the encoding of codec.hpp.
//
// Messages never pass the coordinator. A client sends each partition one numbered `batch` at a
// time, and partitions send each other `parcel`s.
//
// A cut is a checkpoint with no message under way. The coordinator has the partitions begin no more
// batches, and asks them until all are idle and each parcel that was sent has arrived. Then each
// takes a piece, which is what has changed, and goes on while that is saved. The cut counts once
// the coordinator has saved the names of all the pieces.
//
// Nothing is ever repaired. All of this happens within a run, which ends when any of these grains
// leaves its node or any call between them fails. The next run starts from the last cut. A client
// keeps each batch until a cut covers it, and sends what it has kept to each new run. A piece has
// the number of each client's last batch, so no batch counts twice.
//
// What leaves the swarm waits for its cut: answers at the client, and publications at the
// partition.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/shared_buffer.hpp>
#include <gpubridge/source.hpp>
#include <gpubridge/swarm_info.hpp>

#include "messages/swarm_names.hpp"

namespace gpubridge::messages::swarm {

inline constexpr std::uint32_t max_partitions = 256;
/// Of a batch with its answers, and of a parcel between nodes.
inline constexpr std::size_t max_batch_bytes = 256 << 10;
inline constexpr std::uint32_t max_value_bytes = 1024;

struct run_id {
  /// Greater for each later run.
  std::uint64_t generation = 0;
  /// Random, as a restored swarm repeats its generations.
  std::uint64_t tag = 0;

  friend bool operator==(const run_id&, const run_id&) = default;
};

struct nothing {};

/// A grain puts its method's name before a failure, which here would mean nothing to the user.
inline error without_method(error cause) {
  const auto end = cause.message.find_first_not_of("abcdefghijklmnopqrstuvwxyz_");
  if (end != std::string::npos && cause.message.compare(end, 2, ": ") == 0) {
    cause.message.erase(0, end + 2);
  }
  return cause;
}

// What clients ask of the coordinator. Each request has its method's name and its answer's type.
// An `identity` tells a swarm from an earlier one of the same name.

struct progress {
  std::uint64_t identity = 0;
  std::uint32_t partitions = 0;
  run_id run{};
  /// The number of the last cut.
  std::uint64_t cut = 0;
  /// How many messages have ever been set aside, and why the latest was.
  std::uint64_t failures = 0;
  error last_failure{};
  /// Why the run of `setback_generation` ended, if it would end so again with the same messages.
  std::optional<error> setback{};
  std::uint64_t setback_generation = 0;
};

/// Makes the swarm or replaces its source, if there is `code`.
struct open {
  static constexpr const char* method = "open";
  using answer = progress;

  std::optional<source> code{};
  swarm_options options{};
};

/// Unless `run` is over, the answer has that cut or a later one.
struct advance {
  static constexpr const char* method = "advance";
  using answer = progress;

  std::uint64_t identity = 0;
  run_id run{};
  std::uint64_t cut = 0;
  /// A partition has refused that run.
  bool is_broken = false;
};

struct describe {
  static constexpr const char* method = "describe";
  using answer = swarm_info;

  std::uint64_t identity = 0;
};

/// Of one partition; or nothing, if it has no actors.
struct projection {
  std::optional<shared_buffer> values{};
  std::optional<shared_buffer> keys{};
};

struct projections {
  dtype type = dtype::opaque;
  std::vector<projection> partitions{};
};

struct query {
  static constexpr const char* method = "query";
  using answer = projections;

  std::uint64_t identity = 0;
  std::string expression{};
  /// Device code that defines `value`, to which the expression is converted. Empty for any number.
  std::string value_type{};
  bool with_keys = false;
};

enum class tending : std::uint8_t { list, retry, drop };

/// Does that with the messages that are set aside. Only `list` is answered with any.
struct tend {
  static constexpr const char* method = "tend";
  using answer = std::vector<set_aside_message>;

  std::uint64_t identity = 0;
  tending what = tending::list;
};

/// An identity of 0 stands for any.
struct remove {
  static constexpr const char* method = "remove";
  using answer = nothing;

  std::uint64_t identity = 0;
};

/// For a backup: has the partitions keep the last cut, and gives the coordinator's record as of
/// that cut. It is empty if there is no such swarm.
struct hold {
  static constexpr const char* method = "hold";
  using answer = std::string;

  std::uint64_t token = 0;
};

struct is_held {
  static constexpr const char* method = "is_held";
  using answer = bool;

  std::uint64_t token = 0;
};

struct release {
  static constexpr const char* method = "release";
  using answer = nothing;

  std::uint64_t token = 0;
};

// What clients ask of a partition.

/// A handler as a client takes it to be.
struct handler_use {
  std::string name{};
  dtype message = dtype::opaque;
  std::uint32_t message_bytes = 0;
  dtype answer = dtype::opaque;
  std::uint32_t answer_bytes = 0;

  friend bool operator==(const handler_use&, const handler_use&) = default;
};

enum class delivery : std::uint8_t { send, ask, broadcast };

/// In a batch, each message follows the index of its use, its `delivery` and its key.
inline constexpr std::size_t envelope_bytes = 10;

enum class verdict : std::uint8_t {
  done,
  /// It was done before the last cut, and the receipt of that time holds.
  known,
  /// The client waits for it by `await_batch`.
  pending,
  /// The partition does not have it.
  missing,
  /// The run is over.
  broken,
};

struct numbered_error {
  std::uint32_t number = 0;
  error cause{};
};

/// It is stored, so it grows only at its end.
struct receipt {
  verdict what = verdict::done;
  /// The cut that will cover the batch; 0 if that has only read what is saved.
  std::uint64_t cut = 0;
  /// Of the asks, one after the other.
  bytes answers{};
  /// By the ask's place among the batch's asks.
  std::vector<numbered_error> failed_asks{};
  /// By the index of the use. None of its messages has run.
  std::vector<numbered_error> refused_uses{};
};

struct batch {
  static constexpr const char* method = "deliver";
  using answer = receipt;

  run_id run{};
  std::uint64_t sender = 0;
  /// Greater for each later one of that sender.
  std::uint64_t number = 0;
  /// If it has been sent before, the last cut that the sender knew of at the first time.
  std::optional<std::uint64_t> sent_after{};
  std::vector<handler_use> uses{};
  shared_bytes content{};
};

/// Answered once the batch is done, or after a short while.
struct await_batch {
  static constexpr const char* method = "await_batch";
  using answer = receipt;

  run_id run{};
  std::uint64_t sender = 0;
  std::uint64_t number = 0;
};

/// The sender has nothing more to send, and need not be remembered.
struct farewell {
  static constexpr const char* method = "farewell";
  using answer = nothing;

  std::uint64_t sender = 0;
};

} // namespace gpubridge::messages::swarm
