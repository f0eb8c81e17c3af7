#pragma once

// An exchange between the GPUs of one machine, whose data stays on them.
//
// The members first show each other their blocks, get what else they need, and agree that all have
// it. They then follow the same plan as through the host, with larger pieces. A receiver demands a
// piece; the sender copies it to a slot of its own block, and names that; the receiver copies it
// from there, and releases the slot. All waiting is for notes and none on a stream, so a peer's
// death hangs nothing. Each exchange has one slot to itself, so none waits for another.

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "actors/transfer/agreement.hpp"
#include "actors/transfer/direct/direct_paths.hpp"
#include "messages/exchange_plan.hpp"

namespace gpubridge::actors {

/// It declines as routes.cpp says. A send has one leg.
class direct_exchange final : public lasting_step {
public:
  /// `end` outlives it.
  direct_exchange(const exchange_end& end, direct_paths& paths);

  eventually<void> advance() override;
  std::optional<messages::trace_span> describe() const override { return end_.describe(); }

private:
  struct offer {
    topic about;
    std::uint32_t peer = 0;
    location from;
    std::uint64_t size_bytes = 0;
    /// From its demand on, with the batch that fills it.
    std::shared_ptr<slot> in{};
    step_queue::batch_number filling = 0;
  };

  /// A peer's slot that is being read.
  struct loan {
    topic about;
    std::uint32_t peer = 0;
    step_queue::batch_number reading = 0;
  };

  struct piece {
    messages::piece_plan plan;
    /// Its number within the window, which gives it its part of the scratch memory.
    std::size_t seat = 0;
    std::size_t next_action = 0;
    location content{};
    bool is_partial = false;
    bool has_asked = false;
    std::vector<offer> offers{};
    std::vector<loan> loans{};
  };

  /// False while it must wait. What is missing afterwards is in `own_`.
  bool prepare();
  bool meet_peers();
  eventually<void> advance_pieces();
  /// Whether it has come. A failure becomes the objection.
  template <class T>
  bool settle(const eventually<T>& answer, T& kept);

  /// True once it has ended.
  bool advance(piece& next);
  bool perform(piece& next, messages::piece_action action);
  void load(piece& next);
  bool pull(piece& next, std::uint32_t peer, const location& to);
  void serve(offer& next);
  void take_releases(piece& next);

  location area(const piece& of, unsigned which) const;
  location place_of(messages::piece_place place) const;
  topic topic_of(const piece& next) const;
  std::uint64_t content_bytes(const piece& of) const;
  step_queue::batch_number copy(const location& from, const location& to, std::uint64_t size_bytes);

  const exchange_end& end_;
  direct_paths& paths_;
  const bool combines_;
  const bool is_mean_;
  /// Whether its source has to be copied before it is used.
  const bool copies_source_;
  const std::uint64_t widening_;
  const std::size_t window_;
  const std::uint64_t slot_bytes_;
  const std::uint64_t job_;
  messages::exchange_plan plan_;

  agreements agreements_;
  position own_;
  bool has_shown_block_ = false;
  bool is_prepared_ = false;
  std::shared_ptr<slot_pool> slots_;
  /// By rank.
  std::map<std::uint32_t, shared_bytes> handles_;
  std::map<std::uint32_t, std::shared_ptr<gpu::memory>> blocks_;
  std::shared_ptr<const device_combination> kernels_;
  std::shared_ptr<gpu::memory> scratch_;
  /// Set once all have agreed. It is dropped after the slots.
  std::shared_ptr<void> running_;
  std::shared_ptr<slot> own_slot_;
  bool is_own_slot_busy_ = false;

  std::list<piece> pieces_;
  std::vector<std::size_t> free_seats_;
};

} // namespace gpubridge::actors
