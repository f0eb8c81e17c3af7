#pragma once

// What a swarm's grains ask of its partitions. messages/swarms.hpp explains the protocol.

#include <gpubridge/any_grain.hpp>
#include <gpubridge/grain_context.hpp>
#include <gpubridge/grain_type.hpp>

#include "messages/codec.hpp"
#include "messages/swarms.hpp"

namespace gpubridge::actors::swarms {

namespace protocol = messages::swarm;
using protocol::nothing;
using protocol::run_id;

/// A state as it lies in a table and in pieces. It is stored, so it grows only at its end.
struct state_form {
  value_layout layout{};
  /// Of its members, at any depth, as the source spells them.
  std::string member_names{};
  /// With the key.
  std::uint32_t entry_bytes = 0;

  friend bool operator==(const state_form&, const state_form&) = default;
};

/// A source with what its kernels tell of it. It is stored, so it grows only at its end.
struct swarm_program {
  /// Random, and new for each source.
  std::uint64_t edition = 0;
  source code{};
  swarm_options options{};
  state_form state{};
  std::vector<handler_info> handlers{};
  std::uint32_t record_bytes = 0;
  std::uint32_t answer_bytes = 0;
};

struct started {
  /// If not 0, it has refused, as it has known this generation.
  std::uint64_t later_generation = 0;
  /// As in `protocol::progress`.
  std::optional<error> setback{};
  std::uint64_t setback_generation = 0;
  bool is_publishing = false;
};

struct start_run {
  static constexpr const char* method = "start";
  using answer = started;

  std::uint64_t identity = 0;
  run_id run{};
  std::uint32_t partitions = 0;
  std::uint64_t cut = 0;
  /// 0 for none.
  std::uint64_t piece = 0;
  swarm_program program{};
  /// That of the piece, if its states go through the program's migration; otherwise 0.
  std::uint32_t former_entry_bytes = 0;
};

// The next ones fail with `errc::superseded` if the run is over.

struct activity {
  bool is_idle = false;
  /// A random number for each parcel that it has sent, less those of the parcels that it has had.
  std::uint64_t balance = 0;
};

/// It begins no batch until its next piece is taken.
struct pause {
  static constexpr const char* method = "pause";
  using answer = activity;

  run_id run{};
};

struct piece_taken {
  std::uint64_t piece = 0;
  bool is_saving = false;
  std::uint64_t actors = 0;
  std::uint64_t set_aside = 0;
  /// Since the piece before.
  std::uint64_t failures = 0;
  error last_failure{};
};

struct take_piece {
  static constexpr const char* method = "take_piece";
  using answer = piece_taken;

  run_id run{};
  std::uint64_t cut = 0;
  /// Those that it must not drop.
  std::vector<std::uint64_t> kept{};
  bool stays_paused = false;
};

/// The cut counts. The answer tells whether the partition has begun to publish.
struct commit {
  static constexpr const char* method = "commit";
  using answer = bool;

  run_id run{};
};

/// Answered once the partition has saved or published.
struct await_background {
  static constexpr const char* method = "await_background";
  using answer = nothing;

  run_id run{};
};

struct project {
  static constexpr const char* method = "project";
  using answer = protocol::projection;

  run_id run{};
  protocol::query wanted{};
  dtype type = dtype::opaque;
  std::uint32_t value_bytes = 0;
};

struct tend_partition {
  static constexpr const char* method = "tend";
  using answer = std::vector<set_aside_message>;

  run_id run{};
  protocol::tending what = protocol::tending::list;
};

/// Erases the partition, unless it is another swarm's by now.
struct wipe {
  static constexpr const char* method = "wipe";
  using answer = nothing;

  std::uint64_t identity = 0;
};

/// From another partition, or from itself to have a turn.
struct parcel {
  static constexpr const char* method = "pass";
  using answer = nothing;

  run_id run{};
  /// The last one of which the sender has taken its piece.
  std::uint64_t cut = 0;
  std::uint64_t tag = 0;
  shared_bytes records{};
  std::uint32_t sender = 0;
  /// While any partition is, none runs its clients' messages.
  std::optional<bool> is_crowded{};
};

template <class Request>
future<typename Request::answer> call(const any_grain& callee, const Request& request) {
  return callee.call_by_name(Request::method, messages::encode(request)).transform([](bytes given) {
    return messages::decode<typename Request::answer>(shared_bytes(std::move(given)));
  });
}

/// Runs `Grain::serve(Request)`, which is a task. It counts as const, since these grains save when
/// they choose.
template <class Grain, class Request>
detail::grain_method method_for(bool is_interleaved = false) {
  const auto run = [](void* object, grain_context&,
                      std::span<detail::invocation> calls) -> task<void> {
    auto serving = static_cast<Grain*>(object)->serve(
        unwrap(messages::decode<Request>(calls.front().arguments)));
    calls.front().answer = messages::encode(unwrap(co_await std::move(serving)));
  };
  return {Request::method, false, run, true, is_interleaved};
}

} // namespace gpubridge::actors::swarms
