#include <deque>
#include <variant>

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>

#include <gpubridge/caf/then.hpp>

#include "client/caf/replies.hpp"
#include "cluster/runtime/seam/caf_version.hpp"

namespace gpubridge::msg {

namespace {

/// Takes its requests in their order, each once the swarm has room.
class swarm_actor final : public caf::event_based_actor {
public:
  swarm_actor(caf::actor_config& config, swarm target)
      : event_based_actor(config), target_(std::move(target)) {}

  caf::behavior make_behavior() override {
    net::seam::survive_stray_messages(*this);
    return {[this](tell& request) { admit(request); }, [this](ask& request) { admit(request); },
            [this](broadcast& request) { admit(request); },
            [this](flush& request) { admit(request); }};
  }

  void on_exit() override {
    waiting_.clear();
    target_.reset();
  }

private:
  using any_request = std::variant<tell, ask, broadcast, flush>;

  static constexpr std::size_t max_waiting = 1024;

  template <class Request>
  void admit(Request& given) {
    auto reply = make_response_promise();
    if (refuses_version(reply, given.version)) {
      return;
    }
    if (waiting_.size() == max_waiting) {
      error cause{
          errc::overloaded,
          fmt::format("{} requests wait for the swarm; wait for their answers", max_waiting)};
      note_refusal(cause);
      refuse(reply, std::move(cause));
      return;
    }
    waiting_.emplace_back(std::move(given), std::move(reply));
    if (waiting_.size() == 1) {
      serve_waiting();
    }
  }

  /// Its sender may not have asked for an answer.
  void note_refusal(const error& cause) { refusal_ = refusal_.value_or(cause); }

  void serve_waiting() {
    while (!waiting_.empty()) {
      auto room = target_->credit();
      if (!room.is_ready()) {
        room.then(this, [this](const result<void>& made) {
          serve_first(made);
          serve_waiting();
        });
        return;
      }
      serve_first(room.get());
    }
  }

  void serve_first(const result<void>& room) {
    auto [given, reply] = std::move(waiting_.front());
    waiting_.pop_front();
    if (room) {
      std::visit([&, &to = reply](const auto& each) { serve(each, to); }, given);
    } else {
      note_refusal(room.error());
      refuse(reply, room.error());
    }
  }

  any_handler handler_for(const std::string& name, const data& messages, std::size_t count,
                          value_type answer) const {
    // On the device, the types that C++ lacks are structs.
    const bool is_struct =
        is_complex(messages.type) || messages.type == dtype::f16 || messages.type == dtype::bf16;
    const auto size_bytes =
        std::min<std::size_t>(messages.bits.size() / std::max<std::size_t>(count, 1), UINT32_MAX);
    return target_->handler(name,
                            {is_struct || size_bytes == 0 ? dtype::opaque : messages.type,
                             static_cast<std::uint32_t>(size_bytes)},
                            answer);
  }

  void serve(const tell& given, caf::response_promise& reply) const {
    handler_for(given.handler, given.messages, given.keys.size(), {})
        .send_bytes(given.keys, given.messages.bits);
    reply.deliver(msg::done{});
  }

  void serve(const broadcast& given, caf::response_promise& reply) const {
    handler_for(given.handler, given.message, 1, {}).broadcast_bytes(given.message.bits);
    reply.deliver(msg::done{});
  }

  void serve(const ask& given, caf::response_promise& reply) {
    handler_for(given.handler, given.messages, given.keys.size(), given.answer)
        .ask_bytes(given.keys, given.messages.bits)
        .then(this, [reply, type = given.answer.type](result<bytes> answers) mutable {
          if (answers) {
            reply.deliver(data{type, std::move(*answers)});
          } else {
            refuse(reply, std::move(answers.error()));
          }
        });
  }

  void serve(const flush& /*given*/, caf::response_promise& reply) {
    target_->flush().then(this, [reply, refusal = std::exchange(refusal_, std::nullopt)](
                                    result<void> outcome) mutable {
      if (outcome && !refusal) {
        reply.deliver(msg::done{});
      } else {
        refuse(reply, outcome ? *refusal : outcome.error());
      }
    });
  }

  std::optional<swarm> target_;
  std::deque<std::pair<any_request, caf::response_promise>> waiting_;
  /// For the next flush.
  std::optional<error> refusal_;
};

} // namespace

caf::actor spawn_swarm(caf::actor_system& system, const swarm& target) {
  return system.spawn<swarm_actor>(target);
}

} // namespace gpubridge::msg
