#include "node/simulation/device.hpp"

#include <algorithm>
#include <deque>
#include <future>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include "gpu/host_bytes.hpp"

namespace gpubridge::testing {

namespace {

using namespace std::chrono_literals;

/// A callback for the real device's thread, and where its outcome arrives.
template <class T>
std::pair<gpu::callback<T>, std::future<result<T>>> real_answer() {
  const auto answer = std::make_shared<std::promise<result<T>>>();
  return {[answer](result<T> outcome) { answer->set_value(std::move(outcome)); },
          answer->get_future()};
}

/// It lives until its work is done.
class stream_state : public std::enable_shared_from_this<stream_state> {
public:
  stream_state(const device::setting& chosen, std::shared_ptr<device::status> shared)
      : real(chosen.real.open_stream()), kernel_time_(chosen.kernel_time),
        status_(std::move(shared)) {
    real->on_output([printed = printed_](std::string_view text) {
      const std::scoped_lock lock(printed->mutex);
      printed->pieces.emplace_back(text);
    });
  }

  void submit(std::vector<gpu::operation> operations, gpu::callback<void> done) {
    // Other queues get their turns between the steps of a list too.
    std::vector<gpu::operation> steps;
    for (const gpu::operation& each : std::exchange(operations, {})) {
      gpu::for_each_step(each, [&](const gpu::operation& step) { steps.push_back(step); });
    }
    batches_.push_back({std::move(steps), std::move(done)});
    if (!std::exchange(is_scheduled_, true)) {
      // Long enough, now and then, for another queue's work to come from a client and end first.
      auto& chance = status_->owner->chance();
      schedule(chance.spread(1us, chance.one_in(2) ? 14 : 6));
    }
  }

  void cancel(error cause) { failure_ = failure_.value_or(std::move(cause)); }

  const std::unique_ptr<gpu::stream> real;
  gpu::text_handler printer;

private:
  struct batch {
    std::vector<gpu::operation> operations;
    gpu::callback<void> done;
    std::size_t next = 0;
  };

  struct printed_text {
    std::mutex mutex;
    std::vector<std::string> pieces;
  };

  void schedule(std::chrono::nanoseconds delay) {
    status_->owner->after(delay, [self = shared_from_this()] { self->take_turn(); });
  }

  static bool must_wait(const gpu::operation& next) {
    const auto* const wait = std::get_if<gpu::wait_operation>(&next);
    return wait != nullptr && !wait->point->is_reached();
  }

  void take_turn() {
    if (status_->loss) {
      cancel(*status_->loss);
    }
    auto& first = batches_.front();
    const bool has_next = !failure_ && first.next < first.operations.size();
    if (has_next && must_wait(first.operations[first.next])) {
      schedule(status_->owner->chance().spread(1us, 10));
      return;
    }
    if (has_next) {
      run(first.operations[first.next++]);
    }
    if (failure_ || first.next == first.operations.size()) {
      const auto done = std::move(first.done);
      batches_.pop_front();
      done(failure_ ? fail(*failure_) : result<void>());
    }
    is_scheduled_ = !batches_.empty();
    if (is_scheduled_) {
      schedule(status_->owner->chance().wake_up());
    }
  }

  /// The real device gets a copy, so that the last use of a buffer ends within the simulation.
  void run(const gpu::operation& next) {
    if (const auto* const clock = std::get_if<gpu::clock_operation>(&next)) {
      std::ranges::copy(gpu::clock_bytes(status_->owner->now().time_since_epoch() / 1ns),
                        clock->destination.begin());
      return;
    }
    auto [done, answer] = real_answer<void>();
    real->submit({next}, std::move(done));
    if (answer.wait_for(kernel_time_) == std::future_status::timeout) {
      real->cancel({errc::timed_out,
                    fmt::format("a kernel has run for longer than the kernel_time of {} ms. Only "
                                "one runs at a time in a simulated cluster, so it cannot wait for "
                                "another",
                                kernel_time_.count()),
                    {},
                    outcome::unknown});
    }
    if (auto outcome = answer.get(); !outcome) {
      cancel(std::move(outcome.error()));
    }
    for (const auto& piece : std::exchange(printed_->pieces, {})) {
      if (printer) {
        printer(piece);
      }
    }
  }

