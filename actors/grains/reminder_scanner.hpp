#pragma once

// Wakes the grains whose reminders are nearly due.
//
// An activation runs its own reminders, by its record and its clock. So all that is left is to see
// that a grain has one in time, and waking it twice does no harm. Each second, each node reads the
// start of the directory's list of reminders, and sends an empty call to those grains that it is
// the home of. A grain leaves that part of the list with the save that follows its reminder's run,
// and is woken again, less and less often, until it has.
//
// A round first wakes all that are still ahead, and then a limited number of those that are late,
// from where the round before left off. So a backlog neither floods the cluster nor delays the
// others.

#include <deque>
#include <map>
#include <optional>

#include "actors/grains/activation.hpp"
#include "cluster/peers.hpp"

namespace gpubridge::actors {

class reminder_scanner {
public:
  reminder_scanner(net::actor_ref<reminder_scanner> self, net::peers& view, grain_services& node)
      : self_(std::move(self)), view_(view), node_(node) {}
  reminder_scanner(const reminder_scanner&) = delete;
  reminder_scanner& operator=(const reminder_scanner&) = delete;
  ~reminder_scanner() { net::cancel_timer(timer_); }

  /// `own` is the grains' client.
  void start(const cluster& own);
  /// For good. It drops the calls that are under way.
  void stop();

private:
  using listing = result<std::vector<net::due_grain>>;

  struct retry {
    net::reminder_time not_before{};
    std::chrono::milliseconds pause{};
  };

  bool may_wake() const;
  void begin_round();
  void on_probed(const listing& found);
  void read_page();
  void on_page(listing found);
  void work_through_page();
  void end_round();
  bool is_own(const net::due_grain& grain);
  /// False if it has been woken too recently.
  bool note_attempt(const net::due_grain& grain);
  void wake(const std::string& name);
  void on_woken(std::uint64_t call, const result<bytes>& outcome);

  net::actor_ref<reminder_scanner> self_;
  net::peers& view_;
  grain_services& node_;
  std::optional<cluster> client_;
  net::timer_id timer_ = 0;
  std::map<net::due_grain, retry> woken_;
  std::map<std::uint64_t, future<bytes>> calls_;
  std::uint64_t last_call_ = 0;
  /// The last late one that was looked at.
  net::due_grain late_cursor_;

  // Of the present round.
  net::reminder_time began_at_;
  std::map<std::string, std::vector<node_info>, std::less<>> members_by_type_;
  net::due_grain early_cursor_;
  std::deque<net::due_grain> page_;
  bool is_last_page_ = false;
  bool is_at_late_ones_ = false;
  unsigned late_pages_ = 0;
  unsigned late_wakes_ = 0;
};

} // namespace gpubridge::actors
