#include "actors/grains/runtime.hpp"

#include <future>
#include <set>

#include "actors/device/resources.hpp"
#include "actors/grains/admin/admin_service.hpp"
#include "actors/grains/compiler_grain.hpp"
#include "actors/grains/host.hpp"
#include "actors/grains/reminder_scanner.hpp"
#include "actors/grains/shared/holder_grain.hpp"
#include "actors/grains/topics/topic_grain.hpp"
#include "actors/swarms/swarm_grains.hpp"
#include "client/hosting/hosting.hpp"
#include "client/hosting/unwanted_answers.hpp"
#include "cluster/runtime/actor_pool.hpp"
#include "messages/shared_data.hpp"
#include "messages/swarm_names.hpp"
#include "messages/topics.hpp"
#include "os/clock.hpp"
#include "os/thread.hpp"
#include "os/waiting.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;

constexpr unsigned max_workers = 1024;
/// For the next to end of the grains whose waits have all been failed. Any that remain would leak.
constexpr auto unwinding_patience = 1s;
constexpr auto drain_poll_interval = 100ms;

call_source source_of(client_kind asker, bool is_finishing) {
  if (asker == client_kind::grains) {
    return call_source::own_grain;
  }
  return is_finishing ? call_source::finishing_grain : call_source::outside;
}

/// A node does not list them, as `net::has_type` knows which nodes run them.
std::vector<grain_type> with_unlisted(std::vector<grain_type> listed, const node_limits& limits) {
  listed.push_back(topic_grain(limits));
  listed.push_back(shared_data_grain());
  listed.push_back(swarms::coordinator_grain());
  listed.push_back(swarms::partition_grain());
  return listed;
}

} // namespace

result<std::vector<grain_type>> complete_grain_types(std::vector<grain_type> own) {
  own.push_back(compiler_grain());
  std::set<std::string> names{messages::topic::type, messages::shared_data::type,
                              messages::swarm::type, messages::swarm::partition_type};
  for (auto& type : own) {
    if (auto sound = messages::check_grain_name(type.name, {}); !sound) {
      return fail(std::move(sound.error()));
    }
    if (!names.insert(type.name).second) {
      return fail(errc::invalid_argument, "two grain types are named " + type.name);
    }
    if (type.options.workers > max_workers) {
      return fail(errc::invalid_argument, "the grain type " + type.name + " has over " +
                                              std::to_string(max_workers) + " workers");
    }
    if (type.behaviour.would_lose_fields && type.options.workers == 0 &&
        type.options.saving != saving::never) {
      return fail(errc::invalid_argument,
                  "the grain type " + type.name +
                      " has data members, but does not convert to and from JSON, so they would not "
                      "be saved; list them in NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE, or give the "
                      "struct `static constexpr bool saves_fields = false;`");
    }
    for (auto& method : type.behaviour.methods) {
      method.is_interleaved &= type.options.workers == 0;
    }
    if (!type.options.placement) {
      type.options.placement =
          type.options.workers != 0 ? placement::prefer_local() : placement::best();
    }
  }
  return own;
}

struct grain_runtime::parts {
  parts(net::spawner& actors, net::peers& view, net::store& shared,
        std::shared_ptr<trace_collector> traces, settings chosen)
      : self(view.self()), has_own_types(chosen.types.size() > 1),
        types(with_unlisted(std::move(chosen.types), chosen.limits)),
        disk(net::make_actor_pool(actors, chosen.disk_threads)),
        services{self.address,
                 chosen.limits,
                 net::directory(shared, {self.address, self.incarnation}),
                 state_files(std::move(chosen.folder), disk),
                 net::make_growing_pool(actors, chosen.grain_threads),
                 std::make_shared<checkpoint_scheduler>(chosen.grain_threads),
                 std::move(traces)},
        host(actors.spawn(), view, types, services, tickets, chosen.is_store_in_memory),
        reminders(actors.spawn(), view, services),
        admin(actors.spawn(), self.incarnation, has_own_types, services, tickets, host.ref()),
        store_may_close(chosen.store_may_close), host_swarms(std::move(chosen.host_swarms)) {
    tickets.on_unknown_method = host.ref().callback(&grain_host::judge_unknown_method);
    services.on_ended = host.ref().callback(&grain_host::on_ended);
  }

