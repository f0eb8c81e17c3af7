#include "cli/commands/command.hpp"
#include "cluster/transport/tls/authority.hpp"

namespace gpubridge::cli {

namespace {

constexpr unsigned max_days = 36'500;

class certs_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.positional("DIR", folder_, "Gets what it lacks; no file is ever replaced").required();
    line.option("--host NAME", order_.hosts,
                "A name or address at which the nodes may serve; may be repeated (default: any)");
    line.option("--days N", node::binding(days_, 1, max_days),
                "How long the nodes' and the clients' certificates last");
    line.footer("Examples:\n"
                "  gpubridge certs tls\n"
                "  gpubridge certs tls --host 10.0.0.5 --host '*.gpu.example.com' --days 90");
  }

  bool connects() const override { return false; }

  result<report> execute(session& /*work*/) override {
    order_.lifetime = std::chrono::days(days_);
    return net::tls::issue_certificates(folder_, order_).map([](auto files) -> report {
      return certs_report{std::move(files)};
    });
  }

private:
  std::filesystem::path folder_;
  net::tls::certificate_order order_;
  std::uint64_t days_ = std::chrono::floor<std::chrono::days>(order_.lifetime).count();
};

} // namespace

std::unique_ptr<command> make_certs_command() {
  return std::make_unique<certs_command>();
}

} // namespace gpubridge::cli
