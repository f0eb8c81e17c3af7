#include "cluster/transport/rights.hpp"

#include "messages/admin_methods.hpp"

namespace gpubridge::net {

namespace {

using namespace messages;

template <class... Kinds, class Variant>
bool is_any_of(const Variant& given) {
  return (std::holds_alternative<Kinds>(given) || ...);
}

} // namespace

bool clients_may_send(const message& incoming) {
  if (const auto* const asked = std::get_if<request>(&incoming)) {
    return is_any_of<list_members, compile, list_cache, clear_cache, locate_grain, call_grain,
                     probe_grain, describe_file, query_statistics, start_trace, finish_trace>(
        asked->body);
  }
  return is_any_of<device_command, cancel_request, hello, goodbye, client_greeting, ucx_signal,
                   region_signal>(incoming);
}

bool needs_node_certificate(const message& incoming) {
  const auto* const asked = std::get_if<request>(&incoming);
  const auto* const call = asked != nullptr ? std::get_if<call_grain>(&asked->body) : nullptr;
  return call != nullptr && admin::is_for_the_node(*call) && call->method != admin::inspect;
}

} // namespace gpubridge::net