  /// What only a node with the state folder does.
  void begin_duties() {
    reminders.ref().tell(&reminder_scanner::start, *client);
    if (store_may_close) {
      host.ref().tell(&grain_host::watch_store, messages::revision{0});
    }
  }

  const node_info self;
  const bool has_own_types;
  const std::vector<grain_type> types;
  const std::shared_ptr<net::mailbox> disk;
  grain_services services;
  std::optional<cluster> client;
  std::deque<grain_device> grain_devices;
  call_router tickets;
  net::actor<grain_host> host;
  net::actor<reminder_scanner> reminders;
  net::actor<admin_service> admin;
  const bool store_may_close;
  const decltype(settings::host_swarms) host_swarms;
};

grain_runtime::grain_runtime(net::spawner& actors, net::peers& view, net::store& shared,
                             std::shared_ptr<trace_collector> traces, settings chosen)
    : parts_(std::make_unique<parts>(actors, view, shared, std::move(traces), std::move(chosen))) {}

grain_runtime::~grain_runtime() = default;

void grain_runtime::start(const cluster& client,
                          std::span<const std::shared_ptr<const function_table>> functions) {
  parts_->client = client;
  std::vector<grain_device*> grain_devices;
  for (std::uint32_t index = 0; index < parts_->self.devices.size(); ++index) {
    const auto own = client::hosting::device_at(client, parts_->self.incarnation, index);
    grain_devices.push_back(&parts_->grain_devices.emplace_back(client, own, functions[index]));
  }
  parts_->host.ref().tell(&grain_host::start, &*parts_->client, std::move(grain_devices));
  if (parts_->has_own_types) {
    parts_->begin_duties();
  }
}

void grain_runtime::take_up(state_folder folder) {
  parts_->services.files.take_up(std::move(folder));
  parts_->admin.ref().tell(&admin_service::on_folder_taken_up);
  parts_->begin_duties();
  parts_->host.ref().tell(&grain_host::publish_changed_load);
}

net::lease_keeper::listener grain_runtime::term_listener() {
  return parts_->host.ref().callback(&grain_host::use_term);
}

void grain_runtime::on_device_lost(std::uint32_t device) {
  parts_->grain_devices.at(device).is_lost = true;
  parts_->host.ref().tell(&grain_host::wake_all);
}

eviction_hook grain_runtime::room_on(std::uint32_t device) {
  return parts_->host.ref().callback(&grain_host::make_room, device);
}

void grain_runtime::count(std::shared_ptr<messages::node_statistics> sheet) {
  if (parts_->services.threads->is_stuck()) { // A node that does not answer is not healthy.
    parts_->services.threads->post([sheet] {});
  }
  parts_->host.ref().tell(&grain_host::count, std::move(sheet));
}

void grain_runtime::locate(messages::locate_grain wanted, client_kind asker, responder respond) {
  const auto from = source_of(asker, wanted.is_finishing);
  parts_->host.ref().tell(&grain_host::locate, std::move(wanted), from, std::move(respond));
}

tl::expected<canceller, messages::grain_answer> grain_runtime::submit(messages::call_grain call,
                                                                      net::link& caller,
                                                                      client_kind asker,
                                                                      responder respond) {
  if (messages::admin::is_for_the_node(call)) {
    parts_->admin.ref().tell(&admin_service::serve, std::move(call), std::move(respond));
    return canceller();
  }
  if (call.ticket.entry == 0 && call.method == messages::swarm::host_swarms) {
    if (parts_->has_own_types) {
      return tl::unexpected(messages::grain_answer());
    }
    // Not on this thread, as `respond` must be called later.
    parts_->host.ref().tell(
        [&host_swarms = parts_->host_swarms, respond = std::move(respond)](grain_host&) {
          host_swarms([respond](const result<void>& outcome) {
            respond(outcome ? messages::reply_body(messages::grain_answer()) : outcome.error());
          });
        });
    return canceller();
  }
  const auto from = source_of(asker, call.is_finishing);
  return parts_->tickets.submit(std::move(call), caller, from, std::move(respond));
}

