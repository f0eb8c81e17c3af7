#pragma once

#include "client/hosting/hosting.hpp"
#include "cluster/transport/channel.hpp"

namespace gpubridge::actors {

/// Fails an agent's request once the commands that it gave to `writer` have ended, since its client
/// may then use the buffer for something else.
inline void fail_after_last_write(const queue& writer, net::channel::reply_handler respond,
                                  error cause) {
  client::hosting::ended(writer).on_ready([respond = std::move(respond), cause = std::move(cause)](
                                              const result<void>&) { respond(cause); });
}

} // namespace gpubridge::actors
