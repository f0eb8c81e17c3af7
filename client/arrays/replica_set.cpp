#include "client/arrays/replica_set.hpp"

#include <algorithm>
#include <deque>

#include "client/queues/event_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::client {

namespace {

bool has_failed(const member& copy) {
  bool failed = false;
  handle_access::state(copy.queue)->update([&](queue_flow& flow) {
    failed = flow.has_failed();
    flow.when_done([](const result<void>&) {}); // Its failure is dealt with here.
  });
  return failed || handle_access::state(copy.queue)->device->node->is_closed();
}

} // namespace

replica_set::replica_set(const std::vector<device>& devices, dtype type, shared_bytes values)
    : type_(type), count_(values.size() / size_of(type)) {
  for (const auto& each : devices) {
    const auto commands = each.queue();
    copies_.push_back({commands, commands.allocate(type_, count_)});
  }
  const auto& first = copies_.front();
  first.queue.write(first.data, std::move(values));
  // On a queue of its own, so that the first copy outlasts a failure of the others.
  auto group = copies_;
  group.front().queue = first.queue.device().queue();
  group.front().queue.wait(first.queue.barrier());
  broadcast(group);
  // Its failure needs no warning, as a copy that is missing is made when it is wanted.
  handle_access::state(group.front().queue)->update([](queue_flow& flow) {
    flow.note_failure_seen();
  });
}

any_buffer replica_set::on(const queue& user) {
  const auto copy = copy_to(handle_access::with_anchor(user.device()));
  user.wait(copy.queue.barrier());
  return handle_access::with_anchor(copy.data, handle_access::anchor(user));
}

member replica_set::copy_to(const device& where) {
  std::unique_lock lock(mutex_);
  auto sound = copies_;
  lock.unlock();
  const auto first = sound.front();
  std::erase_if(sound, has_failed);
  const auto is_there = [&](const member& copy) {
    return device_choice::is_same(copy.queue.device(), where);
  };
  if (const auto found = std::ranges::find_if(sound, is_there); found != sound.end()) {
    return *found;
  }
  const auto commands = where.queue();
  member made{commands, commands.allocate(type_, count_)};
  if (sound.empty()) {
    const auto verdict = std::make_shared<event_state>(handle_access::state(commands)->device);
    commands.wait(event({verdict, nullptr}));
    handle_access::state(first.queue.barrier())->when_reached([verdict](result<void> outcome) {
      const auto cause = outcome ? error{errc::node_lost, "its node has gone"} : outcome.error();
      verdict->settle(is_loss(cause.code)
                          ? fail(errc::shard_lost,
                                 "every copy of a replicated array is lost: " + to_string(cause))
                          : fail(cause));
    });
    return made;
  }
  commands.wait(sound.front().queue.barrier());
  commands.copy(sound.front().data, made.data);
  sound.push_back(made);
  lock.lock();
  copies_.swap(sound);
  lock.unlock();
  return made;
}

std::vector<array_use> take_arrays(std::vector<detail::shard_argument>& arguments) {
  std::vector<array_use> uses;
  for (auto& given : arguments) {
    if (auto* array = std::get_if<any_sharded>(&given.value)) {
      uses.push_back({handle_access::state(*array), given.is_written});
      *array = any_sharded({nullptr, nullptr});
    } else if (auto* copies = std::get_if<any_replicated>(&given.value)) {
      *copies = handle_access::with_anchor(*copies);
    }
  }
  return uses;
}

void launch_on_shard(const shard_view& view, const any_kernel& code, std::vector<argument> first,
                     std::span<const detail::shard_argument> further) {
  std::deque<any_buffer> copies;
  for (auto next_buffer = view.buffers.begin(); const auto& given : further) {
    if (const auto* value = std::get_if<bytes>(&given.value)) {
      first.emplace_back(given.type, *value);
    } else if (const auto* fact = std::get_if<shard_fact>(&given.value)) {
      first.emplace_back(*fact == shard_fact::rows ? view.place.rows : view.place.first_row);
    } else if (const auto* replicas = std::get_if<any_replicated>(&given.value)) {
      first.emplace_back(copies.emplace_back(replicas->on(view.commands)));
    } else {
      first.emplace_back(*next_buffer++);
    }
  }
  view.commands.launch_with(code, over(view.place.rows), first);
}

} // namespace gpubridge::client

namespace gpubridge {

any_replicated cluster::replicate_bytes(dtype type, shared_bytes values,
                                        const device_filter& devices) const {
  return any_replicated(
      {std::make_shared<client::replica_set>(client::device_choice(*this, devices).current(), type,
                                             std::move(values)),
       keep()});
}

any_buffer any_replicated::on(const queue& user) const {
  return state()->on(user);
}

} // namespace gpubridge
