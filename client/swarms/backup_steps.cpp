#include "client/swarms/backup_steps.hpp"

#include <gpubridge/grain_admin.hpp>

#include "client/swarms/coordinator_calls.hpp"
#include "os/ids.hpp"

namespace gpubridge::client {

namespace protocol = messages::swarm;

swarm_holds::swarm_holds(cluster client, std::chrono::milliseconds patience)
    : client_(std::move(client)), token_(os::random_number(1)) {
  grain_query query{protocol::type};
  do {
    auto page = unwrap(grain_admin(client_, patience).list(query).get());
    for (const auto& each : page.grains) {
      if (each.is_saved && each.damage.empty()) {
        records_[each.key] =
            unwrap(ask_coordinator(client_, each.key, protocol::hold{token_}).get());
      }
    }
    query.after = std::move(page.next);
  } while (!query.after.empty());
  std::erase_if(records_, [](const auto& each) { return each.second.empty(); });
}

swarm_holds::~swarm_holds() {
  for (const auto& [name, record] : records_) { // Otherwise the hold ends after a day.
    std::ignore = ask_coordinator(client_, name, protocol::release{token_})
                      .within(std::chrono::seconds(1))
                      .get();
  }
}

std::map<std::string, std::string> swarm_holds::release() {
  std::map<std::string, std::string> records;
  while (!records_.empty()) {
    auto next = records_.extract(records_.begin());
    if (!unwrap(ask_coordinator(client_, next.key(), protocol::is_held{token_}).get())) {
      throw bad_result({errc::unavailable, "the swarm " + next.key() +
                                               " has not kept its checkpoint for this backup"});
    }
    unwrap(ask_coordinator(client_, next.key(), protocol::release{token_}).get());
    records.emplace(protocol::type + ("/" + next.key()), std::move(next.mapped()));
  }
  return records;
}

void prepare_to_restore(const cluster& client, const std::vector<std::string>& names,
                        bool replaces) {
  if (names.empty()) {
    return;
  }
  unwrap(start(find_swarm_hosts(client)).get());
  for (const auto& name : replaces ? names : std::vector<std::string>()) {
    // One that is damaged cannot run, and is replaced like any grain.
    if (auto removed = ask_coordinator(client, name, protocol::remove()).get();
        !removed && removed.error().code != errc::corrupt) {
      throw bad_result(std::move(removed.error()));
    }
  }
}

} // namespace gpubridge::client