void grain_runtime::discard(const messages::grain_answer& unwanted) const {
  if (parts_->client) {
    client::hosting::free_buffer_in(*parts_->client, unwanted.value);
  }
}

void grain_runtime::probe(messages::probe_grain search, responder respond) {
  parts_->host.ref().tell(
      [&tickets = parts_->tickets, search = std::move(search),
       respond = std::move(respond)](grain_host&) { tickets.probe(search, respond); });
}

void grain_runtime::find_file(const messages::find_state_file& wanted, responder respond) {
  parts_->services.files.find(
      wanted.name, [respond = std::move(respond)](const result<void>& found) {
        respond(found ? messages::reply_body(messages::done{}) : found.error());
      });
}

result<void> grain_runtime::drain(std::chrono::milliseconds patience, bool saves,
                                  const std::function<void(std::size_t)>& on_progress) {
  parts_->reminders.ref().tell(&reminder_scanner::stop);
  const auto host = parts_->host.ref();
  const auto verdict = std::make_shared<std::promise<result<void>>>();
  auto left = verdict->get_future();
  const auto& own = *parts_->client;
  client::hosting::take_losses(own); // They are not this stop's.
  host.tell(&grain_host::leave, saves,
            [verdict](result<void> outcome) { verdict->set_value(std::move(outcome)); });
  const auto progress = [&services = parts_->services] {
    return services.departures + services.files.saved_parts;
  };
  auto moved_at = net::running_time();
  auto seen = progress();
  auto counted_at = moved_at;
  std::optional<std::uint64_t> fewest;
  bool has_hurried = false;
  while (!os::wait_for(left, std::min(drain_poll_interval, patience / 4))) {
    const auto now = net::running_time();
    const auto made = progress();
    bool has_moved = std::exchange(seen, made) != made;
    // Work may start more work for ever, but the remainder cannot shrink for ever.
    if (now - counted_at >= patience / 4) {
      counted_at = now;
      const auto remainder = parts_->tickets.size() + client::hosting::open_work(own);
      if (!fewest || remainder < *fewest) {
        has_moved |= std::exchange(fewest, remainder).has_value();
      } else if (!std::exchange(has_hurried, true)) {
        host.tell(&grain_host::hurry);
        moved_at = std::max(moved_at, now - patience / 2); // The held grains have yet to save.
      }
    }
    if (has_moved) {
      moved_at = now;
      if (on_progress) {
        on_progress(parts_->tickets.size());
      }
    } else if (now - moved_at >= patience && has_hurried) {
      host.tell(&grain_host::give_up);
      break;
    } else {
      host.tell(&grain_host::on_stall);
    }
  }
  return os::await(std::move(left));
}

void grain_runtime::abandon() {
  parts_->reminders.ref().tell(&reminder_scanner::stop);
  parts_->host.ref().tell(&grain_host::give_up);
}

bool grain_runtime::is_vacant() const {
  return parts_->tickets.size() == 0;
}

void grain_runtime::stop() {
  if (parts_->client) {
    client::hosting::close(*parts_->client);
  }
  auto left = parts_->tickets.size();
  for (auto deadline = os::now() + unwinding_patience; left != 0 && os::now() < deadline;) {
    os::sleep_for(1ms);
    if (const auto now_left = parts_->tickets.size(); now_left < std::exchange(left, now_left)) {
      deadline = os::now() + unwinding_patience;
    }
  }
  parts_->services.threads->close();
  parts_->disk->close();
}

} // namespace gpubridge::actors
