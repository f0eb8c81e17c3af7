#include "actors/device/device_grain.hpp"

#include <algorithm>

#include "actors/transfer/routes.hpp"
#include "gpu/scheduling/path_log.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_prompt_commands = 16;
/// Grains that are called again come back, so evicting them all may never end.
constexpr std::chrono::minutes max_eviction_time{1};
/// As if room had been made so often that each round takes as many grains as it may.
constexpr shortage all_memory{.size_bytes = UINT64_MAX, .attempt = 12};

} // namespace

device_grain::device_grain(net::actor_ref<device_grain> self, std::unique_ptr<gpu::device> device,
                           std::string name, const node_limits& limits, neighbours node)
    : self_(std::move(self)),
      context_{
          std::move(device),
          std::move(name),
          std::move(node.get_code),
          std::move(node.make_room),
          limits,
          decltype(context_.loaded)(limits.loaded_code_bytes),
          share_table([grain = self_](std::chrono::milliseconds delay, std::function<void()> task) {
            return net::start_timer(
                delay, grain.callback([task = std::move(task)](device_grain&) { task(); }));
          }),
          node.traces,
          std::move(node.files),
          exchange_table(node.peers, own_resumer(), make_routes(node)),
          std::move(node.functions)} {
  context_.device->limit_cancels(limits.cancel_time, self_.callback(&device_grain::retire));
}

resumer device_grain::own_resumer() const {
  return [grain = self_](std::function<void()> task) {
    grain.tell_promptly(&device_grain::run, std::move(task));
  };
}

/// The context has its device, its code source and its limits by now.
std::shared_ptr<fast_routes> device_grain::make_routes(const neighbours& node) const {
  auto& device = *context_.device;
  if (device.peers() == nullptr) {
    return nullptr;
  }
  auto routes =
      std::make_shared<fast_routes>(fast_routes{device,
                                                node.peers.greeting.incarnation,
                                                {device, context_.get_code, own_resumer()},
                                                nullptr});
  if (node.uses_nccl) {
    routes->nccl = std::make_unique<communicators>(
        std::make_shared<gpu::libraries::nccl_user>(context_.limits.cancel_time,
                                                    self_.callback(&device_grain::retire)),
        own_resumer());
  }
  return routes;
}

device_grain::~device_grain() {
  context_.exchanges.links().stop_dialling();
  for (auto& [id, session] : sessions_) {
    session.close({errc::node_lost, "its node has stopped", context_.name, outcome::unknown});
  }
}

void device_grain::retire(const std::string& reason) {
  os::log_warning(context_.name + " is given up once its grains are saved: " + reason);
  if (on_overdue_) {
    on_overdue_(self_.callback(&device_grain::give_up, reason));
  } else {
    evict_grains(reason, os::now() + max_eviction_time, true);
  }
}

void device_grain::evict_grains(const std::string& reason,
                                std::chrono::steady_clock::time_point deadline, bool may_be_more) {
  if (may_be_more && os::now() < deadline) {
    context_.make_room(all_memory, self_.callback(&device_grain::evict_grains, reason, deadline));
  } else {
    give_up(reason);
  }
}

void device_grain::has_worked_within(std::chrono::milliseconds span,
                                     const std::function<void(bool)>& answer) const {
  const auto then = os::now() - span;
  answer(std::ranges::any_of(
      sessions_, [then](const auto& entry) { return entry.second.has_worked_since(then); }));
}

void device_grain::count(messages::device_statistics& sheet) const {
  const auto memory = context_.device->usage();
  sheet.free_bytes = memory.free_bytes;
  sheet.pooled_bytes = memory.pooled_bytes;
  for (const auto& [id, session] : sessions_) {
    sheet.queues += session.queue_count();
    sheet.queued_commands += session.queued_commands();
  }
  if (const auto* const paths = context_.device->paths()) {
    sheet.paths = paths->read();
  }
  sheet.launches = context_.counted.launches;
  sheet.uploaded_bytes = context_.counted.uploaded_bytes;
  sheet.downloaded_bytes = context_.counted.downloaded_bytes;
  sheet.failed_queues = context_.counted.failed_queues;
}

