#include "tests/node/paths/gpu_cluster.hpp"

#include <algorithm>
#include <csignal>
#include <random>

#include <unistd.h>

#include "node/http/survey.hpp"

namespace gpubridge::test {

namespace {

using buffers = std::vector<any_buffer>;

const words node_command = split("node --listen 127.0.0.1:0");
const std::vector<int> shown_log{-1, captured, STDERR_FILENO};

/// Slice N of buffer N. The first is empty, and each is longer than the one before.
buffers unequal_parts(const buffers& wholes) {
  const auto width = size_of(wholes[0].type());
  const auto border = [&, count = wholes[0].size_bytes() / width](std::size_t rank) {
    return count * (rank * rank - rank) / (wholes.size() * (wholes.size() - 1)) * width;
  };
  buffers parts;
  for (std::size_t rank = 0; rank < wholes.size(); ++rank) {
    parts.push_back(wholes[rank].slice_bytes(border(rank), border(rank + 1) - border(rank)));
  }
  return parts;
}

} // namespace

collective all_reduce_in_place(reduce_op op) {
  return [op](const group_recorder& all, const buffers& in, auto&) { all.all_reduce(in, op); };
}

std::vector<collective_case> all_collectives(reduce_op op) {
  using all = const group_recorder&;
  using list = const buffers&;
  return {
      {"all_reduce in place", all_reduce_in_place(op)},
      {"all_reduce", [op](all to, list in, list out) { to.all_reduce(in, op, out); }},
      {"reduce", [op](all to, list in, list) { to.reduce(in, op, 1); }},
      {"reduce_scatter in place", [op](all to, list in, list) { to.reduce_scatter(in, op); }},
      {"reduce_scatter",
       [op](all to, list in, list out) { to.reduce_scatter(in, op, unequal_parts(out)); }},
      {"broadcast", [](all to, list in, list) { to.broadcast(in, 1); }},
      {"all_gather in place", [](all to, list in, list) { to.all_gather(in); }},
      {"all_gather", [](all to, list in, list out) { to.all_gather(out, unequal_parts(in)); }},
      {"all_to_all in place", [](all to, list in, list) { to.all_to_all(in); }},
      {"all_to_all", [](all to, list in, list out) { to.all_to_all(in, out); }},
      {"gather", [](all to, list in, list out) { to.gather(unequal_parts(in), out[0], 0); }},
      {"scatter", [](all to, list in, list out) { to.scatter(unequal_parts(out), in[0], 0); }},
  };
}

std::vector<bytes> outcome_of(const std::vector<queue>& queues, dtype type, std::size_t count,
                              const collective& record) {
  std::mt19937_64 random(count);
  buffers inputs;
  buffers results;
  for (const auto& each : queues) {
    std::vector<std::uint64_t> bits((count * size_of(type) + 7) / 8);
    std::ranges::generate(bits, std::ref(random));
    inputs.push_back(each.allocate(type, count));
    each.write(inputs.back(), shared_bytes(std::move(bits)).slice(0, count * size_of(type)));
    results.push_back(each.allocate(type, count));
  }
  const auto list =
      gpubridge::record(queues, [&](const group_recorder& all) { record(all, inputs, results); });
  must(list.repeat({.at_most = 1}).get());
  std::vector<bytes> found;
  found.reserve(2 * queues.size());
  for (std::size_t rank = 0; rank < queues.size(); ++rank) {
    for (const auto& each : {inputs[rank], results[rank]}) {
      must(queues[rank].read(each, found.emplace_back(each.size_bytes()), nullptr).get());
    }
  }
  return found;
}

messages::device_statistics statistics_of(const cluster& client, const device& gpu) {
  messages::device_statistics found;
  // A survey gives a loaded node only a second.
  REQUIRE(eventually([&] {
    for (const auto& [process, node, counts] : node::http::survey_cluster(client)) {
      const auto own = std::ranges::find(node.devices, gpu.info());
      if (counts && own != node.devices.end()) {
        found = counts->devices.at(own - node.devices.begin());
        return true;
      }
    }
    return false;
  }));
  return found;
}

messages::path_report report_of(const cluster& client, const device& gpu,
                                messages::fast_path path) {
  return statistics_of(client, gpu).paths.at(static_cast<std::size_t>(path));
}

gpu_cluster::~gpu_cluster() {
  // What a test has left paused or stuck would not stop.
  for (const auto& each : nodes) {
    for (const auto process : descendants_of(each.id())) {
      ::kill(process, SIGKILL);
    }
  }
}

void gpu_cluster::add_gpu(const std::string& name, const words& environment, const words& flags) {
  const auto place = nodes.empty() ? words{"--in-memory"} : words{"--join", address};
  auto& started = nodes.emplace_back(words{built_program("gpubridge")} + node_command + flags +
                                         place + words{"--devices", name},
                                     shown_log, environment);
  if (const auto serving = started.address(); address.empty()) {
    address = serving;
    client = connect(address, {.timeout = patience});
  }
  REQUIRE(eventually([&] {
    for (const auto& node : must(client.nodes().get())) {
      const auto is_there = [&](const device& each) { return each.info().node == node.address; };
      if (!node.devices.empty() && node.devices[0].name == name &&
          std::ranges::none_of(gpus, is_there)) {
        gpus.push_back(client.device({.name = name, .node = node.address}));
        return true;
      }
    }
    return false;
  }));
}

std::vector<queue> gpu_cluster::gpu_queues() const {
  std::vector<queue> queues;
  std::ranges::transform(gpus, std::back_inserter(queues), [](auto& gpu) { return gpu.queue(); });
  return queues;
}

bool gpu_cluster::agrees_with_host(dtype type, std::size_t count, const collective& record) const {
  std::vector<queue> on_host;
  std::generate_n(std::back_inserter(on_host), gpus.size(), [&] { return gpus[0].queue(); });
  return outcome_of(gpu_queues(), type, count, record) == outcome_of(on_host, type, count, record);
}

pid_t gpu_cluster::process_of(std::size_t gpu) const {
  const auto all = must(client.nodes().get());
  const auto found = std::ranges::find(all, gpus.at(gpu).info().node, &node_info::address);
  REQUIRE(found != all.end());
  return static_cast<pid_t>(found->process_id);
}

std::string gpu_cluster::output_of(const std::string& command) const {
  return running_program(words{built_program("gpubridge")} + split(command) +
                         words{"--cluster", address})
      .finish()
      .out;
}

} // namespace gpubridge::test
