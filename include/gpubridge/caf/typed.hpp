#pragma once

// The actors of messages.hpp behind statically typed handles, so that a message which one does not
// take, or a handler for a reply which it does not give, does not compile.

#include <caf/actor_cast.hpp>
#include <caf/typed_actor.hpp>

#include <gpubridge/caf/messages.hpp>
#include <gpubridge/grain.hpp>

namespace gpubridge::msg::typed {

#if CAF_MAJOR_VERSION >= 1
template <class Request, class Reply>
using gives = caf::result<Reply>(Request);
#else
template <class Request, class Reply>
using gives = typename caf::replies_to<Request>::template with<Reply>;
#endif

using device =
    caf::typed_actor<gives<compile, kernel_handle>, gives<allocate, buffer_handle>,
                     gives<upload, buffer_handle>, gives<write, done>, gives<launch, done>,
                     gives<download, data>, gives<share, claim>, gives<adopt, buffer_handle>,
                     gives<release, done>, gives<new_queue, done>>;
using compiler = caf::typed_actor<gives<build, built>>;
using grain = caf::typed_actor<gives<call, answer>>;
using feed = caf::typed_actor<gives<items, done>>;
using swarm = caf::typed_actor<gives<tell, done>, gives<ask, data>, gives<broadcast, done>,
                               gives<flush, done>>;

inline device spawn_device(caf::actor_system& system, const cluster& nodes,
                           const device_filter& filter = {}) {
  return caf::actor_cast<device>(msg::spawn_device(system, nodes, filter));
}

inline compiler spawn_compiler(caf::actor_system& system, const cluster& nodes) {
  return caf::actor_cast<compiler>(msg::spawn_compiler(system, nodes));
}

inline grain spawn_grain(caf::actor_system& system, const any_grain& target) {
  return caf::actor_cast<grain>(msg::spawn_grain(system, target));
}

inline feed spawn_feed(caf::actor_system& system, const any_stream& target) {
  return caf::actor_cast<feed>(msg::spawn_feed(system, target));
}

inline swarm spawn_swarm(caf::actor_system& system, const gpubridge::swarm& target) {
  return caf::actor_cast<swarm>(msg::spawn_swarm(system, target));
}

/// The request for a method, checked as by `grain<Grain>::call`. Throws `bad_result` for arguments
/// that are nested too deeply.
template <class Grain, auto Method, class... Arguments>
call call_of(const Arguments&... arguments) {
  using method = gpubridge::detail::method_of<Grain, Method>;
  return {method::name(), unwrap(method::pack(arguments...))};
}

/// What that method has returned.
template <class Grain, auto Method>
auto value_of(const answer& reply) {
  return gpubridge::detail::method_of<Grain, Method>::read_answer(reply.value);
}

} // namespace gpubridge::msg::typed
