#include <gpubridge/grain_set.hpp>

#include <algorithm>
#include <atomic>
#include <deque>

#include <fmt/core.h>

#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::detail {

namespace {

using client::handle_access;

constexpr std::size_t max_calls = 1024;
/// Each call has its own copy of the arguments.
constexpr std::size_t max_argument_bytes = std::size_t{16} << 20U;

/// Keeps a window of calls under way, and takes their answers in order. One thread at a time does
/// that, and the others only tell it to look again.
class fan final : public std::enable_shared_from_this<fan> {
public:
  fan(cluster client, fan_out_plan plan)
      : client_(std::move(client)), plan_(std::move(plan)),
        window_(std::clamp<std::size_t>(max_argument_bytes / (plan_.arguments->size() + 1), 1,
                                        max_calls)) {}

  future<void> start() {
    // A future that is made from others leaves its deadline and its cancel to them, and the calls
    // come and go. So one source stands for them all.
    whole_->forward_to({guard_});
    guard_->when_settled([weak = weak_from_this()] {
      if (const auto self = weak.lock()) {
        self->advance();
      }
    });
    guard_->expire_after(handle_access::state(client_)->timeout());
    advance();
    return future<void>(whole_, handle_access::anchor(client_));
  }

private:
  void advance() {
    if (looks_++ != 0) {
      return;
    }
    do {
      looks_ = 1;
      if (!has_ended_) {
        step();
      }
    } while (--looks_ != 0);
  }

  void step() {
    const auto& keys = *plan_.keys;
    while (!guard_->is_settled()) {
      if (!calls_.empty() && calls_.front().is_ready()) {
        if (auto taken = take_first(); !taken) {
          end(std::move(taken));
          return;
        }
      } else if (calls_.size() < window_ && taken_ + calls_.size() < keys.size()) {
        calls_.push_back(client_.grain(plan_.type, keys[taken_ + calls_.size()])
                             .call_by_name(plan_.method, *plan_.arguments));
      } else if (calls_.empty()) {
        end({});
        return;
      } else {
        await_first();
        return;
      }
    }
    end(guard_->take());
  }

  void await_first() {
    if (std::exchange(awaited_, taken_) != taken_) {
      const auto first = handle_access::core(calls_.front());
      whole_->forward_to({guard_, first}); // For the search for call cycles.
      first.lock()->when_settled([self = shared_from_this()] { self->advance(); });
    }
  }

  result<void> take_first() {
    auto answer = calls_.front().get();
    calls_.pop_front();
    const auto& key = (*plan_.keys)[taken_++];
    result<void> taken;
    try {
      taken = plan_.take(std::move(answer));
    } catch (...) {
      taken = fail(thrown_error());
    }
    return std::move(taken).map_error([&](error cause) {
      cause.message = fmt::format("{}/{}: {}", plan_.type, key, cause.message);
      cause.work = plan_.keys->size() > 1 ? outcome::unknown : cause.work;
      return cause;
    });
  }

  void end(result<void> outcome) {
    has_ended_ = true;
    for (auto& call : std::exchange(calls_, {})) {
      handle_access::ignore(call);
      call.cancel();
    }
    guard_->settle({});
    whole_->settle(std::move(outcome));
  }

  const cluster client_;
  const fan_out_plan plan_;
  const std::size_t window_;
  const std::shared_ptr<future_state<void>> whole_ = std::make_shared<future_state<void>>();
  const std::shared_ptr<future_state<void>> guard_ = std::make_shared<future_state<void>>();
  std::atomic<std::size_t> looks_ = 0;
  std::deque<future<bytes>> calls_;
  std::size_t taken_ = 0;
  std::size_t awaited_ = SIZE_MAX;
  bool has_ended_ = false;
};

} // namespace

future<void> fan_out(const cluster& client, fan_out_plan plan) {
  if (!plan.arguments) {
    return future<void>(fail(std::move(plan.arguments.error())));
  }
  return std::make_shared<fan>(client, std::move(plan))->start();
}

} // namespace gpubridge::detail
