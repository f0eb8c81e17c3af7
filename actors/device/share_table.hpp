#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "cluster/runtime/timers.hpp"
#include "gpu/device.hpp"
#include "messages/commands.hpp"

namespace gpubridge::actors {

/// The buffers of one device that are on their way from one client to another.
///
/// The giver offers a buffer, and settles it when the work that fills it is done; the taker claims
/// it. They use different connections, so a claim may come before its offer.
class share_table {
public:
  using shared_memory = std::shared_ptr<gpu::memory>;
  /// Runs a task in the table's own actor after a delay.
  using scheduler = std::function<net::timer_id(std::chrono::milliseconds, std::function<void()>)>;

  explicit share_table(scheduler after) : after_(std::move(after)) {}
  share_table(const share_table&) = delete;
  share_table& operator=(const share_table&) = delete;
  ~share_table();

  void offer(messages::share_token token, std::chrono::milliseconds keep_for);
  void settle(messages::share_token token, result<shared_memory> memory);
  void claim(messages::share_token token, gpu::callback<shared_memory> taker);

private:
  struct entry {
    bool offered = false;
    std::optional<result<shared_memory>> memory;
    gpu::callback<shared_memory> taker;
    net::timer_id timer = 0;
  };

  /// Null where the table is full.
  entry* entry_for(messages::share_token token);
  void await_other_side(messages::share_token token, entry& share,
                        std::chrono::milliseconds patience);
  void hand_over_if_complete(messages::share_token token, entry& share);

  scheduler after_;
  std::map<messages::share_token, entry> entries_;
};

} // namespace gpubridge::actors
