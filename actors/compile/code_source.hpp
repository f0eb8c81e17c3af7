#pragma once

#include <functional>
#include <memory>

#include "cluster/runtime/actor.hpp"
#include "messages/compile_job.hpp"

namespace gpubridge::actors {

using compile_outcome = tl::expected<compilation, messages::compile_failure>;

/// Runs once on some thread, unless the request is cancelled first.
using compile_handler = std::function<void(compile_outcome)>;

using net::canceller;
using net::job_id;

using shared_job = std::shared_ptr<const messages::compile_job>;

/// Asks for code from any thread, without blocking.
using code_source = std::function<canceller(shared_job, compile_handler)>;

/// Whether a compile that failed so might succeed on another node, or later.
inline bool is_about_the_node(errc code) {
  return code == errc::overloaded || code == errc::unreachable || code == errc::node_lost ||
         code == errc::stale_handle || code == errc::no_compiler;
}

} // namespace gpubridge::actors
