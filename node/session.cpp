#include "node/session.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "node/observation.hpp"
#include "os/log.hpp"

namespace gpubridge::node {

namespace {

using actors::compiler_pool;
using actors::device_grain;
using actors::file_agent;
using actors::kernel_cache;

template <class... Cases>
struct overloaded : Cases... {
  using Cases::operator()...;
};

template <class... Cases>
overloaded(Cases...) -> overloaded<Cases...>;

bool lacks_its_job(const messages::request_body& body) {
  return std::visit(
      [](const auto& wanted) {
        if constexpr (requires { wanted.job; }) {
          return wanted.job == nullptr;
        }
        return false;
      },
      body);
}

messages::reply_body where_the_store_is(const services& node) {
  if (node.self.holds_store) {
    return messages::done{};
  }
  if (node.store_holder.empty()) {
    return error{errc::invalid_argument,
                 node.self.address + " keeps its cluster in etcd; give --etcd in place of --join"};
  }
  return messages::redirect{node.store_holder};
}

template <class T>
net::store::handler<T> replying(net::responder respond) {
  return [respond = std::move(respond)](result<T> outcome) {
    respond(outcome ? messages::reply_body(std::move(*outcome)) : std::move(outcome.error()));
  };
}

} // namespace

session::session(net::session_id id, std::shared_ptr<const services> node,
                 std::shared_ptr<net::link> client, actors::client_kind kind)
    : id_(id), node_(std::move(node)), client_(std::move(client)), kind_(kind) {
  *node_->connections += client_->in_process() ? 0 : 1;
  for (const auto& grain : node_->devices) {
    ports_.push_back(std::make_shared<actors::device_port>(grain, client_, kind));
  }
}

bool session::has_work() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(unanswered_, [](const auto& entry) {
    const auto& [stop, kind] = entry.second;
    return stop && kind == request_kind::plain;
  });
}

void session::on_message(messages::message incoming) {
  if (has_refused_) {
    return;
  }
  const bool is_work = !std::holds_alternative<messages::hello>(incoming);
  std::visit(overloaded{
                 [&](messages::device_command& command) {
                   if (command.device >= ports_.size()) {
                     refuse(errc::protocol, fmt::format("it has no device {}", command.device));
                   } else if (client_->in_process()) {
                     ports_[command.device]->send(std::move(command.body));
                   } else {
                     ports_[command.device]->gather(std::move(command.body));
                   }
                 },
                 [&](messages::exchange_note& note) { pass_on(std::move(note)); },
                 [&](messages::request& request) { admit(std::move(request)); },
                 [&](messages::cancel_request& request) { cancel(request.id); },
                 [&](messages::hello& greeting) {
                   if (greeting.incarnation != node_->self.incarnation) {
                     refuse(errc::stale_handle,
                            "it has restarted, and has nothing of its earlier run");
                   }
                 },
                 [&](auto&) { refuse(errc::protocol, "only a node sends such a message"); },
             },
             incoming);
  if (is_work && !has_taken_work_) {
    has_taken_work_ = true;
  }
}

void session::pass_on(messages::exchange_note note) {
  if (peer_ == 0 || note.device >= node_->devices.size()) {
    refuse(errc::protocol, "a note is for no device, or comes from none");
    return;
  }
  const auto& device = node_->devices[note.device];
  device.tell_promptly(&device_grain::on_note, peer_.load(), std::move(note));
}

void session::on_lull() {
  for (const auto& port : ports_) {
    port->flush();
  }
}

