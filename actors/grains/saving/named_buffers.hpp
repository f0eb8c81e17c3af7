#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "actors/grains/saving/grain_snapshot.hpp"

namespace gpubridge::actors {

/// The buffers that a grain saves, and whether they have changed. `launches` is always the number
/// of the grain's launches so far.
class named_buffers {
public:
  struct entry {
    any_buffer memory;
    std::uint64_t serial = 0;
    /// At the last `take_change`.
    std::uint64_t writes = 0;
    /// Zeros under a new name, which the grain would make again, and so are no change.
    bool is_blank = false;
    bool was_made_by_a_call = false;

    buffer_version version(std::uint64_t launches) const;
    bool is_exposed() const;
  };

  void restore(const std::map<std::string, any_buffer>& saved);
  const std::map<std::string, entry>& all() const { return entries_; }
  std::uint64_t size_bytes() const;

  /// These throw as `grain_context` says.
  std::optional<any_buffer> find(const std::string& name, dtype type, std::size_t element_bytes,
                                 std::size_t count) const;
  void keep(const std::string& name, const any_buffer& memory, bool is_in_a_call);
  void forget(const std::string& name);

  // What `keep` and `forget` have done is on trial until `accept_edits`.
  bool has_edits() const { return !replaced_.empty(); }
  std::vector<std::pair<std::string, any_buffer>> newly_kept() const;
  /// Whether one of those has taken the place of other memory that was not empty.
  bool replaces_data(const std::string& name) const;
  /// Two names for the same memory would be restored as two buffers.
  result<void> check_overlaps() const;
  void undo_edit(const std::string& name);
  void undo_edits();
  void accept_edits();

  /// Whether any may have changed since the last time.
  bool take_change(std::uint64_t launches);
  /// As `take_change` found: whether any may change at any time.
  bool is_exposed() const { return is_exposed_; }

private:
  void note_edit(const std::string& name);

  std::map<std::string, entry> entries_;
  /// What each edited name had before.
  std::map<std::string, std::optional<entry>> replaced_;
  std::uint64_t last_serial_ = 0;
  bool is_edited_ = false;
  bool is_exposed_ = false;
};

} // namespace gpubridge::actors
