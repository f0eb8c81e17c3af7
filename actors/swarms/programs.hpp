#pragma once

// Puts a swarm's source together with its kernels, and learns from those what it defines.

#include <gpubridge/cluster.hpp>
#include <gpubridge/task.hpp>

#include "actors/swarms/control.hpp"

namespace gpubridge::actors::swarms {

/// A node's own client and one of its devices.
struct workplace {
  cluster client;
  gpubridge::device device;
};

/// device/table_kernels.cu.
program table_program(const workplace& where);
/// `code` with device/handler_kernels.cuh.
program handler_program(const workplace& where, const source& code);
/// `code` with device/query_kernels.cuh.
program query_program(const workplace& where, const source& code, const protocol::query& wanted);

struct examined_source {
  swarm_program program;
  /// The state that its migration takes.
  std::optional<state_form> former{};
};

task<examined_source> examine(workplace where, source code);

struct query_type {
  dtype type = dtype::opaque;
  std::uint32_t size_bytes = 0;
};

task<query_type> examine_query(workplace where, source code, protocol::query wanted);

/// As in "{balance: i64}", for an error.
std::string to_string(const state_form& state);
/// Whether a client's type is that of the device, as far as it can tell.
bool fits(dtype type, std::uint32_t size_bytes, const value_layout& layout);
/// As in "an i64" or "a struct of 16 bytes".
std::string describe_type(dtype type, std::uint32_t size_bytes);
std::string describe_type(const value_layout& layout);

} // namespace gpubridge::actors::swarms
