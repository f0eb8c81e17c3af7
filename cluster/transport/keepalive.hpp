#pragma once

// How a node tells a client that is paused from one whose host has gone.
//
// A paused client's kernel still acknowledges the node's heartbeats, until its buffer is full.
// After that the node's kernel probes it ever more rarely, up to two minutes apart, and
// TCP_USER_TIMEOUT would end the connection even though the probes are answered. So the client's
// kernel sends keepalives, and the node watches for any segment at all.

#include <cstdint>

namespace gpubridge::net {

/// Has the kernel send one a second while nothing else passes.
void enable_keepalive(int socket);

/// Those that have come from the peer's host, with data or without. It wraps.
std::uint32_t segments_received(int socket);

} // namespace gpubridge::net
