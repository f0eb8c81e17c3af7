#pragma once

#include "actors/transfer/file_agent.hpp"
#include "actors/transfer/lasting_step.hpp"

namespace gpubridge::actors {

/// Fills a buffer from a file. The agent reads one block while another goes to the device.
class file_load final : public lasting_step {
public:
  file_load(const messages::load_step& wanted, file_agent::asker who,
            std::shared_ptr<gpu::memory> to, net::actor_ref<file_agent> files, step_queue& queue);

  eventually<void> advance() override;
  std::optional<messages::trace_span> describe() const override;

private:
  void ask();

  const std::shared_ptr<file_agent::cursor> cursor_;
  const std::shared_ptr<gpu::memory> to_;
  const net::actor_ref<file_agent> files_;
  step_queue& queue_;
  const std::shared_ptr<eventually<file_agent::block>> next_ =
      std::make_shared<eventually<file_agent::block>>();
  std::uint64_t written_bytes_ = 0;
  /// The batch that the next block waits for.
  step_queue::batch_number last_write_ = 0;
};

} // namespace gpubridge::actors
