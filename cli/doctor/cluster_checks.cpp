#include <gpubridge/collective.hpp>
#include <map>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include "cli/doctor/checks.hpp"
#include "cluster/store/keys.hpp"
#include "cluster/transport/bulk_data.hpp"
#include "cluster/transport/shared_memory/shared_memory_link.hpp"
#include "cluster/transport/sockets.hpp"
#include "cluster/transport/tls/credentials.hpp"
#include "node/admission.hpp"
#include "node/http/survey.hpp"

namespace gpubridge::cli::doctor {

namespace {

namespace fs = std::filesystem;
using net::tls::holder;

constexpr std::chrono::days renewal_time{30};

findings check_holder(const node::node_settings& settings, holder kind) {
  const auto& folder = settings.tls_dir;
  const std::string stem = stem_of(kind);
  const auto renew =
      fmt::format("where ca.key is, remove {0}.pem and {0}.key, run `gpubridge certs` "
                  "on that folder, and copy them here with ca.pem",
                  stem);
  const auto loaded = net::tls::credentials::load(folder, kind);
  if (!loaded) {
    return {{"certificates", verdict::failed, loaded.error().message, renew}};
  }
  const auto left = std::chrono::floor<std::chrono::days>((*loaded)->time_left());
  const bool is_due = left < renewal_time;
  findings found{
      {"certificates", is_due ? verdict::warning : verdict::ok,
       fmt::format("{}.pem is good for {} more days", (folder / stem).string(), left.count()),
       is_due ? renew : ""}};
  const auto where = net::advertised_endpoint(settings.advertise, settings.listen);
  if (kind == holder::node && where && where->host != "0.0.0.0" && where->host != "::") {
    if (const auto covered = (*loaded)->check_serves_at(where->host); !covered) {
      found.push_back({"certificates", verdict::failed, covered.error().message,
                       renew + "; name this host with --host"});
    }
  }
  const auto key = folder / (stem + ".key");
  if (std::error_code gone;
      (fs::status(key, gone).permissions() & fs::perms::others_read) != fs::perms::none) {
    found.push_back(
        {"certificates", verdict::warning, "anyone can read " + key.string(), "chmod 600 it"});
  }
  return found;
}

std::string remedy_for(const error& failure) {
  if (failure.code == errc::not_trusted) {
    return "give both sides a --tls-dir that one `gpubridge certs` made";
  }
  if (failure.code == errc::protocol) {
    return "run one version of gpubridge on both sides";
  }
  return "see that the node runs, that no firewall blocks its port, and that its --listen or "
         "--advertise is an address which this machine can reach";
}

/// Sends some data there and back, until the quickest path has had time to open.
finding check_bulk_path(const node_info& member, const cluster& nodes) {
  const auto commands = nodes.device({.node = member.address}).queue();
  std::vector<std::uint32_t> pattern(messages::chunk_bytes / sizeof(std::uint32_t));
  std::iota(pattern.begin(), pattern.end(), 1);
  messages::bulk_statistics before{};
  for (int turn = 0; turn < 3; ++turn) {
    before = net::counted_bulk_bytes();
    const auto back = commands.download(commands.upload(pattern)).get();
    if (back != pattern) {
      return {"bulk data", back ? verdict::failed : verdict::warning,
              back ? member.address + " sends back other data than it got" : back.error().message,
              "see the log of that node"};
    }
  }
  const auto has_used = [&, after = net::counted_bulk_bytes()](messages::bulk_path path) {
    return after.at(static_cast<std::size_t>(path)) > before.at(static_cast<std::size_t>(path));
  };
  const auto path = has_used(messages::bulk_path::ucx) ? "UCX"
                    : has_used(messages::bulk_path::shared_memory)
                        ? "shared memory"
                        : "the socket, as " + net::last_shared_memory_refusal();
  return {"bulk data", verdict::ok, fmt::format("goes to {} by {}", member.address, path)};
}

/// Has the GPUs of each machine sum a buffer, and all that use NCCL, so that their paths are tried.
findings check_collectives(const std::vector<node_info>& members, const cluster& nodes) {
  std::map<std::string, std::vector<member>> groups;
  const std::vector<std::uint32_t> ones(messages::chunk_bytes, 1);
  for (const auto& each : members) {
    for (const auto& gpu : each.devices) {
      if (!gpu.machine.empty() && !each.is_draining) {
        const auto commands = nodes.device({.name = gpu.name, .node = each.address}).queue();
        groups[gpu.uses_nccl ? "" : gpu.machine].push_back({commands, commands.upload(ones)});
      }
    }
  }
  findings found;
  for (const auto& [machine, group] : groups) {
    all_reduce(group, reduce_op::sum);
    const auto& [commands, data] = group.back();
    const auto sums = commands.download(buffer<std::uint32_t>(data)).get();
    if (sums != std::vector(ones.size(), static_cast<std::uint32_t>(group.size()))) {
      found.push_back({"GPU paths", verdict::failed,
                       sums ? "an all-reduce gives wrong sums" : sums.error().message,
                       "see the logs of the nodes"});
    }
  }
  return found;
}

findings report_gpu_paths(const cluster& nodes) {
  findings found;
  for (const auto& [process, node, counts] : node::http::survey_cluster(nodes)) {
    for (std::size_t index = 0; counts && index < counts->devices.size(); ++index) {
      const auto gpu = node.devices.at(index).name + " at " + node.address;
      std::vector<std::string> taken;
      for (std::size_t path = 0; const auto& report : counts->devices[index].paths) {
        const auto* const name = messages::fast_path_names.at(path++);
        if (report.fallbacks != 0) {
          found.push_back(
              {"GPU paths", verdict::warning,
               fmt::format("{} has done without {}, as {}", gpu, name, report.reason),
               "the work is right but slower; data-paths.md says what each path needs"});
        } else if (report.uses != 0) {
          taken.emplace_back(name);
        }
      }
      if (!taken.empty()) {
        found.push_back(
            {"GPU paths", verdict::ok, fmt::format("{} uses {}", gpu, fmt::join(taken, ", "))});
      }
    }
  }
  return found;
}

findings check_member(const node_info& member, const client_options& options) {
  if (const auto reached = connect(member.address, options).ready().get(); !reached) {
    return {{"cluster", verdict::failed, reached.error().message, remedy_for(reached.error())}};
  }
  findings found;
  const auto there = "run `gpubridge doctor` on the machine of " + member.address;
  for (const auto& problem : member.problems) {
    found.push_back({"cluster", verdict::failed, member.address + ": " + problem, there});
  }
  for (const auto& each : member.devices) {
    if (each.is_lost) {
      found.push_back(
          {"cluster", verdict::failed, member.address + " has lost " + each.name, there});
    }
  }
  return found;
}

} // namespace

findings check_certificates(const node::node_settings& settings) {
  const auto* const make = "run `gpubridge certs DIR`, and give that folder as --tls-dir";
  if (settings.tls_dir.empty()) {
    return {settings.insecure
                ? finding{"certificates", verdict::warning,
                          "with --insecure, whoever reaches the node can run code on it", make}
                : finding{"certificates", verdict::skipped, "no --tls-dir was given"}};
  }
  findings found;
  for (const auto kind : {holder::node, holder::client}) {
    if (std::error_code absent;
        fs::exists(settings.tls_dir / (stem_of(kind) + std::string(".pem")), absent)) {
      std::ranges::move(check_holder(settings, kind), std::back_inserter(found));
    }
  }
  if (found.empty()) {
    return {{"certificates", verdict::failed,
             settings.tls_dir.string() + " has neither node.pem nor client.pem", make}};
  }
  return found;
}

findings check_etcd(const node::node_settings& settings) {
  findings found;
  for (const auto& endpoint : settings.etcd.endpoints) {
    auto alone = settings.etcd;
    alone.endpoints = {endpoint};
    const auto read = net::open_etcd_store(std::move(alone)).and_then([](const auto& store) {
      return node::outcome_of<messages::store_view>(
                 [&](auto done) { store->run({.reads = {net::keys::format}}, std::move(done)); })
          .get();
    });
    found.push_back(read ? finding{"etcd", verdict::ok, endpoint + " answers"}
                         : finding{"etcd", verdict::failed, read.error().message,
                                   "see that etcd runs there and has a majority, and check "
                                   "--etcd-ca, --etcd-cert and --etcd-key"});
  }
  return found;
}

findings check_cluster(const std::string& address, const node::node_settings& settings) {
  if (address.empty()) {
    return {{"cluster", verdict::skipped, "no --cluster or --join was given"}};
  }
  const client_options options{.timeout = 2 * settings.node_timeout,
                               .node_timeout = settings.node_timeout,
                               .tls_dir = settings.tls_dir};
  const auto nodes = connect(address, options);
  const auto members = nodes.ready().get().and_then([&] { return nodes.nodes().get(); });
  if (!members) {
    return {{"cluster", verdict::failed, members.error().message, remedy_for(members.error())}};
  }
  findings found;
  std::set<std::string> compilers;
  for (const auto& member : *members) {
    std::ranges::move(check_member(member, options), std::back_inserter(found));
    compilers.insert(member.compiler);
  }
  compilers.erase("");
  if (compilers.empty()) {
    found.push_back({"cluster", verdict::failed, "no node has a compiler",
                     "install the CUDA Toolkit on one of them, and restart it"});
  } else if (compilers.size() > 1) {
    found.push_back(
        {"cluster", verdict::warning,
         fmt::format("the nodes have {} different compilers, and each compiles for itself",
                     compilers.size()),
         "install one toolkit and one gpubridge everywhere; `gpubridge status` lists them"});
  }
  if (found.empty()) {
    found.push_back({"cluster", verdict::ok,
                     fmt::format("all members answer: {} through {}", members->size(), address)});
    for (const auto& member : *members) {
      if (!member.devices.empty() && !member.is_draining) {
        found.push_back(check_bulk_path(member, nodes));
      }
    }
    std::ranges::move(check_collectives(*members, nodes), std::back_inserter(found));
    std::ranges::move(report_gpu_paths(nodes), std::back_inserter(found));
  }
  return found;
}

} // namespace gpubridge::cli::doctor
