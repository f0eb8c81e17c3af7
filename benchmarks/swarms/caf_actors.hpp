#pragma once

#include <cstdint>
#include <memory>

namespace gpubridge::bench {

/// As `counter_source`, with a plain CAF actor for each key, all in this process and on CAF's
/// work-sharing scheduler. Nothing is saved. Each function returns when its work is done and
/// counted.
class caf_actors {
public:
  explicit caf_actors(std::uint32_t count);
  ~caf_actors();

  /// `rounds` messages to each.
  void add_to_all(std::uint32_t rounds) const;
  /// A message to each, which is passed on `hops` times.
  void pass_from_all(std::uint32_t hops) const;

private:
  struct parts;

  std::unique_ptr<parts> parts_;
};

} // namespace gpubridge::bench
