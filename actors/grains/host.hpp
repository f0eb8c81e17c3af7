#pragma once

// Answers `locate_grain`, and keeps this node's entries in the directory.
//
// A name that this node is busy with has one record, and further requests for it wait there:
//
//   looking    reads the directory, and then points elsewhere or places the grain
//   acquiring   the grain is placed here: books its device and creates the entry
//   open       it takes calls
//   held       an operator is changing its saved state, under an entry of this node's
//   releasing  it has ended: removes the entry, or has another node take it over
//
// An entry that names this node but has no record is left from an acquisition or a release that got
// no answer, and is given up when it is found.

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "actors/grains/departure.hpp"
#include "actors/grains/moving/rebalancer.hpp"
#include "actors/grains/residents.hpp"
#include "actors/grains/store_check.hpp"
#include "cluster/peers.hpp"

namespace gpubridge::actors {

class grain_host {
public:
  using responder = net::channel::reply_handler;

  grain_host(net::actor_ref<grain_host> self, net::peers& view,
             const std::vector<grain_type>& types, grain_services& node, call_router& tickets,
             bool is_store_in_memory);

  /// `grain_devices` are in the order of the node's devices. `own` is the grains' client.
  void start(const cluster* own, const std::vector<grain_device*>& grain_devices);
  void use_term(std::shared_ptr<const net::lease_term> term);
  /// Goes on for good.
  void watch_store(messages::revision after);
  void wake_all();
  void count(const std::shared_ptr<messages::node_statistics>& sheet);

  void locate(messages::locate_grain wanted, call_source from, responder respond);
  /// As `call_router::on_unknown_method`.
  void judge_unknown_method(const grain_type* type, const std::string& method, error refusal,
                            responder respond);
  void make_room(std::uint32_t device, shortage need, std::function<void(bool)> done);
  void on_ended(const std::string& name, const result<void>& outcome, entry_fate entry);

  /// Acquires a grain of any type, and keeps it from running anywhere until `let_go`. An activation
  /// on this node is ended unsaved if `may_end`. If the grain is not held, `done` hears of its
  /// owner, which may be this node.
  void hold(const std::string& name, bool may_end, net::directory::handler done);
  void let_go(const std::string& name, messages::revision epoch, entry_fate entry);

  /// Has the grains leave, as departure.hpp says. `done` runs when they and
  /// all their work have ended, or else at `give_up`.
  void leave(bool saves, std::function<void(result<void>)> done);
  /// Nothing has ended for a moment.
  void on_stall();
  void hurry();
  void give_up();
  /// So that other nodes may give it grains.
  void publish_changed_load();

private:
  struct request {
    messages::locate_grain wanted;
    call_source from;
    responder respond;
    /// This node lacks it, so any destination is one that has it.
    bool has_looked_for_method = false;
  };

  struct move_order {
    messages::grain_location to;
    /// An operator has asked for it.
    bool pins = false;
  };

  struct hold_request {
    bool may_end = false;
    net::directory::handler done;
  };

  struct record {
    /// While it is open.
    std::shared_ptr<const residence> grain{};
    messages::revision epoch = 0;
    std::size_t members_left = 0;
    std::vector<request> waiting{};
    /// Until the grain has gone, or stays.
    std::unique_ptr<move_order> move{};
    std::chrono::steady_clock::time_point settled_at = std::chrono::steady_clock::time_point::min();
    /// Somebody has chosen its place, so the rebalancer leaves it there.
    bool is_pinned = false;
    /// While it is held, or is to be as soon as it can.
    std::unique_ptr<hold_request> holder{};

    bool is_wanted(call_source from) const;
    /// The one that says most about where the grain is to go.
    const request& leading_request() const;
  };

