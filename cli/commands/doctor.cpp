#include "cli/commands/command.hpp"
#include "cli/doctor/checks.hpp"
#include "cluster/store/rendezvous_file.hpp"

namespace gpubridge::cli {

namespace {

class doctor_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.setting("--cluster HOST:PORT", node::address(cluster_),
                 "A node of the cluster to check (default: that of --join or --rendezvous)");
    line.heading("A node's settings, to be checked");
    node::add_node_settings(line, settings_);
    line.footer("Examples:\n"
                "  gpubridge doctor\n"
                "  gpubridge doctor --config /etc/gpubridge/node.json --cluster 10.0.0.5:7400");
  }

  bool connects() const override { return false; }

  result<report> execute(session& work) override {
    doctor_report found;
    const auto add = [&](const char* stage, doctor::findings more) {
      std::ranges::move(more, std::back_inserter(found.findings));
      work.end_stage(stage);
    };
    add("toolkit", doctor::check_toolkit());
    add("driver", doctor::check_driver());
    add("devices", doctor::check_devices(settings_));
    add("cache", doctor::check_cache(settings_));
    add("certificates", doctor::check_certificates(settings_));
    add("etcd", doctor::check_etcd(settings_));
    add("cluster", doctor::check_cluster(cluster_.empty() ? own_cluster() : cluster_, settings_));
    return found;
  }

private:
  std::string own_cluster() const {
    return settings_.rendezvous.empty()
               ? settings_.join
               : std::string(net::rendezvous_scheme) + settings_.rendezvous.string();
  }

  std::string cluster_;
  node::node_settings settings_;
};

} // namespace

std::unique_ptr<command> make_doctor_command() {
  return std::make_unique<doctor_command>();
}

} // namespace gpubridge::cli