void session::on_closed(const error& cause) {
  os::log_debug(fmt::format("connection {} ended: {}", id_, cause.message));
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto abandoned = std::exchange(unanswered_, {});
  lock.unlock();
  for (const auto& [id, request] : abandoned) {
    if (request.stop && request.kind != request_kind::grain_call) {
      request.stop();
    }
  }
  for (const auto& port : ports_) {
    port->close(cause);
  }
  for (std::size_t index = 0; peer_ != 0 && index < node_->devices.size(); ++index) {
    // The link's own cause has the port that the peer dialled from.
    node_->devices[index].tell(
        &device_grain::on_peer_lost, peer_.load(),
        error{errc::node_lost, fmt::format("lost {}: its connection has ended", peer_address_)});
  }
  node_->membership.tell(&net::membership::on_session_closed, id_);
  node_->cache.tell(&kernel_cache::on_session_closed, id_);
  node_->traces->on_closed(*client_);
  *node_->connections -= client_->in_process() ? 0 : 1;
  if (const auto parts = node_->lent.lock(); parts && parts->store != nullptr) {
    parts->store->end_session(id_);
  }
}

void session::admit(messages::request request) {
  if (lacks_its_job(request.body)) {
    refuse(errc::protocol, "a request to compile has no source");
    return;
  }
  if (std::holds_alternative<messages::finish_trace>(request.body)) {
    on_lull();
  }
  const auto respond =
      net::responder(std::bind_front(&session::answer, shared_from_this(), request.id));
  std::unique_lock lock(mutex_);
  if (closed_) {
    return;
  }
  // With the lock held, so that neither the answer nor the end of the session overtakes this.
  auto taken = unanswered_.size() < node_->limits.pending_requests || peer_ != 0
                   ? dispatch(std::move(request.body), respond)
                   : tl::unexpected<messages::reply_body>(
                         error{errc::overloaded,
                               fmt::format("the client is over the limit pending_requests of {}",
                                           node_->limits.pending_requests),
                               node_->self.address});
  if (taken) {
    unanswered_[request.id] = std::move(*taken);
    return;
  }
  lock.unlock();
  client_->send(messages::reply{request.id, std::move(taken.error())}, net::urgency::batched);
}

session::taken_request session::dispatch(messages::request_body body,
                                         const net::responder& respond) {
  const auto& node = *node_;
  taken_request taken;
  auto& stop = taken->stop;
  const auto asker =
      client_->in_process() ? file_agent::asker::in_process : file_agent::asker::remote;
  const auto compiled = [&respond] {
    return [respond](actors::compile_outcome outcome) {
      respond(actors::reply_with(std::move(outcome)));
    };
  };
  std::visit(
      overloaded{
          [&](messages::list_members&) {
            node.membership.tell(&net::membership::on_list, id_, client_, respond);
          },
          [&](messages::compile& wanted) {
            if (wanted.job && !wanted.job->deferred_symbol.empty()) {
              respond(error{errc::protocol, "only a device asks for a deferred kernel"});
              return;
            }
            stop = node.cache.submit(std::move(wanted.job), compiled());
          },
          [&](messages::run_job& wanted) {
            stop = node.pool.submit(std::move(wanted.job), node.self.compiler,
                                    wanted.only_if_idle ? compiler_pool::placement::here_if_idle
                                                        : compiler_pool::placement::here,
                                    compiled());
          },
          [&](messages::find_code& wanted) {
            node.cache.tell(&kernel_cache::on_find, std::move(wanted.key), respond);
          },
          [&](messages::lock_key& turn) {
            node.cache.tell(&kernel_cache::on_lock, id_, std::move(turn.key), respond);
          },
          [&](messages::release_key& turn) {
            node.cache.tell(&kernel_cache::on_release, id_, std::move(turn), respond);
          },
          [&](messages::open_peer_link& greeting) {
            peer_ = greeting.incarnation;
            peer_address_ = std::move(greeting.address);
            taken = tl::unexpected<messages::reply_body>(messages::done{});
          },
          [&](messages::await_event& wanted) {
            if (wanted.device < node.devices.size()) {
              *taken = {node.devices[wanted.device].submit(wanted.event, respond),
                        request_kind::event_watch};
            } else {
              taken = tl::unexpected<messages::reply_body>(
                  error{errc::protocol, "the node has no such device"});
            }
          },
          [&](messages::describe_file& wanted) {
            node.files.tell(&file_agent::describe, std::move(wanted), asker, respond);
          },
          [&](messages::list_cache&) { node.cache.tell(&kernel_cache::on_list, respond); },
          [&](messages::clear_cache&) { node.cache.tell(&kernel_cache::on_clear, respond); },
          [&](messages::query_statistics&) { gather_statistics(node_, respond); },
          [&](messages::start_trace& wanted) {
            auto clock = node.traces->start(*client_, wanted.id);
            taken = tl::unexpected(clock ? messages::reply_body(*clock) : std::move(clock.error()));
          },
          [&](messages::finish_trace& wanted) { finish_trace(node_, client_, wanted.id, respond); },
          [&](auto&) { taken = dispatch_to_parts(std::move(body), respond); },
      },
      body);
  return taken;
}

