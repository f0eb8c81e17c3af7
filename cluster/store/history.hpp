#pragma once

// Tells one cluster's store from another's, and from an older copy of itself.
//
// A store has a random id. The embedded store's revisions jump to the clock each time that it is
// opened, and it keeps a list of those jumps. A revision that was seen once, and now lies within a
// jump or in the future, shows that the store has been put back to an earlier state.

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include <gpubridge/error.hpp>

#include "messages/store.hpp"

namespace gpubridge::net {

/// The value of `keys::history`.
struct store_history {
  /// The store never had the revisions between these two.
  struct gap {
    messages::revision ended = 0;
    messages::revision resumed = 0;
  };

  static result<store_history> decode(std::string_view stored);
  std::string encode() const;

  /// Forgets the oldest, if there are many.
  void add(gap skipped);
  /// Whether a store that has come to `latest` went through `revision`.
  bool includes(messages::revision revision, messages::revision latest) const;

  std::string id{};
  std::vector<gap> gaps{};
};

/// What a node knows of the store that it joined. Safe to use from any thread.
class store_guard {
public:
  /// Given the entry of `keys::state_mark`, tells whether the store goes with the node's folder.
  using folder_test = std::function<bool(const messages::store_entry&)>;

  /// It lets all pass until `engage`.
  store_guard() = default;
  store_guard(store_history joined, messages::revision at) { engage(std::move(joined), at); }

  /// At most once.
  void engage(store_history joined, messages::revision at);
  bool is_engaged() const { return is_engaged_; }

  /// The history as it was then.
  const std::string& stored() const { return stored_; }

  messages::revision last_written() const { return last_written_; }
  void note_written(messages::revision at);
  void use_folder(folder_test fits);

  /// Fails with `errc::unavailable`, and logs that once, unless `history` is this store's and it
  /// still has `written`. `history` is null where the key is absent. A `mark` must fit too.
  result<void> check(const messages::store_entry* history, messages::revision latest,
                     messages::revision written, const messages::store_entry* mark = nullptr);

private:
  bool fits_folder(const messages::store_entry& mark);

  store_history joined_;
  std::string stored_;
  std::atomic<bool> is_engaged_ = false;
  std::atomic<messages::revision> last_written_ = 0;
  std::atomic<bool> has_refused_ = false;
  std::mutex mutex_;
  folder_test fits_;
};

} // namespace gpubridge::net
