// An activation's part in a move: it leaves between two calls, whether or not more are waiting.

#include <fmt/core.h>

#include "actors/grains/activation.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;

constexpr auto open_call_poll_interval = 2ms;
constexpr unsigned max_open_call_polls = 500;

} // namespace

void activation::move(bool is_forced, std::chrono::milliseconds patience,
                      std::function<void(error)> on_stay) {
  strand_->post([self = shared_from_this(), is_forced, patience, on_stay = std::move(on_stay)] {
    if (self->has_ended_) {
      return;
    }
    const auto order = std::make_shared<move_request>(move_request{is_forced, on_stay});
    self->move_ = order;
    net::start_timer(patience, [weak = std::weak_ptr(self), order = std::weak_ptr(order)] {
      if (const auto alive = weak.lock()) {
        alive->strand_->post([alive, order] {
          if (const auto pending = order.lock(); pending && !pending->has_begun) {
            alive->stay({errc::unavailable, "its present call has not ended"});
          }
        });
      }
    });
    self->wake();
  });
}

void activation::stay(error cause) {
  if (const auto order = std::exchange(move_, nullptr)) {
    cause.message = fmt::format("{} cannot move: {}", name(), cause.message);
    order->on_stay(from_here(std::move(cause)));
  }
}

bool activation::would_lose_work() const {
  return has_work_aside() || (grain_ && grain_->has_timers_of_calls());
}

task<void> activation::depart_to_move() {
  move_->has_begun = true;
  // Those of its next activation could pass them. Their callees may be waiting for this grain.
  for (unsigned polls = 0; grain_->has_open_calls(); ++polls) {
    if (polls == max_open_call_polls) {
      stay({errc::unavailable, "its calls to other grains have not ended"});
      co_return;
    }
    auto pause = sleep(open_call_poll_interval);
    std::ignore = co_await pause;
  }
  if (!move_->is_forced && would_lose_work()) {
    stay({errc::unavailable, "it has work in the background"});
    co_return;
  }
  auto leaving = depart();
  const auto outcome = co_await std::move(leaving);
  if (!has_ended_) {
    stay(outcome ? error{errc::unavailable, "its node or its device is in trouble"}
                 : outcome.error());
  }
  unwrap(outcome);
}

} // namespace gpubridge::actors
