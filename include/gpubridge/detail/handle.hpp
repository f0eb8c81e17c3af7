#pragma once

#include <memory>
#include <utility>

#include <gpubridge/detail/future_state.hpp>

namespace gpubridge::client {

class array_state;
class cluster_state;
class device_state;
class event_state;
class grain_route;
class group;
class group_list_state;
class kernel_state;
class program_state;
class queue_state;
class recording;
class reducer_state;
class remote_resource;
class replica_set;
class stream_state;
struct handle_access;
struct untyped;

} // namespace gpubridge::client

namespace gpubridge::detail {

/// What a handle names in a forked child: something whose work fails at once, and says why.
template <class State>
const std::shared_ptr<State>& forked_state();

/// Keeps it from ever being destroyed.
void leave_to_parent(std::shared_ptr<const void> inherited);

/// The base of the API's handles. Copies name the same thing, and may be used from any thread.
template <class State>
class handle {
public:
  handle(std::shared_ptr<State> state, anchor keep)
      : anchor_(std::move(keep)), state_(std::move(state)) {}
  handle(const handle&) = default;
  handle(handle&&) noexcept = default;

  handle& operator=(handle other) noexcept {
    anchor_.swap(other.anchor_);
    state_.swap(other.state_);
    std::swap(fork_count_, other.fork_count_);
    return *this;
  }

  ~handle() {
    if (is_inherited()) {
      leave_to_parent(std::move(state_));
    }
  }

protected:
  const std::shared_ptr<State>& state() const {
    return is_inherited() ? forked_state<State>() : state_;
  }
  const anchor& keep() const { return anchor_; }

private:
  friend client::handle_access;

  bool is_inherited() const { return fork_count_ != fork_count; }

  // In this order, so that the state can still say goodbye to its node.
  anchor anchor_;
  std::shared_ptr<State> state_;
  std::uint32_t fork_count_ = fork_count;
};

} // namespace gpubridge::detail
