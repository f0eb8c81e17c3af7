#include "node/http/routes.hpp"

#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "node/http/health.hpp"
#include "node/http/metrics.hpp"
#include "node/http/overview.hpp"

namespace gpubridge::node::http {

std::string_view page_text();

routes::routes(port opened, cluster client, std::string address,
               std::function<child_addresses()> children)
    : client_(std::move(client)), address_(std::move(address)), children_(std::move(children)),
      server_(std::move(opened), std::bind_front(&routes::answer, this)) {}

void routes::on_started() {
  // News of the last child may still be on its way. If the store is down, the checks will say so.
  [[maybe_unused]] const auto members = client_.nodes().get();
  has_started_ = true;
}

response routes::answer(std::string_view path) const {
  if (path == "/") {
    return {200, std::string(page_text()), "text/html; charset=utf-8"};
  }
  if (path == "/overview.json") {
    return {200, to_overview(survey_cluster(client_)), "application/json"};
  }
  if (path == "/metrics") {
    return {200,
            to_metrics(survey_family(client_, address_, children_()),
                       client::handle_access::state(client_)->members().size()),
            "text/plain; version=0.0.4; charset=utf-8"};
  }
  if (path == "/healthz" || path == "/readyz") {
    return check(path == "/readyz");
  }
  return {404, "there are /, /metrics, /healthz and /readyz\n"};
}

response routes::check(bool must_take_work) const {
  const bool has_started = has_started_;
  const auto family =
      survey_family(client_, address_, has_started ? children_() : child_addresses());
  std::string reasons;
  for (const auto& report : family) {
    for (const auto& ailment : ailments_of(report)) {
      reasons += report.process + ": " + os::printable(ailment) + "\n";
    }
  }
  if (must_take_work && (!has_started || family.front().node.is_draining)) {
    reasons += has_started ? "main: it is stopping\n" : "main: it is starting\n";
  }
  return reasons.empty() ? response{200, "ok\n"} : response{503, reasons};
}

} // namespace gpubridge::node::http
