#include "client/swarms/coordinator_calls.hpp"

#include <algorithm>

#include "client/grains/admin/node_asker.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "cluster/runtime/timers.hpp"

namespace gpubridge::client {

namespace {

using namespace std::chrono_literals;
namespace protocol = messages::swarm;

/// For a node that has the folder to be listed so.
constexpr unsigned max_list_polls = 100;
constexpr auto list_poll_interval = 10ms;

bool is_host(const node_info& member) {
  return has_own_types(member) && !member.devices.empty();
}

task<bytes> try_once(cluster client, std::string name, const char* method, bytes request,
                     bool looks_for_hosts) {
  if (looks_for_hosts || std::ranges::none_of(handle_access::state(client)->members(), is_host)) {
    unwrap(co_await find_swarm_hosts(client));
  }
  auto calling = client.grain(protocol::type, name).call_by_name(method, std::move(request));
  auto answer = co_await calling;
  co_return std::move(answer).map_error(protocol::without_method);
}

} // namespace

bool may_pass(const error& cause) {
  switch (cause.code) {
  case errc::node_lost:
  case errc::unreachable:
  case errc::device_lost:
  case errc::no_device:
  case errc::unavailable:
  case errc::superseded:
  case errc::rolled_back:
  case errc::overloaded:
  case errc::compiler_crashed: return true;
  default: return false;
  }
}

std::chrono::milliseconds pause_after(unsigned setbacks) {
  return std::min(2ms * (1 << std::min(setbacks, 8U)), 250ms);
}

task<void> find_swarm_hosts(cluster client) {
  auto members = unwrap(co_await client.nodes());
  std::vector<std::pair<std::uint64_t, future<messages::grain_answer>>> asked;
  for (const auto& member : members) {
    if (!is_host(member) && !member.devices.empty() && !member.is_draining) {
      const messages::call_grain call{{}, std::string(protocol::host_swarms), {}};
      asked.emplace_back(
          member.incarnation,
          handle_access::state(client)->connection_to(member)->ask_for<messages::grain_answer>(
              call));
    }
  }
  std::vector<std::uint64_t> awaited;
  error cause{errc::no_device, "none has a device"};
  for (auto& each : asked) {
    if (auto answer = co_await each.second; answer) {
      awaited.push_back(each.first);
    } else if (!may_pass(cause) || cause.code == errc::no_device || may_pass(answer.error())) {
      cause = std::move(answer.error());
    }
  }
  // Or all partitions would go to the first that is listed.
  const auto is_awaited = [&](const node_info& member) {
    return !is_host(member) && std::ranges::count(awaited, member.incarnation) != 0;
  };
  for (unsigned polls = 0; polls < max_list_polls && std::ranges::any_of(members, is_awaited);
       ++polls) {
    if (polls != 0) {
      std::ignore = co_await gpubridge::sleep(list_poll_interval);
    }
    members = unwrap(co_await client.nodes());
  }
  if (awaited.empty() && std::ranges::none_of(members, is_host)) {
    cause.message = "no node can host a swarm: " + cause.message;
    throw bad_result(std::move(cause));
  }
}

task<bytes> insist(cluster client, std::string name, const char* method, bytes request) {
  const auto& state = *handle_access::state(client);
  const auto patience = net::bounded(state.options().grain_patience);
  const auto began = net::running_time();
  const bool is_first = std::string_view(method) == protocol::open::method;
  for (unsigned setbacks = 0;; ++setbacks) {
    auto trying = try_once(client, name, method, request, is_first && setbacks == 0);
    auto answer = co_await std::move(trying);
    // A client that has never reached its cluster fails at once, as in all other work.
    if (answer || !may_pass(answer.error()) || net::running_time() - began >= patience ||
        (is_first && state.members().empty())) {
      co_return answer;
    }
    std::ignore = co_await gpubridge::sleep(pause_after(setbacks));
  }
}

} // namespace gpubridge::client
