#include "node/process/node_settings.hpp"

#include "cluster/transport/sockets.hpp"
#include "node/folders/paths.hpp"
#include "node/process/resource_settings.hpp"
#include "os/text.hpp"

namespace gpubridge::node {

namespace {

result<port_range> parse_port_range(std::string_view text) {
  const auto dash = text.find('-');
  const auto first = parse_count(text.substr(0, dash), 1, 65535);
  const auto last =
      dash == std::string_view::npos ? first : parse_count(text.substr(dash + 1), 1, 65535);
  if (!first || !last || *last < *first) {
    return fail(errc::invalid_argument, "expected rising ports such as 7401-7408");
  }
  return port_range{static_cast<std::uint16_t>(*first), static_cast<std::uint16_t>(*last)};
}

result<std::string> parse_advertised(const std::string& text) {
  return net::advertised_endpoint(text, "localhost:0").map([&](const auto&) { return text; });
}

result<std::string> parse_http_address(const std::string& text) {
  const auto colon = text.rfind(':');
  auto whole =
      colon == 0 || colon == std::string::npos ? "127.0.0.1:" + text.substr(colon + 1) : text;
  if (!net::parse_endpoint(whole)) {
    return fail(errc::invalid_argument, "expected PORT or HOST:PORT");
  }
  return whole;
}

result<bool> is_ucx(std::string_view transport) {
  if (transport != "tcp" && transport != "ucx") {
    return fail(errc::invalid_argument, "expected tcp or ucx");
  }
  return transport == "ucx";
}

/// An empty one comes from a shell variable that is not set, and does not mean the default.
binding folder_for_saves(std::filesystem::path& target) {
  return parsed_by(target, [](const std::string& text) {
    return text.empty() ? fail(errc::invalid_argument, "expected a folder") : path_as_meant(text);
  });
}

binding key_prefix(std::string& target) {
  const auto parse = [](const std::string& text) {
    return check_for_stray_characters(text).map([&] { return text; });
  };
  return binding(parsed_by(target, parse).set, target);
}

binding comma_list(std::vector<std::string>& target) {
  const auto append = [&target](const std::string& text) {
    const auto items = split_at(text, ',');
    target.insert(target.end(), items.begin(), items.end());
    return result<void>();
  };
  return binding(append, {}, binding::arity::many);
}

binding path_list(std::vector<std::filesystem::path>& target) {
  const auto append = [&target](const std::string& text) {
    return path_setting(target.emplace_back()).set(text);
  };
  return binding(append, {}, binding::arity::many);
}

result<collectives> parse_collectives(std::string_view text) {
  if (text != "built-in" && text != "nccl") {
    return fail(errc::invalid_argument, "expected built-in or nccl");
  }
  return text == "nccl" ? collectives::nccl : collectives::built_in;
}

} // namespace

void add_node_settings(command_line& line, node_settings& settings) {
  line.setting("--listen HOST:PORT", address(settings.listen), "Port 0 picks a free one");
  line.setting("--advertise HOST[:PORT]", parsed_by(settings.advertise, parse_advertised),
               "Where others reach the node, as through NAT (default: --listen)");
  line.setting("--join HOST:PORT", address(settings.join),
               "Any node of the cluster; the first omits it, or names itself");
  line.setting("--rendezvous FILE", rendezvous_file(settings.rendezvous),
               "Found or join the cluster that this file on a shared disk names");
  line.setting("--tls-dir DIR", path_setting(settings.tls_dir),
               "Mutual TLS, with what `gpubridge certs` has made");
  line.setting("--insecure", settings.insecure,
               "Listen beyond loopback without it, where anyone may then run code");
  line.setting("--transport tcp|ucx", parsed_by(settings.offers_ucx, is_ucx),
               "For bulk data; UCX needs a trusted network (default: tcp)");
  line.setting("--child-ports FIRST-LAST", parsed_by(settings.child_ports, parse_port_range),
               "For the processes that serve GPUs (default: any free)");
  line.setting("--node-timeout DURATION", settings.node_timeout,
               "Silence after which a peer counts as lost");
  line.setting("--join-time DURATION", settings.join_time,
               "How long to keep trying --join or --etcd; 60s with --rendezvous");
  line.setting("--drain-time DURATION", settings.drain_time,
               "How long stopping may go on without progress");

  line.setting("--read-dir DIR", path_setting(settings.read_dir),
               "The files that clients may have the node load (default: none)");
  line.setting("--write-dir DIR", path_setting(settings.write_dir),
               "Where clients may have the node save arrays, and load them (default: nowhere)");
  line.setting("--plugin LIBRARY.so", path_list(settings.resources.plugins),
               "Native functions that clients may call; repeat it for more");
  line.setting(
      "--collectives built-in|nccl", parsed_by(settings.resources.collectives, parse_collectives),
      "What runs the GPUs' collectives; NCCL's traffic is outside TLS (default: built-in)");
  line.heading("The cluster store and the grains' state");
  line.setting("--data-dir DIR", folder_for_saves(settings.resources.data_dir),
               "The first node's cluster store (default: ~/.local/state/gpubridge/PROGRAM)");
  line.setting("--state-dir DIR", folder_for_saves(settings.resources.state_dir),
               "The grains' large buffers; all nodes share it (default: in --data-dir)");
  line.setting("--in-memory", settings.resources.in_memory,
               "Keep the saves only while the first node runs");
  line.setting("--etcd URL,...", comma_list(settings.etcd.endpoints),
               "Keep the cluster store there, and not on a first node");
  line.setting("--etcd-prefix TEXT", key_prefix(settings.etcd.prefix),
               "Goes before this cluster's keys");
  line.setting("--etcd-shared", settings.etcd.is_shared,
               "Others use that etcd too, so never compact or defragment it");
  line.setting("--etcd-ca FILE", path_setting(settings.etcd.authority),
               "The authority that signs etcd's certificates (default: the system's)");
  line.setting("--etcd-cert FILE", path_setting(settings.etcd.certificate),
               "The certificate that this node shows etcd");
  line.setting("--etcd-key FILE", path_setting(settings.etcd.key), "Its private key");
  line.heading("Watching the node");
  line.setting("--http [HOST:]PORT", parsed_by(settings.http, parse_http_address),
               "Metrics, health checks and a live page; on loopback by default");
  line.setting("--insecure-http", settings.insecure_http,
               "Allow that beyond loopback, where anyone may then read them");
  add_log_settings(line, settings.log);
  add_resource_settings(line, settings.resources);
}

result<void> check_node_settings(const node_settings& settings) {
  if (!settings.tls_dir.empty() && settings.insecure) {
    return fail(errc::invalid_argument, "--tls-dir and --insecure exclude each other");
  }
  if (!settings.etcd.endpoints.empty() && !settings.join.empty()) {
    return fail(errc::invalid_argument, "--join and --etcd exclude each other");
  }
  if (!settings.rendezvous.empty() &&
      (!settings.join.empty() || !settings.etcd.endpoints.empty())) {
    return fail(errc::invalid_argument, "--rendezvous excludes --join and --etcd");
  }
  return {};
}

} // namespace gpubridge::node
