// Buffers whose memory another client or another library has too.

#include "client/queues/sharing.hpp"

#include <bit>

#include "client/queues/event_state.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "os/ids.hpp"

namespace gpubridge {

using client::event_state;
using client::handle_access;

shared_buffer queue::share(const any_buffer& memory, std::chrono::milliseconds keep_for) const {
  auto& offered = *handle_access::state(memory);
  if (client::check_no_addresses(memory, "shared")) {
    offered.lose_sight();
  }
  return client::offer(*state(), memory, keep_for);
}

shared_buffer client::offer(const queue_state& commands, const any_buffer& memory,
                            std::chrono::milliseconds keep_for) {
  auto& offered = *handle_access::state(memory);
  const auto& where = offered.device();
  const shared_buffer claim{where->incarnation,
                            where->index,
                            memory.type(),
                            {os::random_number(), os::random_number()},
                            handle_access::offset(memory),
                            memory.size_bytes()};
  const auto filled = std::make_shared<event_state>(where);
  offered.send(
      messages::offer_share{messages::token_of(claim), offered.id(), keep_for, filled->mention()},
      net::urgency::immediate);
  // The receiver could change shared data.
  if (const auto allowed =
          offered.is_read_only() ? fail(change_of_shared_data()) : bar_addresses(memory, "shared");
      !allowed) {
    filled->settle(allowed);
    return claim;
  }
  if (offered.is_on(*commands.device)) {
    commands.append([&](queue_flow&) { filled->follow(commands.flow); });
  } else {
    barrier_in(commands)->when_reached(std::bind_front(&event_state::settle, filled));
  }
  return claim;
}

any_buffer cluster::adopt(const shared_buffer& claim) const {
  auto memory = state()->device_at(claim.incarnation, claim.device)->new_resource();
  memory->lose_sight();
  memory->send(messages::adopt_share{memory->id(), messages::token_of(claim)},
               net::urgency::batched);
  any_buffer adopted({std::move(memory), keep()}, claim.type, claim.size_bytes);
  handle_access::set_offset(adopted, claim.offset_bytes);
  return adopted;
}

any_buffer device::borrow(dtype type, void* pointer, std::uint64_t size_bytes,
                          std::shared_ptr<void> owner) const {
  const auto refused = [&](errc code, std::string message) {
    return any_buffer({client::failed_resource({code, std::move(message)}), keep()}, type,
                      size_bytes);
  };
  if (!state()->node->wire().in_process()) {
    return refused(errc::unsupported,
                   "only a device in this process borrows memory, and this one is at " +
                       info().node);
  }
  // Alignment is judged by offsets, so the memory starts where an allocation could.
  constexpr std::uintptr_t alignment = 256;
  const auto address = std::bit_cast<std::uintptr_t>(pointer);
  const auto offset = address % alignment;
  if (size_bytes > UINTPTR_MAX - address) {
    return refused(errc::invalid_argument, "the memory to borrow ends beyond the last address");
  }
  auto memory = state()->new_resource();
  memory->lose_sight();
  memory->send(messages::borrow_memory{memory->id(), offset + size_bytes,
                                       std::bit_cast<void*>(address - offset), std::move(owner)},
               net::urgency::batched);
  any_buffer borrowed({std::move(memory), keep()}, type, size_bytes);
  handle_access::set_offset(borrowed, offset);
  return borrowed;
}

} // namespace gpubridge
