#pragma once

#include <chrono>

#include <gpubridge/grain_type.hpp>

#include "actors/grains/saving/saved_state.hpp"

namespace gpubridge::actors {

/// Reads and writes the fields of one grain's object, and tells whether they have changed since
/// they were last taken.
class saved_fields {
public:
  explicit saved_fields(const detail::grain_behaviour& type) : type_(type) {}

  /// Throws `bad_result` if they do not fit.
  void restore(void* object, const bytes& saved);

  /// Whether a look at them costs little enough just now: under a tenth of the grain's time, and
  /// about a millisecond at most.
  bool is_cheap_to_compare() const { return is_cheap(compares_from_); }
  /// The last look at them has failed.
  bool are_unreadable() const { return is_unreadable_; }
  result<bool> have_changed(const void* object);

  struct taken {
    /// Empty for a type without fields.
    bytes content;
    bool has_changed = false;
  };
  result<taken> take(const void* object);

  /// Keeps a copy for `go_back`, if it is `needed` or as cheap as a comparison.
  void remember(const void* object, bool is_needed);
  /// Keeps what `take` gave.
  void remember(const bytes& content) { remembered_ = content; }
  /// False where there are fields and no copy. It throws as `restore` does.
  bool go_back(void* object);
  void forget() { remembered_ = bytes(); }

  const digest& last_digest() const { return digest_; }
  std::uint64_t size_bytes() const { return size_bytes_; }

private:
  using time_point = std::chrono::steady_clock::time_point;

  bool is_cheap(time_point from) const;
  /// Sets `cheap_from` by the time that it takes.
  result<bytes> read(const void* object, time_point& cheap_from);

  const detail::grain_behaviour& type_;
  /// What another release of the application has saved beside them.
  bytes unknown_;
  digest digest_{};
  std::uint64_t size_bytes_ = 0;
  bytes remembered_;
  time_point compares_from_;
  time_point remembers_from_;
  bool is_unreadable_ = false;
};

} // namespace gpubridge::actors
