#include "actors/grains/admin/admin_service.hpp"

#include "messages/codec.hpp"
#include "os/ids.hpp"

namespace gpubridge::actors {

namespace {

namespace admin = messages::admin;

constexpr std::size_t max_running = 512;
constexpr unsigned max_large_ones = 8;

/// To be awaited: gives the address of the coroutine's frame, without a wait.
struct own_frame : std::suspend_always {
  bool await_suspend(std::coroutine_handle<> frame) {
    address = frame.address();
    return false;
  }
  void* await_resume() const { return address; }

  void* address = nullptr;
};

std::optional<std::uint64_t> token_in(const admin::request& wanted) {
  return std::visit(
      [](const auto& each) -> std::optional<std::uint64_t> {
        if constexpr (requires { each.token; }) {
          return each.token;
        }
        return std::nullopt;
      },
      wanted);
}

error too_busy(const std::string& address) {
  return {errc::overloaded, "the node is serving too many operators' requests", address};
}

} // namespace

admin_service::admin_service(net::actor_ref<admin_service> self, std::uint64_t incarnation,
                             bool has_own_types, grain_services& node, const call_router& tickets,
                             net::actor_ref<grain_host> host)
    : self_(std::move(self)), incarnation_(incarnation), has_own_types_(has_own_types), node_(node),
      tickets_(tickets), host_(std::move(host)) {}

admin_service::~admin_service() {
  for (auto* const frame : running_) {
    std::coroutine_handle<>::from_address(frame).destroy();
  }
}

void admin_service::resume_after(std::shared_ptr<detail::future_core> awaited,
                                 std::coroutine_handle<> sleeper) {
  awaited->when_settled(self_.callback(&admin_service::resume, sleeper));
}

void admin_service::resume(std::coroutine_handle<> sleeper) {
  const scope here(this);
  sleeper.resume();
}

void admin_service::serve(const messages::call_grain& call, responder respond) {
  auto wanted = messages::decode<admin::request>(call.arguments);
  if (!wanted || admin::method_for(*wanted) != call.method) {
    respond(error{errc::protocol, "the operator's request is malformed", node_.address});
  } else if (const auto token = token_in(*wanted)) {
    const auto waiting = awaited_.find(*token);
    if (waiting == awaited_.end() ||
        !waiting->second.try_settle(follow_up{std::move(*wanted), respond})) {
      respond(
          error{errc::unavailable, "the node has given up waiting for this client", node_.address});
    }
  } else if (running_.size() >= max_running) {
    respond(too_busy(node_.address));
  } else {
    const scope here(this);
    run(std::move(*wanted), std::move(respond));
  }
}

detail::detached admin_service::run(admin::request wanted, responder respond) {
  own_frame finder;
  auto* const frame = co_await finder;
  running_.insert(frame);
  conversation talk{std::move(respond), os::next_id()};
  auto work = task_for(wanted, talk);
  auto outcome = co_await std::move(work);
  running_.erase(frame);
  large_ones_ -= talk.is_large ? 1 : 0;
  if (talk.respond && outcome) {
    talk.respond(messages::grain_answer{messages::encode(*outcome)});
  } else if (talk.respond) {
    outcome.error().origin = node_.address;
    talk.respond(std::move(outcome.error()));
  }
}

task<admin::answer> admin_service::task_for(admin::request& wanted, conversation& talk) {
  if (const auto* const listing = std::get_if<admin::list>(&wanted)) {
    return list(*listing, talk);
  }
  if (const auto* const ranking = std::get_if<admin::rank>(&wanted)) {
    return rank(ranking->options, talk);
  }
  if (const auto* const opening = std::get_if<admin::open>(&wanted)) {
    return open(*opening, talk);
  }
  if (const auto* const changing = std::get_if<admin::change>(&wanted)) {
    return change(*changing, talk);
  }
  return save_all(talk);
}

void admin_service::count_as_large(conversation& talk) {
  if (large_ones_ >= max_large_ones) {
    throw bad_result(too_busy(node_.address));
  }
  ++large_ones_;
  talk.is_large = true;
}

task<admin::request> admin_service::answer_and_wait(conversation& talk, answer reply,
                                                    std::chrono::seconds patience) {
  auto next = awaited_[talk.token].get_future(patience);
  std::exchange(talk.respond, nullptr)(messages::grain_answer{messages::encode(reply)});
  auto came = co_await next;
  awaited_.erase(talk.token);
  auto taken = unwrap(std::move(came));
  talk.respond = std::move(taken.respond);
  co_return std::move(taken.wanted);
}

future<net::grain_listing> admin_service::examine(const std::string& name) const {
  if (name.find('/') == std::string::npos) {
    throw bad_result({errc::invalid_argument, "a grain's name is TYPE/KEY"});
  }
  unwrap(messages::check_grain_name(messages::type_in(name), messages::key_in(name)));
  const client::promise<net::grain_listing> found;
  node_.directory.examine(name, found);
  return found.get_future(store_patience);
}

bool admin_service::is_elsewhere(const net::grain_listing& found) const {
  return found.owner && found.owner->incarnation != incarnation_;
}

} // namespace gpubridge::actors
