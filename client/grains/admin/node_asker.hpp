#pragma once

#include <optional>

#include <gpubridge/task.hpp>

#include "messages/admin.hpp"

namespace gpubridge::client {

/// Whether it has grain types beyond the built-in one, and so the state folder.
bool has_own_types(const node_info& member);

/// Finds a node for one piece of an operator's work, and another when that fails. It is used by one
/// task at a time, which it outlives.
class node_asker {
public:
  enum class needs : std::uint8_t { store, state_folder };

  node_asker(cluster client, std::chrono::milliseconds patience, needs wanted)
      : client_(std::move(client)), patience_(patience), needs_(wanted) {}

  /// One request to one member.
  static future<messages::admin::answer> ask_member(const cluster& client, const node_info& member,
                                                    const messages::admin::request& wanted);

  /// One attempt. It follows redirects, and later requests go where this one has ended up.
  task<messages::admin::answer> ask(messages::admin::request wanted);
  /// Pauses before another attempt, at another node. It fails with `cause` if that will not pass,
  /// or the patience since the first such call has run out.
  task<void> prepare_to_retry(error cause);
  /// As many attempts as that allows.
  task<messages::admin::answer> insist(messages::admin::request wanted);

  /// After a change has met `found` in its way: makes it one that replaces that. It fails as
  /// `prepare_to_retry` does, if the grain keeps becoming another.
  task<void> aim_at(messages::admin::sighting found, messages::admin::change& wanted);

private:
  result<node_info> choose() const;

  cluster client_;
  std::chrono::milliseconds patience_;
  needs needs_;
  std::optional<node_info> node_;
  unsigned setbacks_ = 0;
  std::chrono::steady_clock::time_point first_setback_;
  bool is_in_doubt_ = false;
};

/// Throws for a failure, and for an answer of another kind.
template <class Expected>
Expected answer_as(result<messages::admin::answer> given) {
  auto whole = unwrap(std::move(given));
  if (auto* const expected = std::get_if<Expected>(&whole)) {
    return std::move(*expected);
  }
  throw bad_result({errc::protocol, "the node's answer is of the wrong kind"});
}

} // namespace gpubridge::client
