#pragma once

#include <chrono>

#include <gpubridge/grain_type.hpp>

#include "actors/grains/saved_state.hpp"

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
  bool is_cheap_to_compare() const;
  /// The last look at them has failed.
  bool are_unreadable() const { return is_unreadable_; }
  result<bool> have_changed(const void* object);

  struct taken {
    /// Empty for a type without fields.
    bytes content;
    bool has_changed = false;
  };
  result<taken> take(const void* object);

  const digest& last_digest() const { return digest_; }
  std::uint64_t size_bytes() const { return size_bytes_; }

private:
  result<bytes> read(const void* object);

  const detail::grain_behaviour& type_;
  /// What another release of the application has saved beside them.
  bytes unknown_;
  digest digest_{};
  std::uint64_t size_bytes_ = 0;
  std::chrono::steady_clock::time_point cheap_from_;
  bool is_unreadable_ = false;
};

} // namespace gpubridge::actors
