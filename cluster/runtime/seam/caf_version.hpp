#pragma once

// What differs between CAF 0.17 and 1.x.

#include <functional>
#include <memory>

#include <caf/actor_system_config.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/config.hpp>
#include <caf/io/middleman.hpp>
#include <caf/mailbox_element.hpp>
#include <caf/scheduled_actor.hpp>
#include <caf/send.hpp>

namespace gpubridge::net::seam {

/// The one message type of our actors. It never leaves the process.
struct task {
  std::function<void()> run;
};

} // namespace gpubridge::net::seam

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(gpubridge::net::seam::task)

#if CAF_MAJOR_VERSION >= 1
#include <caf/anon_mail.hpp>
#include <caf/init_global_meta_objects.hpp>
#include <caf/thread_owner.hpp>

// Type ids are global to a process, so ours keep far from where applications start theirs.
CAF_BEGIN_TYPE_ID_BLOCK(gpubridge, 7400)
CAF_ADD_TYPE_ID(gpubridge, (gpubridge::net::seam::task))
CAF_END_TYPE_ID_BLOCK(gpubridge)
#endif

namespace gpubridge::net::seam {

// Both versions get the work-sharing scheduler, whose idle threads can be woken; the default
// one's sleep through a polling interval. The middleman's own workers serve only BASP.

#if CAF_MAJOR_VERSION >= 1

inline void configure(caf::actor_system_config& config, unsigned threads) {
  [[maybe_unused]] static const bool registered = [] {
    caf::core::init_global_meta_objects();
    caf::io::middleman::init_global_meta_objects();
    caf::init_global_meta_objects<caf::id_block::gpubridge>();
    return true;
  }();
  config.set("caf.scheduler.policy", "sharing");
  config.set("caf.scheduler.max-threads", threads);
  config.load<caf::io::middleman>(); // Brings its settings.
  config.set("caf.middleman.workers", 0);
}

inline void send(const caf::actor& receiver, task work) {
  caf::anon_mail(std::move(work)).send(receiver);
}

/// Gives a thread hook the parameters of `thread_started`.
template <template <class...> class Hook>
using thread_hook_of = Hook<caf::thread_owner>;

inline caf::mailbox_element_ptr envelope(caf::message_id id, caf::message content) {
  return caf::make_mailbox_element(nullptr, id, std::move(content));
}

template <class Block>
void register_types(caf::actor_system_config& /*config*/) {
  caf::init_global_meta_objects<Block>();
}

template <class Sender, class Receiver, class Timeout, class Message>
auto request(const Sender& self, const Receiver& receiver, Timeout timeout, Message content) {
  return self->mail(std::move(content)).request(receiver, timeout);
}

/// By default, an error or a message that no handler takes ends the actor.
inline void survive_stray_messages(caf::scheduled_actor& self) {
  CAF_PUSH_DEPRECATED_WARNING
  self.set_error_handler([](caf::error&) {});
  self.set_default_handler([](caf::message&) -> caf::skippable_result {
    return caf::make_error(caf::sec::unexpected_message);
  });
  CAF_POP_WARNINGS
}

#else

inline void configure(caf::actor_system_config& config, unsigned threads) {
  config.set("scheduler.policy", caf::atom("sharing"));
  config.set("scheduler.max-threads", threads);
  config.set("middleman.workers", 0);
  config.load<caf::io::middleman>();
}

inline void send(const caf::actor& receiver, task work) {
  caf::anon_send(receiver, std::move(work));
}

template <template <class...> class Hook>
using thread_hook_of = Hook<>;

inline caf::mailbox_element_ptr envelope(caf::message_id id, caf::message content) {
  return caf::make_mailbox_element(nullptr, id, {}, std::move(content));
}

template <class Block>
void register_types(caf::actor_system_config& config) {
  config.add_message_types<Block>();
}

template <class Sender, class Receiver, class Timeout, class Message>
auto request(const Sender& self, const Receiver& receiver, Timeout timeout, Message content) {
  return self->request(receiver, timeout, std::move(content));
}

inline void survive_stray_messages(caf::scheduled_actor& self) {
  self.set_error_handler([](caf::error&) {});
  self.set_default_handler(caf::drop);
}

#endif

} // namespace gpubridge::net::seam