void device_grain::drain(const std::shared_ptr<device_port>& port) {
  std::unique_lock lock(port->mutex_);
  port->commands_.swap(arrived_);
  port->announced_ = false;
  auto closed_by = port->closed_by_;
  lock.unlock();

  // Even a client that has gone may have settled a share with its last commands.
  if (!arrived_.empty()) {
    if (port->session_ == 0) {
      port->session_ = ++last_session_;
      sessions_.try_emplace(
          last_session_, context_, port->client_, last_session_,
          [self = self_, id = last_session_](std::function<void()> task) {
            self.tell_promptly(&device_grain::resume, id, std::move(task));
          },
          port->kind_);
    }
    auto& session = sessions_.at(port->session_);
    for (auto& command : arrived_) {
      session.accept(std::move(command));
    }
    session.advance();
  }
  if (const auto ended = closed_by ? sessions_.find(port->session_) : sessions_.end();
      ended != sessions_.end()) {
    closed_by->message.insert(0, "the client of the awaited work has gone: ");
    closed_by->origin = context_.name;
    closed_by->work = outcome::unknown;
    ended->second.close(*closed_by);
    sessions_.erase(ended);
  }
  arrived_.clear();
  move_on();
}

void device_grain::resume(std::uint64_t session, const std::function<void()>& task) {
  if (const auto found = sessions_.find(session); found != sessions_.end()) {
    task();
    found->second.advance();
    move_on();
  }
}

void device_grain::run(const std::function<void()>& task) {
  task();
  move_on();
}

void device_grain::move_on() {
  for (auto& woken = context_.woken_sessions; !woken.empty();) {
    const auto found = sessions_.find(woken.front());
    woken.pop_front();
    if (found != sessions_.end()) {
      found->second.advance();
    }
  }
  context_.exchanges.links().flush();
}

void device_grain::on_note(std::uint64_t node, messages::exchange_note note) {
  context_.exchanges.deliver(node, std::move(note));
  move_on();
}

void device_grain::on_peer_lost(std::uint64_t node, const error& cause) {
  context_.exchanges.on_link_change(node, fail(cause));
  move_on();
}

void device_grain::admit(net::job_id id, messages::event_id event,
                         net::channel::reply_handler respond) {
  context_.events.watch(id, event, std::move(respond));
}

void device_port::send(messages::command command) {
  std::unique_lock lock(mutex_);
  if (closed_by_) {
    return;
  }
  commands_.push_back(std::move(command));
  const bool is_news = !std::exchange(announced_, true);
  lock.unlock();
  if (is_news) {
    grain_.tell(&device_grain::drain, shared_from_this());
  }
}

void device_port::gather(messages::command command) {
  const std::scoped_lock lock(mutex_);
  if (!closed_by_) {
    commands_.push_back(std::move(command));
  }
}

void device_port::flush() {
  std::unique_lock lock(mutex_);
  if (commands_.empty() || std::exchange(announced_, true)) {
    return;
  }
  // A release may unmap gigabytes.
  const bool is_quick = commands_.size() <= max_prompt_commands &&
                        std::ranges::none_of(commands_, [](const auto& command) {
                          return std::holds_alternative<messages::release>(command);
                        });
  lock.unlock();
  if (is_quick) {
    grain_.tell_promptly(&device_grain::drain, shared_from_this());
  } else {
    grain_.tell(&device_grain::drain, shared_from_this());
  }
}

void device_port::close(error cause) {
  {
    const std::scoped_lock lock(mutex_);
    closed_by_ = std::move(cause);
  }
  grain_.tell(&device_grain::drain, shared_from_this());
}

} // namespace gpubridge::actors
