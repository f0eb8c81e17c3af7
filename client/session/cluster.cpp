#include <gpubridge/cluster.hpp>

#include "client/programs/program_state.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace {

using client::handle_access;

/// `ask(connection, member)` for each member, or for the one at the address `node`.
template <class Ask>
auto ask_members(client::cluster_state& state, const std::string& node, Ask ask) {
  using answer = std::invoke_result_t<Ask, client::connection&, const node_info&>;
  const auto members = state.members();
  std::vector<answer> answers;
  for (const auto& member : members) {
    if (node.empty() || member.address == node) {
      answers.push_back(ask(*state.connection_to(member), member));
    }
  }
  if (answers.empty()) {
    answers.emplace_back(members.empty()
                             ? fail(state.why_empty())
                             : fail(errc::invalid_argument, "the cluster has no node at " + node));
  }
  return when_all(std::move(answers));
}

} // namespace

future<void> cluster::ready() const {
  return future<void>(state()->members().empty() ? fail(state()->why_empty()) : result<void>());
}

future<std::vector<node_info>> cluster::nodes() const {
  return handle_access::anchored(state()->refresh(), keep());
}

std::vector<device> cluster::devices(const device_filter& filter) const {
  std::vector<gpubridge::device> found;
  for (auto& match : state()->devices(filter)) {
    found.emplace_back(detail::handle(std::move(match), keep()));
  }
  return found;
}

device cluster::device(const device_filter& filter) const {
  return gpubridge::device({state()->best_device(filter), keep()});
}

program cluster::compile(source code, build_request request) const {
  auto made = std::make_shared<client::program_state>(state(), std::move(code), std::move(request));
  made->start();
  return program({std::move(made), keep()});
}

future<std::vector<cache_entry>> cluster::list_cache(const std::string& node) const {
  auto listings =
      ask_members(*state(), node, [](client::connection& session, const node_info& member) {
        return session.ask_for<messages::cache_listing>(messages::list_cache{})
            .transform([address = member.address](messages::cache_listing listing) {
              return std::pair(address, std::move(listing.entries));
            });
      });
  auto entries = std::move(listings).transform([](const auto& by_node) {
    std::vector<cache_entry> all;
    for (const auto& [address, listed] : by_node) {
      for (const auto& code : listed) {
        all.push_back({address, code.id, code.name, code.architecture, code.size_bytes});
      }
    }
    return all;
  });
  return handle_access::anchored(std::move(entries), keep());
}

future<void> cluster::clear_cache(const std::string& node) const {
  auto cleared = ask_members(*state(), node, [](client::connection& session, const node_info&) {
    return session.ask(messages::clear_cache{}).transform([](const messages::reply_body&) {});
  });
  return handle_access::anchored(std::move(cleared), keep());
}

} // namespace gpubridge
