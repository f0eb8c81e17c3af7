#include "node/process/roles.hpp"

#include <fmt/core.h>

#include "node/http/routes.hpp"
#include "node/process/device_plan.hpp"
#include "node/process/gpu_supervisor.hpp"
#include "node/server.hpp"
#include "os/log.hpp"

namespace gpubridge::node {

namespace {

server_options to_server_options(const node_settings& settings) {
  server_options options;
  options.resources = settings.resources;
  options.listen = settings.listen;
  options.advertise = settings.advertise;
  options.tls_dir = settings.tls_dir;
  options.insecure = settings.insecure;
  options.offers_ucx = settings.offers_ucx;
  options.join = settings.join;
  options.etcd = settings.etcd;
  options.join_time = settings.join_time;
  options.drain_time = settings.drain_time;
  options.read_dir = settings.read_dir;
  options.write_dir = settings.write_dir;
  options.node_timeout = settings.node_timeout;
  return options;
}

/// A child listens and is advertised on its parent's host, and joins the parent.
node_settings child_settings(node_settings settings, const std::string& parent_address) {
  const auto host = settings.listen.substr(0, settings.listen.rfind(':'));
  settings.listen = fmt::format("{}:{}", host, settings.child_ports.first);
  if (!settings.advertise.empty()) {
    settings.advertise = parent_address.substr(0, parent_address.rfind(':'));
  }
  settings.join = settings.etcd.endpoints.empty() ? parent_address : "";
  settings.http.clear();
  return settings;
}

void warn_of_risks(const server_options& options, const std::string& address) {
  if (options.offers_ucx) {
    os::log_warning("UCX is on: it neither authenticates nor encrypts, so whoever reaches the "
                    "interface of " +
                    address + " can read and alter bulk data");
  }
}

/// A grain that could not be saved may never return from its method, and so keep the process from
/// ending in the usual way.
result<void> drain(server& node, shutdown_watch& shutdown) {
  auto drained = node.drain([&] { shutdown.note_progress(); });
  if (!drained) {
    shutdown.note_failure(drained.error().message);
  }
  return drained;
}

result<http::port> open_http_port(const node_settings& settings) {
  return settings.http.empty()
             ? http::port{}
             : http::open_port(settings.http, settings.insecure_http || settings.insecure);
}

result<void> serve_as_parent(const orders& wanted, shutdown_watch& shutdown,
                             const announcer& announce) {
  const auto command = own_command();
  if (!command) {
    return fail(command.error());
  }
  auto http_port = open_http_port(wanted.settings);
  if (!http_port) {
    return fail(http_port.error());
  }
  const auto& named = wanted.settings.resources.devices;
  const auto probed = named.empty() ? probe_gpus(*command) : std::vector<std::string>();
  const auto plan =
      named.empty() ? plan_all_devices(0, wanted.share) : plan_named_devices(named, wanted.share);
  if (!plan) {
    return fail(plan.error());
  }

  auto options = to_server_options(wanted.settings);
  options.resources.devices = plan->own;
  options.expects_grains = wanted.expects_grains;
  const bool has_children = !plan->gpus.empty() || (probed && !probed->empty());
  options.is_starting = has_children;
  const auto started = server::start(options);
  if (!started) {
    return fail(started.error());
  }
  server& node = **started;
  shutdown.set_grace(stop_grace(role::parent, options.drain_time));
  warn_of_risks(options, node.address());

  gpu_supervisor children(
      {.command = *command,
       .settings = child_settings(wanted.settings, node.address()),
       .parent = node.address(),
       .named = plan->gpus,
       .probed = probed,
       .share = wanted.share,
       .on_problems = [&node](auto problems) { node.report_problems(std::move(problems)); },
       .on_progress = [&shutdown] { shutdown.note_progress(); }},
      shutdown.requested());
  const report serving{.address = node.bound_address(),
                       .http_address = http_port->listener.address};
  std::optional<http::routes> routes;
  if (http_port->listener.socket) {
    routes.emplace(std::move(*http_port), node.open_client(), node.address(),
                   [&children] { return children.addresses(); });
  }
  auto outcome = children.await_first_starts();
  if (outcome && !shutdown.requested().is_set()) {
    if (has_children) {
      node.report_started();
    }
    if (routes) {
      routes->on_started();
    }
    announce(serving);
    shutdown.requested().wait();
  }
  shutdown.requested().set();
  // Also after a start that was cut short: the node has been a member, and may have taken calls.
  auto own = drain(node, shutdown);
  auto theirs = children.await_stops();
  if (!own && !theirs) {
    own.error().message += "; " + theirs.error().message;
  }
  return outcome.and_then([&] { return own; }).and_then([&] { return theirs; });
}

/// The CUDA GPU that a child has opened, or none.
std::vector<std::string> served_uuids(const orders& wanted) {
  if (!wanted.gpu_uuid.empty()) {
    return {wanted.gpu_uuid};
  }
  const auto& name = wanted.settings.resources.devices.front();
  if (!device_ordinal(name, "cuda")) {
    return {};
  }
  return {uuid_of(name, list_gpus_here().value_or(std::vector<std::string>()))};
}

result<void> serve_gpu(const orders& wanted, shutdown_watch& shutdown, const announcer& announce) {
  auto options = to_server_options(wanted.settings);
  options.last_port = wanted.settings.child_ports.last;
  options.gpu_uuid = wanted.gpu_uuid;
  options.parent = wanted.parent;
  std::atomic<bool> is_lost = false;
  options.on_device_lost = [&](const error& cause) {
    is_lost = true;
    announce(fail(cause));
    shutdown.set_grace(stop_grace(role::gpu, {}));
    shutdown.expect_hang(); // Only the end of the process stops a kernel that still runs.
    shutdown.requested().set();
    is_lost.notify_one();
  };
  std::function<void()> give_up;
  std::atomic<bool> is_overdue = false;
  options.on_device_overdue = [&](std::function<void()> lose_device) {
    give_up = std::move(lose_device);
    is_overdue = true;
    shutdown.requested().set();
  };
  return server::start(options).and_then([&](const std::unique_ptr<server>& node) {
    shutdown.set_grace(
        stop_grace(role::gpu, is_lost ? std::chrono::milliseconds() : options.drain_time));
    announce(report{.address = node->address(), .gpu_uuids = served_uuids(wanted)});
    shutdown.requested().wait();
    auto drained = is_lost ? result<void>() : drain(*node, shutdown);
    if (is_overdue) {
      if (!drained) {
        os::log_error(drained.error().message);
      }
      give_up();
      is_lost.wait(false);
    }
    return drained;
  });
}

} // namespace

result<void> play_role(const orders& wanted, shutdown_watch& shutdown, const announcer& announce) {
  switch (wanted.part) {
  case role::parent: return serve_as_parent(wanted, shutdown, announce);
  case role::gpu: return serve_gpu(wanted, shutdown, announce);
  case role::probe:
    return list_gpus_here().map([&](const auto& uuids) { announce(report{.gpu_uuids = uuids}); });
  }
  return fail(errc::protocol, "the owner of this process gave it an unknown role");
}

} // namespace gpubridge::node
