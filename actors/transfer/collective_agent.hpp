#pragma once

#include <map>
#include <optional>
#include <tuple>

#include <gpubridge/cluster.hpp>

#include "actors/compile/code_source.hpp"
#include "cluster/runtime/actor.hpp"
#include "cluster/transport/channel.hpp"
#include "messages/collective_plan.hpp"

namespace gpubridge::actors {

/// Plays the parts of this node's members in collectives, as a client of their devices. A piece
/// that comes early waits here unanswered, so each sender's window bounds them. A failure goes to
/// the member's client, which calls the other members off.
class collective_agent {
public:
  using responder = net::channel::reply_handler;

  explicit collective_agent(net::actor_ref<collective_agent> self) : self_(std::move(self)) {}

  /// Comes first.
  void serve_as(cluster client) { client_.emplace(std::move(client)); }

  // From any thread.
  static canceller submit(const net::actor_ref<collective_agent>& agent,
                          messages::join_collective wanted, responder respond);
  static canceller submit(const net::actor_ref<collective_agent>& agent,
                          messages::collective_piece arrived, responder respond);

private:
  /// The collective and the rank.
  using member_id = std::pair<std::uint64_t, std::uint32_t>;
  /// The receiver, the piece, the sender, and whether it is final.
  using parcel_id = std::tuple<member_id, std::uint64_t, std::uint32_t, bool>;

  struct parcel {
    shared_bytes data;
    responder respond;
  };

  struct running_piece {
    messages::piece_plan plan;
    std::size_t next_action = 0;
    /// What the device has in that range, where that is at hand.
    shared_bytes content{};
    bool is_reading = false;
    /// Its sends and writes that have not ended.
    unsigned outstanding = 0;
  };

  struct job {
    messages::join_collective wanted;
    messages::collective_plan plan;
    any_buffer data;
    queue commands;
    responder respond;
    std::optional<any_buffer> incoming{};
    std::optional<any_kernel> combine{};
    std::map<std::uint64_t, running_piece> pieces{};
    std::uint64_t started = 0;
    /// The sends that wait for an answer, by piece and receiver.
    std::map<std::tuple<std::uint64_t, std::uint32_t, bool>, future<messages::reply_body>> sends{};
  };

  void admit(messages::join_collective wanted, responder respond);
  void deliver(const parcel_id& id, parcel arrived);
  void withdraw(const parcel_id& id) { parcels_.erase(id); }

  void advance(member_id id, std::uint64_t index);
  /// False while it must wait.
  bool take_step(member_id id, job& work, std::uint64_t index, running_piece& piece);
  bool receive(member_id id, job& work, std::uint64_t index, running_piece& piece);
  void send(member_id id, job& work, std::uint64_t index, running_piece& piece);
  void on_read(member_id id, std::uint64_t index, shared_bytes content,
               const result<void>& outcome);
  void on_sent(member_id id, std::uint64_t index, std::uint32_t peer, bool is_final,
               const result<messages::reply_body>& outcome);
  void on_step_ended(member_id id, std::uint64_t index, const result<void>& outcome);
  void finish(member_id id, const result<void>& outcome);

  net::actor_ref<collective_agent> self_;
  std::optional<cluster> client_;
  std::map<member_id, job> jobs_;
  std::map<parcel_id, parcel> parcels_;
};

} // namespace gpubridge::actors