  const std::chrono::milliseconds kernel_time_;
  const std::shared_ptr<device::status> status_;
  const std::shared_ptr<printed_text> printed_ = std::make_shared<printed_text>();
  std::deque<batch> batches_;
  bool is_scheduled_ = false;
  std::optional<error> failure_;
};

class stream final : public gpu::stream {
public:
  explicit stream(std::shared_ptr<stream_state> state) : state_(std::move(state)) {}

  void submit(std::vector<gpu::operation> batch, gpu::callback<void> done) override {
    state_->submit(std::move(batch), std::move(done));
  }
  void cancel(error cause) override { state_->cancel(std::move(cause)); }
  void on_output(const gpu::text_handler& handler) override { state_->printer = handler; }
  void set_client(std::uint64_t client) override { state_->real->set_client(client); }

private:
  const std::shared_ptr<stream_state> state_;
};

} // namespace

void device::status::lose(const std::string& reason) {
  if (!loss) {
    loss = error{errc::device_lost, reason, {}, outcome::unknown};
    if (on_loss) {
      std::exchange(on_loss, nullptr)(*loss);
    }
  }
}

device::device(const setting& chosen, std::shared_ptr<status> shared)
    : setting_(chosen), status_(std::move(shared)), info_(chosen.real.info()) {
  info_.memory_bytes = chosen.memory_bytes;
}

device::~device() {
  status_->on_loss = nullptr;
  status_->lose("the device was closed");
}

gpu::memory_usage device::usage() const {
  return {.free_bytes = info_.memory_bytes - status_->used_bytes};
}

template <class T, class Ask>
void device::answer_later(gpu::callback<T> done, Ask ask) {
  auto [from_real, answer] = real_answer<T>();
  ask(std::move(from_real));
  status_->owner->soon(
      [shared = status_, done = std::move(done), outcome = answer.get()]() mutable {
        done(shared->loss ? fail(*shared->loss) : std::move(outcome));
      });
}

void device::allocate_for(gpu::memory_owner owner, std::uint64_t size_bytes,
                          gpu::callback<std::shared_ptr<gpu::memory>> done) {
  const auto free_bytes = usage().free_bytes;
  const auto cost = size_bytes > free_bytes ? size_bytes : footprint_bytes(owner, size_bytes);
  if (cost > free_bytes) {
    done(fail(errc::out_of_memory,
              fmt::format("cannot allocate {} bytes: {} are free", size_bytes, free_bytes)));
    return;
  }
  status_->used_bytes += cost;
  std::shared_ptr<void> charge(nullptr,
                               [shared = status_, cost](void*) { shared->used_bytes -= cost; });
  answer_later<std::shared_ptr<gpu::memory>>(
      [charge = std::move(charge),
       done = std::move(done)](result<std::shared_ptr<gpu::memory>> made) mutable {
        auto counted = std::move(made).map([&](std::shared_ptr<gpu::memory> memory) {
          auto* const range = memory.get();
          return std::shared_ptr<gpu::memory>(
              std::make_shared<std::pair<std::shared_ptr<void>, std::shared_ptr<void>>>(
                  std::move(memory), std::move(charge)),
              range);
        });
        done(std::move(counted));
      },
      [&](auto answer) { setting_.real.allocate_for(owner, size_bytes, std::move(answer)); });
}

std::uint64_t device::footprint_bytes(gpu::memory_owner owner, std::uint64_t size_bytes) const {
  return setting_.real.footprint_bytes(owner, size_bytes);
}

void device::load(std::shared_ptr<const compiled_code> code,
                  gpu::callback<std::shared_ptr<gpu::loaded_code>> done) {
  answer_later(std::move(done), [&](auto answer) { setting_.real.load(code, std::move(answer)); });
}

void device::load_deferred(const std::shared_ptr<gpu::loaded_code>& program,
                           const std::shared_ptr<const compiled_code>& kernel,
                           const gpu::callback<std::shared_ptr<gpu::loaded_code>>& done) {
  answer_later(done,
               [&](const auto& answer) { setting_.real.load_deferred(program, kernel, answer); });
}

std::unique_ptr<gpu::stream> device::open_stream() {
  return std::make_unique<stream>(std::make_shared<stream_state>(setting_, status_));
}

} // namespace gpubridge::testing
