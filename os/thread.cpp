#include "os/thread.hpp"

#include <utility>

#include "os/waiting.hpp"

namespace gpubridge::os {

thread::thread(std::function<void()> body) {
  if (simulated != nullptr) {
    has_ended_ = std::make_shared<bool>();
    body = simulated->as_thread([has_ended = has_ended_, work = std::move(body)]() mutable {
      std::exchange(work, nullptr)();
      *has_ended = true;
    });
  }
  native_ = std::thread(std::move(body));
}

void thread::join() {
  while (has_ended_ && simulated != nullptr && !*has_ended_) {
    simulated->block([this] { return *has_ended_; }, no_deadline);
  }
  native_.join();
}

void sleep_for(std::chrono::nanoseconds span) {
  if (simulated == nullptr) {
    std::this_thread::sleep_for(span);
    return;
  }
  for (const auto end = now() + span; simulated != nullptr && now() < end;) {
    simulated->block({}, end);
  }
}

} // namespace gpubridge::os
