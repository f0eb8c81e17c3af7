#include "node/folders/format.hpp"

#include <fmt/core.h>

#include "cluster/store/keys.hpp"
#include "node/folders/store_calls.hpp"

namespace gpubridge::node {

namespace {

using messages::store_entry;

constexpr std::string_view old_format = "1";

/// A new store has no value, and the revision 0.
result<store_entry> read_format(net::store& shared) {
  return transact(shared, {.reads = {net::keys::format}})
      .and_then([](const messages::store_view& view) -> result<store_entry> {
        if (view.entries.empty()) {
          return {};
        }
        const auto& found = view.entries.front();
        if (found.value != old_format && found.value != net::keys::format_version) {
          return fail(errc::unsupported,
                      fmt::format("the cluster store has format {}, and this release reads {}",
                                  found.value, net::keys::format_version));
        }
        return found;
      });
}

/// In whichever version of the protocol.
bool answers_at(const std::string& address, const net::remote_store::dialer& dial) {
  const auto reply = net::ask_once(dial(address), messages::find_store{});
  const auto* const failure = std::get_if<error>(&reply);
  return failure == nullptr || failure->code != errc::unreachable;
}

} // namespace

result<void> check_format(net::store& shared) {
  return read_format(shared).map([](const store_entry&) {});
}

result<void> check_for_old_members(net::store& shared, const std::string& own_address,
                                   const net::remote_store::dialer& dial) {
  const auto view = transact(
      shared, {.reads = {net::keys::format}, .prefixes = {net::keys::members, net::keys::load}});
  if (!view) {
    return fail(view.error());
  }
  if (const auto* format = view->find(net::keys::format); !format || format->value != old_format) {
    return {};
  }
  // An embedded store forgets its members when it is closed, but keeps the load of those with
  // grains.
  for (const auto& entry : std::span(view->entries).subspan(1)) {
    const auto address = entry.key.substr(entry.key.find('/') + 1);
    if (entry.key.starts_with(net::keys::members) ||
        (address != own_address && answers_at(address, dial))) {
      return fail(errc::unavailable,
                  fmt::format("the cluster store has format {}, which this release upgrades only "
                              "when all nodes of the earlier one have stopped, and {} still runs",
                              old_format, address));
    }
  }
  return {};
}

result<void> settle_format(net::store& shared, std::span<const messages::lease_id> old_leases) {
  const auto found = read_format(shared);
  if (!found || found->value == net::keys::format_version) {
    return found.map([](const store_entry&) {});
  }
  for (const auto id : old_leases) {
    const auto revoked = os::await(outcome_of<messages::lease_status>([&](const auto& done) {
      shared.lease({messages::lease_request::action::revoke, id}, done);
    }));
    if (!revoked) {
      return fail(revoked.error());
    }
  }
  return transact(shared, {.conditions = {{net::keys::format, found->changed}},
                           .changes = {{net::keys::format, net::keys::format_version}}})
      .and_then([&](const messages::store_view& view) {
        return view.applied ? result<void>()
                            : read_format(shared).and_then([](const store_entry& now) {
                                return now.value == net::keys::format_version
                                           ? result<void>()
                                           : fail(errc::unavailable,
                                                  "a node of an earlier release has just joined");
                              });
      });
}

} // namespace gpubridge::node
