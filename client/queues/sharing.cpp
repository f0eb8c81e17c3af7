#include "client/queues/sharing.hpp"

#include "client/queues/step_builder.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "os/ids.hpp"

namespace gpubridge {

namespace client {

namespace {

/// A step's own claims are redeemed as soon as its request arrives.
constexpr std::chrono::milliseconds copy_claim_time = std::chrono::seconds(30);

shared_buffer new_claim_on(const any_buffer& buffer) {
  const auto& device = *handle_access::state(buffer)->device();
  return {device.incarnation,
          device.index,
          buffer.type(),
          {os::random_number(), os::random_number()},
          handle_access::offset(buffer),
          buffer.size_bytes()};
}

/// A buffer as its node knows it. Unlike a handle, it does not keep its cluster running.
struct offered_buffer {
  void offer(std::chrono::milliseconds keep_for, net::urgency when) const {
    memory->send(messages::offer_share{token(), memory->id(), keep_for}, when);
  }

  void settle(const result<void>& outcome, net::urgency when = net::urgency::immediate) const {
    memory->send(
        messages::settle_share{token(), outcome ? std::nullopt : std::optional(outcome.error())},
        when);
  }

  messages::share_token token() const { return messages::token_of(claim); }

  std::shared_ptr<remote_resource> memory;
  shared_buffer claim;
};

result<void> read_done(messages::reply_body reply) {
  return net::reply_as<messages::done>(std::move(reply)).map([](messages::done) {});
}

result<void> check_copy(const any_buffer& from, const any_buffer& to) {
  const auto size = from.size_bytes();
  const auto [low, high] = std::minmax({handle_access::offset(from), handle_access::offset(to)});
  return check_transfer(from, size)
      .and_then([&] { return check_transfer(to, size); })
      .and_then([&, gap = high - low]() -> result<void> {
        if (handle_access::state(from) == handle_access::state(to) && gap < size) {
          return fail(errc::invalid_argument, "the two ranges of a copy overlap");
        }
        return {};
      });
}

} // namespace

node_step::node_step(const std::vector<any_buffer>& buffers, const request_maker& make,
                     reply_reader read)
    : read_(read ? std::move(read) : read_done) {
  for (const auto& each : buffers) {
    memories_.push_back(handle_access::state(each));
    claims_.push_back(new_claim_on(each));
    if (auto allowed = check_no_addresses(each, "copied between devices"); !allowed) {
      stopped_by_ = std::move(allowed.error());
    }
  }
  request_ = make(claims_);
}

void node_step::enqueue(const queue_state& queue, waiter on_failure,
                        std::shared_ptr<joint_failure> joint) {
  target().note_write();
  const auto self = shared_from_this();
  const auto barrier = std::make_shared<gate>();
  remote_step step{[self, finish = queue.opener_of(barrier)](const result<void>&) {
                     self->target().node().after_fence(
                         &self->target(),
                         [self, finish](const result<void>&) { self->start(finish); });
                   },
                   barrier,
                   [self, on_failure = std::move(on_failure)](const result<void>& failure) {
                     self->stop(failure.error());
                     if (on_failure) {
                       on_failure(failure);
                     }
                   },
                   std::move(joint)};
  queue.append([&](queue_flow& flow) { flow.push(std::move(step)); });
}

void node_step::start(const waiter& finish) {
  std::unique_lock lock(mutex_);
  auto obstacle = stopped_by_;
  phase_ = phase::running;
  lock.unlock();
  for (auto memory = memories_.begin(); !obstacle && memory != memories_.end(); ++memory) {
    obstacle = (*memory)->node().closed_by();
  }
  if (obstacle) {
    end(finish, fail(std::move(*obstacle)));
    return;
  }
  for (std::size_t index = 0; index < claims_.size(); ++index) {
    const offered_buffer offered{memories_[index], claims_[index]};
    offered.offer(copy_claim_time, net::urgency::deferred);
    // The last leaves with the request.
    offered.settle({},
                   index + 1 < claims_.size() ? net::urgency::immediate : net::urgency::deferred);
  }
  auto& node = target().node();
  const auto request = node.try_request(
      std::move(request_),
      [self = shared_from_this(), finish](messages::reply_body reply) {
        self->end(finish, self->read_(std::move(reply)));
      },
      net::urgency::immediate);
  if (request == 0) {
    end(finish, fail(node.closed_by().value_or(
                    error{errc::node_lost, "lost " + target().device()->info.node, {}})));
    return;
  }
  lock.lock();
  request_id_ = request;
  const bool is_called_off = stopped_by_ && phase_ == phase::running;
  lock.unlock();
  if (is_called_off) {
    call_back(request);
  }
}

void node_step::end(const waiter& finish, result<void> outcome) {
  std::unique_lock lock(mutex_);
  phase_ = phase::ended;
  if (stopped_by_) {
    outcome = fail(*stopped_by_);
  }
  lock.unlock();
  target().note_write();
  if (has_fence_) {
    target().node().lift_fence(&target());
  }
  finish(std::move(outcome));
}

void node_step::stop(const error& cause) {
  std::unique_lock lock(mutex_);
  if (stopped_by_ || phase_ == phase::ended) {
    return;
  }
  stopped_by_ = cause;
  if (phase_ == phase::waiting) {
    return;
  }
  stopped_by_->work = outcome::unknown;
  target().node().raise_fence(&target());
  has_fence_ = true;
  const auto request = request_id_;
  lock.unlock();
  if (request != 0) {
    call_back(request);
  }
}

/// Unlike a future's cancel, this still waits for the reply.
void node_step::call_back(messages::request_id request) const {
  target().node().wire().send(messages::cancel_request{request}, net::urgency::immediate);
}

void copy_between_devices(const queue_state& queue, const any_buffer& from, const any_buffer& to) {
  if (auto sound = check_copy(from, to); !sound) {
    queue.refuse(std::move(sound.error()));
    return;
  }
  std::make_shared<node_step>(std::vector{from, to}, [](std::span<const shared_buffer> claims) {
    return messages::transfer{claims[0], claims[1]};
  })->enqueue(queue);
}

} // namespace client

shared_buffer queue::share(const any_buffer& memory, std::chrono::milliseconds keep_for) const {
  const client::offered_buffer offered{client::handle_access::state(memory),
                                       client::new_claim_on(memory)};
  offered.offer(keep_for, net::urgency::immediate);
  if (const auto allowed = client::bar_addresses(memory, "shared"); !allowed) {
    offered.settle(allowed);
    return offered.claim;
  }
  offered.memory->expose();
  state()->append([&](client::queue_flow& flow) {
    flow.pass_on_when_done([offered](const result<void>& outcome) { offered.settle(outcome); });
  });
  return offered.claim;
}

any_buffer cluster::adopt(const shared_buffer& claim) const {
  auto memory = state()->device_at(claim.incarnation, claim.device)->new_resource();
  memory->expose();
  memory->send(messages::adopt_share{memory->id(), messages::token_of(claim)},
               net::urgency::batched);
  any_buffer adopted({std::move(memory), keep()}, claim.type, claim.size_bytes);
  client::handle_access::set_offset(adopted, claim.offset_bytes);
  return adopted;
}

} // namespace gpubridge