session::taken_request session::dispatch_to_parts(messages::request_body body,
                                                  const net::responder& respond) {
  const auto reply = [](auto content) {
    return tl::unexpected<messages::reply_body>(std::move(content));
  };
  const auto parts = node_->lent.lock();
  if (!parts) {
    return reply(error{errc::unavailable, node_->self.address + " has stopped"});
  }
  taken_request taken;
  const auto to_store = [&]<class Answer>(auto& wanted, const Answer&) {
    if (parts->store != nullptr) {
      parts->store->serve(id_, std::move(wanted), replying<Answer>(respond));
    } else {
      taken =
          reply(error{errc::unavailable, node_->self.address + " does not hold the cluster store"});
    }
  };
  std::visit(
      overloaded{
          [&](messages::call_grain& call) {
            auto stop = parts->grains.submit(std::move(call), *client_, kind_, respond);
            taken = stop ? taken_request(open_request{std::move(*stop), request_kind::grain_call})
                         : reply(std::move(stop.error()));
          },
          [&](messages::locate_grain& wanted) {
            parts->grains.locate(std::move(wanted), kind_, respond);
          },
          [&](messages::probe_grain& search) { parts->grains.probe(std::move(search), respond); },
          [&](messages::find_state_file& wanted) { parts->grains.find_file(wanted, respond); },
          [&](messages::transaction& wanted) { to_store(wanted, messages::store_view{}); },
          [&](messages::watch_request& wanted) { to_store(wanted, messages::store_view{}); },
          [&](messages::lease_request& wanted) { to_store(wanted, messages::lease_status{}); },
          [&](messages::find_store&) { taken = reply(where_the_store_is(*node_)); },
          [&](auto&) {
            taken = reply(error{errc::protocol, "the node does not serve this request"});
          },
      },
      body);
  return taken;
}

void session::cancel(messages::request_id id) {
  std::unique_lock lock(mutex_);
  const auto found = unanswered_.find(id);
  if (found == unanswered_.end() || !found->second.stop) {
    return;
  }
  found->second.stop();
  unanswered_.erase(found);
  lock.unlock();
  client_->send(messages::reply{id, error{errc::cancelled, "cancelled", {}, outcome::unknown}},
                net::urgency::batched);
}

void session::answer(messages::request_id id, messages::reply_body body) {
  std::unique_lock lock(mutex_);
  const bool awaited = unanswered_.erase(id) > 0;
  lock.unlock();
  // Those of one-way calls, and bounces, come by the thousand.
  const auto* const from_grain = std::get_if<messages::grain_answer>(&body);
  const bool can_gather = from_grain != nullptr && from_grain->value.empty();
  if (awaited) {
    client_->send(messages::reply{id, std::move(body)},
                  can_gather ? net::urgency::batched : net::urgency::immediate);
  } else if (const auto parts = from_grain != nullptr ? node_->lent.lock() : nullptr) {
    parts->grains.discard(*from_grain);
  }
}

void session::refuse(errc code, const std::string& reason) {
  has_refused_ = true;
  const error cause{code,
                    fmt::format("{} ended the connection: {}", node_->self.address, reason),
                    {},
                    has_taken_work_ ? outcome::unknown : outcome::not_run};
  client_->send(messages::goodbye{cause}, net::urgency::immediate);
  client_->close(cause);
}

} // namespace gpubridge::node
