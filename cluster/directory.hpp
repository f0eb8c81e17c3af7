#pragma once

// Which node runs each grain, and what each grain has saved.
//
// A node acquires a grain by writing its entry. The revision of that entry is the activation's
// epoch. A save is one transaction on two conditions: the entry is still that one, and the saved
// state is still the one that the activation knows.
//
// Each acquisition also puts the node's `running` key, under its lease. Another node may replace an
// entry only while its owner has no such key. The entries themselves outlast the lease, which tells
// two things: a node that returns finds the grains that nobody took over, and one that replaces an
// entry knows that the grain ended without its last save.
//
// A grain whose record has reminders also has one key that sorts by the time of the first of them.
// The save's own transaction moves that key, so the two always agree.

#include <chrono>
#include <optional>
#include <string>

#include "cluster/placement.hpp"
#include "cluster/store/transaction_batcher.hpp"

namespace gpubridge::net {

struct grain_owner {
  std::string address;
  /// 0 in an entry that its owner has given up.
  std::uint64_t incarnation = 0;
};

struct saved_record {
  std::string content{};
  /// 0 where nothing is saved.
  messages::revision version = 0;
};

/// By the wall clock.
using reminder_time = std::chrono::sys_time<std::chrono::milliseconds>;
inline constexpr reminder_time no_reminder = reminder_time::max();

/// The first reminder in the record that a save replaces, and in the new one.
struct reminder_move {
  reminder_time from = no_reminder;
  reminder_time to = no_reminder;
};

/// A grain's first reminder. They sort as their keys do.
struct due_grain {
  reminder_time due{};
  std::string name{};

  friend auto operator<=>(const due_grain&, const due_grain&) = default;
};

/// What one transaction found of a grain.
struct grain_listing {
  /// The acquisition or the save was made.
  bool applied = false;
  /// From `look_up` and a refused `acquire`, only one that may be running the grain.
  std::optional<grain_owner> owner{};
  messages::revision epoch = 0;
  /// From `acquire`, `read_state`, and without its content from `write_state`.
  saved_record state{};
  /// From `acquire`: the activation before has ended without its last save.
  bool was_interrupted = false;
  /// From `look_up`.
  bool type_is_known = false;
  std::vector<node_load> loads{};
};

struct known_grain {
  std::string name{};
  /// Only one that may be running the grain.
  std::optional<grain_owner> owner{};
  saved_record state{};
};

struct grain_range {
  std::vector<known_grain> grains{};
  /// The name up to which the range was read; empty if that is its end.
  std::string read_to{};
};

/// As safe to use as its store. Requests for different grains share transactions.
class directory {
public:
  using handler = store::handler<grain_listing>;

  directory(store& shared, grain_owner self);

  void look_up(const std::string& name, bool with_loads, handler done) const;
  void acquire(const std::string& name, messages::lease_id lease, handler done) const;
  /// Replaces the entry with that epoch, whose activation has saved all and ended.
  void take_over(const std::string& name, messages::revision epoch, messages::lease_id lease,
                 handler done) const;
  /// Under a new lease: it is applied if nobody has taken the grain over.
  void reacquire(const std::string& name, messages::revision epoch, messages::lease_id lease,
                 handler done) const;
  /// For an entry of this node's that no activation uses any more. It is an acquisition with a new
  /// epoch, so nothing that the activation has left under way can take effect.
  void take_back(const std::string& name, messages::revision epoch, messages::lease_id lease,
                 handler done) const;
  /// Harmless if the entry is another by now. Unless `is_saved`, the next acquisition hears that
  /// the grain was interrupted.
  void release(const std::string& name, messages::revision epoch, bool is_saved,
               handler done) const;

  void read_state(const std::string& name, handler done) const;
  /// The same, with the owner as from `look_up`.
  void examine(const std::string& name, handler done) const;
  /// The active and the saved grains whose names start with `prefix` and come after `after`, in
  /// order. It reads at most `limit` records.
  void list(const std::string& prefix, const std::string& after, std::uint32_t limit,
            store::handler<grain_range> done) const;
  /// No `content` erases the state. If it `releases` the grain, the same transaction removes its
  /// entry.
  void write_state(const std::string& name, messages::revision epoch, messages::revision version,
                   std::optional<std::string> content, reminder_move reminder, bool releases,
                   handler done) const;

  /// The first `limit` grains that come after `after`, and are due before `before`.
  void list_due(const due_grain& after, reminder_time before, std::uint32_t limit,
                store::handler<std::vector<due_grain>> done) const;

  /// The view has an entry while the node that holds the store is about to stop.
  void watch_closing(messages::revision after, store::handler<messages::store_view> done) const;

  /// The view has the entry of `keys::history`.
  void read_history(store::handler<messages::store_view> done) const;

  void read_loads(handler done) const;
  void publish_load(const node_load& load, messages::lease_id lease) const;

private:
  /// Replaces the entry of `gone`, if that is given.
  void acquire_from(const grain_listing* gone, const std::string& name, messages::lease_id lease,
                    handler done) const;
  /// Passes `found` on, without its owner if that is not running.
  void check_owner(const std::string& name, grain_listing found, handler done) const;
  void run(const std::string& name, messages::transaction wanted, handler done) const;

  store& store_;
  const grain_owner self_;
  const std::string running_key_;
  transaction_batcher batches_;
};

} // namespace gpubridge::net
