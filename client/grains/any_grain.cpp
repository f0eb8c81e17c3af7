#include <gpubridge/any_grain.hpp>

#include "client/grains/received_copies.hpp"
#include "client/grains/route_table.hpp"
#include "client/hosting/hosting.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

using client::handle_access;

namespace {

/// A handle carries this as the deleter of its anchor, which stands for the client's own.
struct caller_tag {
  void operator()(const void* /*same*/) { client.reset(); }

  client::caller_identity caller;
  detail::anchor client;
};

cluster tagged(const cluster& client, client::caller_identity caller) {
  const auto& own = handle_access::anchor(client);
  return handle_access::with_anchor(client,
                                    detail::anchor(own.get(), caller_tag{std::move(caller), own}));
}

} // namespace

const client::caller_identity& client::caller_of(const detail::anchor& keep) {
  static const caller_identity itself;
  const auto* const tag = std::get_deleter<caller_tag>(keep);
  return tag != nullptr ? tag->caller : itself;
}

cluster client::hosting::as_caller(const cluster& client, std::size_t caller) {
  auto identity = caller_of(handle_access::anchor(client));
  identity.number = caller;
  return tagged(client, std::move(identity));
}

cluster client::hosting::as_grain(const cluster& client, std::size_t caller, std::string name,
                                  const device& home) {
  return tagged(client, {caller, std::move(name), handle_access::state(home),
                         std::make_shared<open_calls>(), std::make_shared<received_copies>()});
}

const std::shared_ptr<client::open_calls>& client::hosting::tally_of_calls(const cluster& grain) {
  return caller_of(handle_access::anchor(grain)).calls;
}

std::uint64_t client::hosting::open_calls_of(const cluster& grain) {
  return tally_of_calls(grain)->all;
}

void client::hosting::succeed_other_callers(const any_grain& callee,
                                            std::function<bool()> is_current) {
  handle_access::state(callee)->succeed_others(std::move(is_current));
}

std::int64_t client::hosting::revision_heard_of(const cluster& client) {
  return handle_access::state(client)->routes().locator().stamp().revision;
}

any_grain cluster::grain(const std::string& type, const std::string& key) const {
  return any_grain({state()->routes().route_to(client::caller_of(keep()), type, key), keep()});
}

const std::string& any_grain::name() const {
  return state()->name();
}

future<bytes> any_grain::call_by_name(std::string method, bytes arguments) const {
  return handle_access::anchored(state()->call(std::move(method), std::move(arguments)), keep());
}

void any_grain::send_by_name(std::string method, bytes arguments) const {
  state()->send(std::move(method), std::move(arguments));
}

future<void> any_grain::flush() const {
  return handle_access::anchored(state()->flush(), keep());
}

future<void> any_grain::credit() const {
  return handle_access::anchored(state()->credit(), keep());
}

void any_grain::place_near(const device& holder) const {
  const auto& where = *handle_access::state(holder);
  state()->place_near({where.incarnation, where.index});
}

void any_grain::refuse_send(error cause) const {
  state()->refuse_send(std::move(cause));
}

} // namespace gpubridge
