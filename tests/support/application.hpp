#pragma once

#include <caf/actor_system.hpp>
#include <caf/scoped_actor.hpp>

#include <gpubridge/caf/messages.hpp>

#include "cluster/runtime/seam/caf_version.hpp"

namespace gpubridge::test {

/// An application's own actor system, in any version of CAF.
struct application {
  struct settings : caf::actor_system_config {
    settings() {
      net::seam::configure(*this, 1);
      msg::register_types(*this);
    }
  };

  template <class Reply, class Receiver, class Request>
  static result<Reply> request(const caf::scoped_actor& sender, const Receiver& receiver,
                               Request message) {
    result<Reply> answer;
    net::seam::request(sender, receiver, std::chrono::minutes(1), std::move(message))
        .receive([&](Reply& reply) { answer = std::move(reply); },
                 [&](caf::error& failed) { answer = fail(msg::to_error(failed)); });
    return answer;
  }

  /// Throws `bad_result`.
  template <class Reply, class Receiver, class Request>
  Reply ask(const Receiver& receiver, Request message) const {
    return unwrap(request<Reply>(self, receiver, std::move(message)));
  }

  settings config;
  caf::actor_system system{config};
  caf::scoped_actor self{system};
};

/// The string as which a message crosses CAF's wire.
template <class Message>
std::string to_wire(const Message& message) {
  return msg::detail::wire_form<Message>::pack(message);
}

template <class Message>
Message from_wire(const std::string& packed) {
  Message message;
  msg::detail::wire_form<Message>::unpack(packed, message);
  return message;
}

} // namespace gpubridge::test
