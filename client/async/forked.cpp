// The parent's handles in a forked child. They never touch what they named: each stands for a
// handle of its kind on a cluster that could not be reached.

#include "client/async/forked.hpp"

#include <set>
#include <tuple>

#include <gpubridge/collective.hpp>
#include <gpubridge/stream.hpp>
#include <gpubridge/swarm.hpp>

#include "client/session/handle_access.hpp"
#include "client/session/open_cluster.hpp"
#include "os/fork.hpp"

namespace gpubridge::detail {

namespace {

using namespace client;

template <class... Handles>
auto states_of(const Handles&... handles) {
  return std::tuple(handle_access::state(handles)...);
}

auto states_on(const cluster& nodes) {
  const auto commands = nodes.device().queue();
  const auto code = nodes.compile("__global__ void none() {}");
  return std::tuple_cat(
      states_of(nodes, commands.device(), commands, commands.allocate<int>(0), commands.barrier(),
                code, code.entry("none"), nodes.scatter<std::uint8_t>({}),
                nodes.replicate<std::uint8_t>({}), nodes.reducer(dtype::u8, reduce_op::sum),
                nodes.grain("forked", ""), nodes.swarm("forked"),
                record({&commands, 1}, [](const group_recorder&) {}),
                pipeline<std::uint8_t>(nodes).into([](const std::vector<std::uint8_t>&) {})),
      std::tuple(failed_trace(forked_error())));
}

struct failed_states {
  cluster nodes = failed_cluster(forked_error());
  decltype(states_on(nodes)) all = states_on(nodes);
};

struct parents_states {
  std::mutex mutex;
  std::set<std::shared_ptr<const void>> all;
};

} // namespace

template <class State>
const std::shared_ptr<State>& forked_state() {
  return std::get<std::shared_ptr<State>>(os::per_process<failed_states>().all);
}

template const std::shared_ptr<array_state>& forked_state();
template const std::shared_ptr<cluster_state>& forked_state();
template const std::shared_ptr<device_state>& forked_state();
template const std::shared_ptr<event_state>& forked_state();
template const std::shared_ptr<grain_route>& forked_state();
template const std::shared_ptr<group_list_state>& forked_state();
template const std::shared_ptr<kernel_state>& forked_state();
template const std::shared_ptr<program_state>& forked_state();
template const std::shared_ptr<queue_state>& forked_state();
template const std::shared_ptr<reducer_state>& forked_state();
template const std::shared_ptr<remote_resource>& forked_state();
template const std::shared_ptr<replica_set>& forked_state();
template const std::shared_ptr<stream_state>& forked_state();
template const std::shared_ptr<swarm_sender>& forked_state();
template const std::shared_ptr<trace_state>& forked_state();

void leave_to_parent(std::shared_ptr<const void> inherited) {
  auto& [mutex, all] = os::per_process<parents_states>();
  const std::scoped_lock lock(mutex);
  all.insert(std::move(inherited));
}

} // namespace gpubridge::detail
