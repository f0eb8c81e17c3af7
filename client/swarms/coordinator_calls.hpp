#pragma once

#include <gpubridge/cluster.hpp>
#include <gpubridge/task.hpp>

#include "client/async/task_home.hpp"
#include "messages/codec.hpp"
#include "messages/swarms.hpp"

namespace gpubridge::client {

/// Whether a swarm's call that has failed so may succeed if it is made again.
bool may_pass(const error& cause);
std::chrono::milliseconds pause_after(unsigned setbacks);

/// Has each member take up the state folder, if it lacks that and can. It fails if none has it
/// then.
task<void> find_swarm_hosts(cluster client);

/// Calls the coordinator of that swarm, again and again while the failure may pass, for as long as
/// the client's `grain_patience`.
task<bytes> insist(cluster client, std::string name, const char* method, bytes request);

template <class Request>
future<typename Request::answer> ask_coordinator(const cluster& client, const std::string& name,
                                                 const Request& request) {
  const task_home::scope anywhere(nullptr);
  return start(insist(client, name, Request::method, messages::encode(request)))
      .transform([](bytes given) {
        return messages::decode<typename Request::answer>(shared_bytes(std::move(given)));
      });
}

} // namespace gpubridge::client
