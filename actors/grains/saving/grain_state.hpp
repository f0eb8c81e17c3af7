#pragma once

#include <map>
#include <optional>
#include <string>

#include <gpubridge/device.hpp>
#include <gpubridge/task.hpp>

#include "actors/grains/saving/grain_snapshot.hpp"
#include "actors/grains/saving/state_files.hpp"
#include "cluster/directory.hpp"

namespace gpubridge::actors {

struct grain_contents {
  bytes fields{};
  std::map<std::string, any_buffer> buffers{};
  std::vector<saved_reminder> reminders{};
};

/// What one activation has saved. A save first writes the large buffers' files, then commits the
/// record that names them, and only then removes the files of the record before. One task at a
/// time, but for `reacquire`.
class grain_state {
public:
  /// `name` outlives this. `acquired` is what the acquisition of `epoch` read.
  grain_state(const net::directory& store, state_files& files, const std::string& name,
              messages::revision epoch, net::saved_record acquired, bool was_interrupted);

  messages::revision epoch() const { return epoch_; }
  /// That of the last commit that changed or erased what is saved; 0 where none is known.
  messages::revision changed_at() const { return changed_at_; }
  /// When the first of the saved reminders is due.
  net::reminder_time first_reminder() const { return first_reminder_; }
  /// Another node has taken the grain over, and the store refuses all saves.
  bool is_superseded() const { return is_superseded_; }
  /// Its last commit has removed its entry in the directory too.
  bool is_released() const { return is_released_; }
  /// Once the node has a new lease. It fails unless the grain is still this activation's.
  task<void> reacquire(messages::lease_id lease);

  change_history& history() { return history_; }
  /// Also before the first `load`.
  bool has_undone(messages::change_mark mark);

  /// Empty where nothing is saved. Once it has failed, nothing may be saved until it succeeds.
  task<grain_contents> load(device where);
  /// Whether the last save has that version of the buffer.
  bool has_in_files(const std::string& name, buffer_version version) const;
  /// Commits nothing if the store has the same already.
  task<void> write(grain_snapshot& snapshot);
  /// Whether a record has been committed since the last time.
  bool take_commit() { return std::exchange(has_committed_, false); }
  task<void> erase();

  // A built-in grain's shelf has data that is saved with it, but not kept in memory. To all else,
  // each item is a buffer in files. An item is not empty and never changes, and no name comes
  // twice.

  void shelve(const std::string& name, shared_bytes content);
  void unshelve(const std::string& name);
  task<shared_bytes> read_shelved(const std::string& name);
  /// The content is empty once it is in files.
  std::vector<std::pair<std::string, shared_bytes>> shelf() const;

private:
  struct stored_buffer {
    saved_buffer plan;
    buffer_version version{};
  };

  /// What the last commit has in files.
  struct stored_parts {
    std::string folder;
    saved_buffer large_fields;
    std::map<std::string, stored_buffer> buffers{};
    std::vector<std::string> names{};
  };

  static std::unique_ptr<stored_parts> parts_of(const saved_state& saved,
                                                std::span<const captured_buffer> captured);
  future<net::grain_listing> read_listing() const;
  /// Throws if the grain is no longer this activation's.
  void check_epoch(const net::grain_listing& found);
  task<bytes> load_bytes(const std::string& folder, const saved_buffer& plan);
  bool is_shelved(const saved_buffer& plan) const;
  task<void> restore_shelved(const saved_state& saved, const saved_buffer& plan);
  task<void> write_shelf(const grain_snapshot& snapshot, saved_state& saved);
  void release_shelved();
  task<any_buffer> load_buffer(const saved_state& saved, saved_buffer& plan, queue commands);
  task<shared_bytes> load_part(const std::string& folder, const saved_buffer& plan,
                               std::size_t index);
  task<void> try_write(grain_snapshot& snapshot);
  task<void> write_files(grain_snapshot& snapshot, saved_state& saved);
  std::optional<std::string> record_if_needed(const grain_snapshot& snapshot, saved_state& saved,
                                              const digest& content) const;
  std::vector<std::string> stored_names() const;
  /// Removes the files that the last commit does not name, of the epoch `first` and later.
  future<void> sweep(messages::revision first = 0);
  task<saved_buffer> save_bytes(std::string name, shared_bytes content,
                                const saved_buffer* earlier);
  task<saved_buffer> save_buffer(const captured_buffer& captured, bool is_requested);
  std::string earlier_part(const saved_buffer* earlier, std::size_t index) const;
  /// No record erases the state.
  task<void> commit(const std::optional<std::string>& record, bool releases, bool changes_files);
  /// False if it is worth trying again.
  task<bool> try_commit(const std::optional<std::string>& record, bool releases,
                        bool changes_files);
  /// Likewise. `last_record` is that of a commit that was to release the grain.
  task<bool> look_into_refusal(const std::optional<std::string>& last_record);
  task<void> replace_parts(std::unique_ptr<stored_parts> parts);

  const net::directory& store_;
  state_files& files_;
  const std::string& name_;
  const messages::revision epoch_;
  /// Until the first `load`.
  std::unique_ptr<std::string> acquired_;
  /// That of the record; 0 for none.
  messages::revision version_;
  messages::revision changed_at_;
  /// In the record of `version_`, and so in the directory's list.
  net::reminder_time first_reminder_;
  change_history history_;
  /// Null where it has no files.
  std::unique_ptr<stored_parts> stored_;
  /// Null where it is empty.
  std::unique_ptr<std::map<std::string, shared_bytes>> shelf_;
  /// Of the last commit; none where that is not known.
  digest digest_{};
  /// A commit got no answer, so the store's version may be a later one of this activation's.
  bool is_in_doubt_ = false;
  bool is_superseded_ = false;
  bool is_released_ = false;
  bool has_committed_ = false;
};

} // namespace gpubridge::actors