  void serve(request asked);
  const grain_type* type_of(std::string_view name) const;
  void on_store_watched(const result<messages::store_view>& view);
  bool has_store() const { return term_ && term_->holds() && node_.store != store_phase::closing; }
  void enter_phase();
  void tell_own_client() const;
  messages::grain_work work_under_way() const;
  void check_stamps();
  void on_history_read(std::vector<request> waiting, const result<messages::store_view>& view);
  /// The store cannot be read. Only workers go on without it.
  void answer_unchecked(request asked, const error& obstacle);
  void refuse_stamp(const request& asked) const;
  bool try_admit(const record& known, const request& asked) const;
  void locate_worker(const grain_type& type, request asked);
  void on_looked_up(const std::string& name, result<net::grain_listing> found);
  void follow_owner(const std::string& name, const net::grain_listing& found);
  result<messages::grain_location> place(const grain_type& type, bool is_for_own_grain,
                                         const messages::locate_grain& wanted);
  void acquire(const std::string& name, std::uint32_t device, unsigned attempt);
  void on_room_made(const std::string& name, std::uint32_t device, unsigned attempt,
                    bool is_worth_trying);
  void on_acquired(const std::string& name, std::uint32_t device,
                   const std::shared_ptr<const net::lease_term>& term,
                   result<net::grain_listing> acquired);
  void release(const std::string& name, messages::revision epoch, entry_fate entry);
  void on_released(const std::string& name, const result<net::grain_listing>& released);
  /// Drops the record, and gives `answer` to all that wait there.
  void conclude(const std::string& name, result<messages::grain_location> answer);
  void make_room_after_checkpoints(std::uint32_t device, shortage need, unsigned waits,
                                   std::function<void(bool)> done);
  /// For a record that is open.
  void end_for_holder(record& known) const;
  void take_back(const std::string& name, messages::revision epoch);
  void on_acquired_to_hold(const std::string& name, result<net::grain_listing> acquired);
  /// For the holder of a record that has just been dropped, if it had one.
  void hold_again(const std::string& name, std::unique_ptr<hold_request> holder);
  void ask_again(std::vector<request> waiting);

  bool must_move(const record& known, const request& asked) const;
  void move_on_request(const std::string& name, request asked);
  void begin_move(const std::string& name, move_order order, bool is_forced);
  void on_stayed(const std::string& name, messages::revision epoch, const error& cause);
  void hand_over(const std::string& name);
  void on_handed_over(const std::string& name, const result<messages::grain_location>& answer);
  static bool lacks_method(const grain_type& type, const request& asked);
  using method_handler = std::function<void(result<messages::grain_location>)>;
  /// `done` hears of a place that has the method, or `errc::unknown_method`, or why it cannot tell.
  void find_method(const grain_type& type, const messages::locate_grain& wanted,
                   method_handler done);
  void on_methods_read(const grain_type* type, const messages::locate_grain& wanted,
                       const method_handler& done, const result<net::grain_listing>& found);
  void follow_method(request asked, result<messages::grain_location> elsewhere);
  /// The grains that may move, each with its part of the device's `load`.
  std::vector<std::pair<const residence*, burden>> movable_on(std::uint32_t device,
                                                              double load) const;

  void start_publishing();
  /// Goes on while the node has grains.
  void publish_load();
  void begin_round();
  void read_loads();
  void on_loads_read(const result<net::grain_listing>& found);
  void rebalance(std::uint32_t device, const device_burden& own,
                 const std::vector<net::node_load>& loads);

  /// Whether another node has the type, and if `must_serve`, is not draining.
  bool is_hosted_elsewhere(const grain_type& type, bool must_serve) const;
  /// Begins the next wave when that is due. Goes on until the node has left.
  void watch_departure();
  void check_departure();
  tl::unexpected<error> without_store() const;
  tl::unexpected<error> unavailable(const std::string& reason) const;

  net::actor_ref<grain_host> self_;
  net::peers& view_;
  const std::vector<grain_type>& types_;
  grain_services& node_;
  call_router& tickets_;
  residents residents_;
  net::placer placer_;
  store_check store_;
  /// These wait for the next read of the store's history.
  std::vector<request> unchecked_;
  bool is_checking_ = false;
  std::shared_ptr<const net::lease_term> term_;
  std::unordered_map<std::string, record> records_;
  std::size_t releasing_ = 0;
  net::node_load published_;
  bool is_publishing_ = false;
  /// As in `node_load`.
  std::vector<std::uint64_t> own_methods_;
  /// One for each device.
  std::vector<rebalancer> rebalancers_;
  std::int64_t balanced_window_ = 0;
  std::optional<departure> departure_;
  const cluster* own_client_ = nullptr;
  std::function<void(result<void>)> on_left_;
};

} // namespace gpubridge::actors
