// How the host gives a grain to another node.
//
// The activation saves and ends as if it were idle, and the calls that wait for it are bounced. Its
// entry stays in the directory, so their callers come here and wait. The other node then replaces
// that very entry by its own, and the callers are sent there. If that fails, the entry is released,
// and the grain is placed like any other.

#include <fmt/core.h>

#include "actors/grains/host.hpp"
#include "client/hosting/hosting.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;

/// For the grain's present call to end. It is within a caller's `grain_patience`.
constexpr auto leaving_patience = 10s;
constexpr auto handover_patience = 5s;

} // namespace

bool grain_host::must_move(const record& known, const request& asked) const {
  return known.grain && asked.wanted.destination != 0 &&
         asked.wanted.destination != view_.self().incarnation;
}

void grain_host::move_on_request(const std::string& name, request asked) {
  auto& known = records_.at(name);
  const auto& type = known.grain->type;
  const bool is_for_method = asked.has_looked_for_method;
  auto to = place(type, false, asked.wanted);
  if (departure_) {
    to = unavailable("is stopping");
  } else if (!has_store()) {
    to = without_store();
  } else if (type.options.saving == saving::never && !is_for_method) {
    to = fail(errc::unsupported,
              fmt::format("{} has saving::never, so a move would lose its state", name));
  }
  if (!to) {
    asked.respond(std::move(to.error()));
    return;
  }
  known.waiting.push_back(std::move(asked));
  begin_move(name, {std::move(*to), !is_for_method}, true);
}

void grain_host::begin_move(const std::string& name, move_order order, bool is_forced) {
  auto& known = records_.at(name);
  if (known.move) {
    return;
  }
  known.move = std::make_unique<move_order>(std::move(order));
  known.settled_at = os::now();
  known.grain->members.front()->move(is_forced, leaving_patience,
                                     self_.callback(&grain_host::on_stayed, name, known.epoch));
}

void grain_host::on_stayed(const std::string& name, messages::revision epoch, const error& cause) {
  const auto found = records_.find(name);
  if (found == records_.end() || found->second.epoch != epoch) {
    return;
  }
  auto& known = found->second;
  known.move.reset();
  std::erase_if(known.waiting, [&](const request& asked) {
    if (asked.wanted.destination != 0) {
      asked.respond(cause);
    }
    return asked.wanted.destination != 0;
  });
}

void grain_host::hand_over(const std::string& name) {
  const auto& known = records_.at(name);
  const auto& to = known.move->to;
  node_info taker;
  taker.address = to.address;
  taker.incarnation = to.incarnation;
  messages::locate_grain offer{
      .name = name, .device = to.device, .destination = to.incarnation, .handover = known.epoch};
  if (known.move->pins || known.is_pinned) {
    offer.near = {to.incarnation, to.device.value_or(0)};
  }
  ++releasing_;
  client::hosting::locate_at(*own_client_, taker, std::move(offer))
      .within(handover_patience)
      .on_ready(self_.callback(&grain_host::on_handed_over, name));
}

void grain_host::on_handed_over(const std::string& name,
                                const result<messages::grain_location>& answer) {
  --releasing_;
  auto& known = records_.at(name);
  if (answer && answer->ticket.entry != 0) {
    residents_.count_move(*type_of(name));
    conclude(name, messages::grain_location{answer->address, answer->incarnation});
  } else {
    release(name, known.epoch, entry_fate::to_remove);
  }
}

bool grain_host::lacks_method(const grain_type& type, const request& asked) {
  const auto& method = asked.wanted.method;
  return !method.empty() && !messages::is_library_type(type.name) && !asked.has_looked_for_method &&
         std::ranges::count(type.behaviour.methods, method, &detail::grain_method::name) == 0;
}

void grain_host::find_method(const grain_type& type, const messages::locate_grain& wanted,
                             method_handler done) {
  if (!is_hosted_elsewhere(type, true)) {
    on_methods_read(&type, wanted, done, net::grain_listing{});
  } else if (!has_store()) {
    on_methods_read(&type, wanted, done, without_store());
  } else {
    node_.directory.read_loads(
        self_.callback(&grain_host::on_methods_read, &type, wanted, std::move(done)));
  }
}

void grain_host::on_methods_read(const grain_type* type, const messages::locate_grain& wanted,
                                 const method_handler& done,
                                 const result<net::grain_listing>& found) {
  if (!found && type->options.workers == 0) { // Workers go on without the store.
    done(fail(found.error()));
    return;
  }
  const auto method = net::method_id(type->name, wanted.method);
  auto members = view_.members();
  std::erase_if(members, [&](const node_info& member) {
    return !found || std::ranges::none_of(found->loads, [&](const net::node_load& each) {
      return each.incarnation == member.incarnation &&
             std::ranges::binary_search(each.methods, method);
    });
  });
  auto elsewhere = placer_.place(wanted, type->options.needs, type->options.placement, members,
                                 residents_.load());
  if (!elsewhere) {
    tickets_.note_missing_everywhere(method);
    elsewhere.error().code = errc::unknown_method;
  }
  done(std::move(elsewhere));
}

void grain_host::judge_unknown_method(const grain_type* type, const std::string& method,
                                      error refusal, responder respond) {
  find_method(*type, {.name = type->name + "/", .method = method},
              [refusal = std::move(refusal), respond = std::move(respond)](const auto& elsewhere) {
                const bool is_final = !elsewhere && elsewhere.error().code == errc::unknown_method;
                respond(messages::grain_answer{{}, refusal, !is_final});
              });
}

void grain_host::follow_method(request asked, result<messages::grain_location> elsewhere) {
  asked.has_looked_for_method = true;
  if (!elsewhere && elsewhere.error().code != errc::unknown_method) {
    asked.respond(std::move(elsewhere.error()));
    return;
  }
  if (elsewhere && type_of(asked.wanted.name)->options.workers != 0) {
    asked.respond(std::move(*elsewhere));
    return;
  }
  if (elsewhere) {
    asked.wanted.destination = elsewhere->incarnation;
    asked.wanted.device.reset();
  }
  serve(std::move(asked));
}

} // namespace gpubridge::actors
