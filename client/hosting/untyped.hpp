#pragma once

#include <string>
#include <utility>
#include <vector>

#include <gpubridge/cluster.hpp>

namespace gpubridge::client {

/// What the API's templates come down to, for a host language whose types exist only at run time.
struct untyped {
  static void fill(const auto& queue_or_recorder, const any_buffer& to, const argument& value) {
    queue_or_recorder.fill_with(to, value);
  }

  /// `value` only gives it a type and a size.
  static argument as_slot(argument value, std::uint32_t offset_bytes) {
    value.slot_ = offset_bytes;
    return value;
  }

  static void replay(const queue& on, const command_list<>& list, bytes scalars) {
    on.replay_with(list, std::move(scalars));
  }

  static any_buffer variable(const program& code, const device& where, std::string name,
                             const detail::element& element, std::uint64_t count) {
    return code.variable(where, std::move(name), element.type, element.type, count,
                         element.size_bytes);
  }

  static any_sharded scatter(const cluster& nodes, const detail::element& element,
                             const shared_bytes& values, const sharding& how) {
    return nodes.scatter_elements(element, values, how);
  }

  static any_sharded generate(const cluster& nodes, const detail::element& element,
                              const any_kernel& code, std::uint64_t rows, const sharding& how,
                              std::vector<detail::shard_argument> arguments) {
    return nodes.generate_elements(element, code, rows, how, std::move(arguments));
  }

  static any_replicated replicate(const cluster& nodes, dtype type, shared_bytes values,
                                  const device_filter& devices) {
    return nodes.replicate_bytes(type, std::move(values), devices);
  }

  static future<void> launch(const cluster& nodes, const any_kernel& code,
                             std::vector<detail::shard_argument> arguments) {
    return nodes.launch_on_shards(code, std::move(arguments));
  }
};

} // namespace gpubridge::client
