#pragma once

#include <list>
#include <memory>
#include <vector>

#include "actors/transfer/combination.hpp"
#include "actors/transfer/exchange_end.hpp"
#include "messages/exchange_plan.hpp"

namespace gpubridge::actors {

/// Plays one member's part in an exchange through the host, on its own queue's stream. Nothing
/// leaves before the queue's earlier work has succeeded, but its first reads go to the device with
/// that work.
class exchange final : public lasting_step {
public:
  explicit exchange(exchange_end end);

  eventually<void> advance() override;
  std::optional<messages::trace_span> describe() const override { return end_.describe(); }

  /// Of a vote that has ended.
  bool are_all_flags_set() const { return are_all_flags_set_; }

private:
  struct piece {
    messages::piece_plan plan;
    std::size_t next_action = 0;
    shared_bytes content{};
    /// The batch that loads its content, while it waits for that.
    std::optional<step_queue::batch_number> loading{};
    /// The action at hand has sent its offer or its demand.
    bool has_asked = false;
    /// A receiver has demanded it before it was loaded.
    bool is_demanded = false;
    std::shared_ptr<void> permit{};
    /// What has been offered and not yet demanded, by the peer.
    std::vector<std::pair<std::uint32_t, shared_bytes>> offers{};
  };

  /// True once it has ended.
  bool advance(piece& next);
  // These are false while they must wait.
  bool perform(piece& next, messages::piece_action action);
  bool load(piece& next);
  bool await_demand(piece& next, std::uint32_t peer);
  bool send(piece& next, std::uint32_t peer);
  bool receive(piece& next, messages::piece_action action);
  void store(piece& next);

  const exchange_end end_;
  const combination arithmetic_;
  messages::exchange_plan plan_;
  std::list<piece> pieces_;
  bool are_all_flags_set_ = false;
};

} // namespace gpubridge::actors
