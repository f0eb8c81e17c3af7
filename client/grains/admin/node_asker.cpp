#include "client/grains/admin/node_asker.hpp"

#include <algorithm>

#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "cluster/runtime/timers.hpp"
#include "messages/codec.hpp"

namespace gpubridge::client {

namespace {

using namespace std::chrono_literals;
namespace admin = messages::admin;

constexpr unsigned max_hops = 8;

} // namespace

bool has_own_types(const node_info& member) {
  return member.grain_types.size() > 1;
}

future<admin::answer> node_asker::ask_member(const cluster& client, const node_info& member,
                                             const admin::request& wanted) {
  const messages::call_grain call{
      {}, std::string(admin::method_for(wanted)), shared_bytes(messages::encode(wanted))};
  auto asked =
      handle_access::state(client)->connection_to(member)->ask_for<messages::grain_answer>(call);
  return std::move(asked).transform([](messages::grain_answer given) {
    return given.failure ? fail(std::move(*given.failure))
                         : messages::decode<admin::answer>(shared_bytes(std::move(given.value)));
  });
}

result<node_info> node_asker::choose() const {
  const auto& state = *handle_access::state(client_);
  auto members = state.members();
  if (members.empty()) {
    return state.member_to_ask(0);
  }
  if (needs_ == needs::state_folder && std::ranges::any_of(members, has_own_types)) {
    std::erase_if(members, std::not_fn(has_own_types));
  }
  std::ranges::sort(members, {}, [](const node_info& member) {
    return std::tuple(member.is_draining, !member.holds_store, member.incarnation);
  });
  return std::move(members[setbacks_ % members.size()]);
}

task<admin::answer> node_asker::ask(admin::request wanted) {
  if (!node_) {
    node_ = unwrap(choose());
  }
  for (unsigned hops = 0; hops < max_hops; ++hops) {
    auto asked = ask_member(client_, *node_, wanted);
    auto given = co_await asked;
    const auto* const elsewhere = given ? std::get_if<admin::redirect>(&*given) : nullptr;
    if (elsewhere == nullptr) {
      is_in_doubt_ |= !given && given.error().work == outcome::unknown;
      co_return std::move(given);
    }
    node_->address = elsewhere->address;
    node_->incarnation = elsewhere->incarnation;
  }
  co_return fail(errc::unavailable, "the nodes only point to each other");
}

task<void> node_asker::prepare_to_retry(error cause) {
  const auto now = net::running_time();
  first_setback_ = setbacks_++ == 0 ? now : first_setback_;
  const bool may_pass = is_loss(cause.code) || cause.code == errc::overloaded;
  if (!may_pass || now - first_setback_ >= net::bounded(patience_)) {
    cause.work = is_in_doubt_ ? outcome::unknown : cause.work;
    throw bad_result(std::move(cause));
  }
  node_.reset();
  auto pause = gpubridge::sleep(std::min(2ms * (1 << std::min(setbacks_, 8U)), 250ms));
  unwrap(co_await pause);
}

task<void> node_asker::aim_at(admin::sighting found, admin::change& wanted) {
  if (const auto before = std::exchange(wanted.replaces, found);
      before.epoch != 0 || before.version != 0) {
    auto pausing = prepare_to_retry({errc::unavailable, "the grain keeps starting anew"});
    unwrap(co_await std::move(pausing));
  }
}

task<admin::answer> node_asker::insist(admin::request wanted) {
  while (true) {
    auto asking = ask(wanted);
    auto given = co_await std::move(asking);
    if (given) {
      co_return std::move(given);
    }
    auto pausing = prepare_to_retry(std::move(given.error()));
    unwrap(co_await std::move(pausing));
  }
}

} // namespace gpubridge::client
