#include "node/observation.hpp"

#include "cluster/runtime/timers.hpp"
#include "cluster/transport/bulk_data.hpp"
#include "os/clock.hpp"

namespace gpubridge::node {

namespace {

using messages::node_statistics;

/// Runs `visit(sheet)`, which hands it to actors, and then `done(*sheet)` when the last of them has
/// let go. It starts in an actor, as `done` must not run within the delivery of a request.
template <class Sheet, class Visit, class Done>
void pass_around(const services& node, Visit visit, Done done) {
  node.membership.tell([visit = std::move(visit), done = std::move(done)](net::membership&) {
    visit(std::shared_ptr<Sheet>(
        new Sheet, [done](Sheet* filled) { done(std::move(*std::unique_ptr<Sheet>(filled))); }));
  });
}

void fill_in(const services& node, const std::shared_ptr<node_statistics>& sheet) {
  sheet->uptime = os::now() - node.started_at;
  sheet->connections = *node.connections;
  sheet->bulk_bytes = net::counted_bulk_bytes();
  sheet->log = os::remembered_log();
  sheet->devices.resize(node.devices.size());
  for (std::size_t index = 0; index < node.devices.size(); ++index) {
    node.devices[index].tell(
        [sheet, index](actors::device_grain& grain) { grain.count(sheet->devices[index]); });
  }
  node.cache.tell([sheet](actors::kernel_cache& cache) { sheet->cache = cache.statistics(); });
  node.pool.tell([sheet](actors::compiler_pool& pool) { sheet->compilers = pool.statistics(); });
  if (const auto parts = node.lent.lock()) {
    parts->grains.count(sheet);
  }
}

/// So that statistics come only from a node that can serve: the parts that have nothing to add hold
/// the sheet until they have run too. `is_deaf` is cleared if the broker is alive.
void pass_to_the_rest(const services& node, const std::shared_ptr<node_statistics>& sheet,
                      const std::shared_ptr<bool>& is_deaf) {
  if (node.broker) {
    node.broker->tell([sheet, is_deaf](net::socket_broker&) { *is_deaf = false; });
  }
  net::start_timer({}, [sheet] {});
}

} // namespace

void gather_statistics(const std::shared_ptr<const services>& node, net::responder respond) {
  const auto is_deaf = std::make_shared<bool>(node->broker.has_value());
  pass_around<node_statistics>(
      *node,
      [node, is_deaf](const auto& sheet) {
        fill_in(*node, sheet);
        pass_to_the_rest(*node, sheet, is_deaf);
      },
      [is_deaf, respond = std::move(respond)](node_statistics filled) {
        respond(*is_deaf ? error{errc::unavailable, "its sockets are not served"}
                         : messages::reply_body(std::move(filled)));
      });
}

void finish_trace(const std::shared_ptr<const services>& node, std::shared_ptr<net::link> client,
                  std::uint64_t id, net::responder respond) {
  pass_around<std::monostate>(
      *node,
      [node](const auto& token) {
        for (const auto& device : node->devices) {
          device.tell([token](actors::device_grain&) {});
        }
      },
      [node, client = std::move(client), id, respond = std::move(respond)](std::monostate) {
        auto part = node->traces->finish(*client, id);
        respond(part ? messages::reply_body(std::move(*part)) : std::move(part.error()));
      });
}

} // namespace gpubridge::node
