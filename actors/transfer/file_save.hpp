#pragma once

#include "actors/transfer/file_agent.hpp"
#include "actors/transfer/lasting_step.hpp"

namespace gpubridge::actors {

/// A `save_step`. The agent writes one block while the next comes from the device.
class file_save final : public lasting_step {
public:
  /// The draft is removed when the last copy of `guard` goes.
  file_save(const messages::save_step& wanted, file_agent::asker who,
            std::vector<std::shared_ptr<gpu::memory>> memory, net::actor_ref<file_agent> files,
            step_queue& queue, std::shared_ptr<void>& guard);

  eventually<void> advance() override;
  std::optional<messages::trace_span> describe() const override;

private:
  bool writes() const { return !memory_.empty(); }
  void fetch_block();

  const std::shared_ptr<file_agent::save_cursor> cursor_;
  /// The data and the checksum of a step that writes.
  const std::vector<std::shared_ptr<gpu::memory>> memory_;
  const net::actor_ref<file_agent> files_;
  step_queue& queue_;
  /// Empty while the agent has a block.
  const std::shared_ptr<eventually<std::uint64_t>> checksum_ =
      std::make_shared<eventually<std::uint64_t>>(0);
  /// The block for the agent, once the batch `fetching_` has succeeded.
  std::optional<shared_bytes> next_ = shared_bytes();
  step_queue::batch_number fetching_;
  std::uint64_t fetched_bytes_ = 0;
};

} // namespace gpubridge::actors
