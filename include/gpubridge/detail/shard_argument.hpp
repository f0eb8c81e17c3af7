#pragma once

#include <concepts>
#include <variant>

#include <gpubridge/sharded.hpp>

namespace gpubridge::detail {

/// An argument of a kernel that runs on several devices.
struct shard_argument {
  std::variant<bytes, shard_fact, any_sharded, any_replicated> value;
  dtype type = dtype::opaque;
  bool is_written = false;
};

template <class Parameter>
struct shard_argument_for {
  template <std::convertible_to<Parameter> Given>
  shard_argument_for(const Given& value)
      : given{bytes_of(static_cast<Parameter>(value)), dtype_of<Parameter>} {}

  shard_argument_for(shard_fact fact)
    requires(dtype_of<Parameter> == dtype::u64)
      : given{fact, dtype::u64} {}

  shard_argument given;
};

template <class T>
struct shard_argument_for<T*> {
  shard_argument_for(const sharded<std::remove_const_t<T>>& array)
      : given{static_cast<const any_sharded&>(array), dtype_of<T>, !std::is_const_v<T>} {}

  shard_argument_for(const replicated<std::remove_const_t<T>>& copies)
    requires std::is_const_v<T>
      : given{static_cast<const any_replicated&>(copies), dtype_of<T>} {}

  shard_argument_for(std::same_as<std::nullptr_t> auto /*none*/) : given{bytes(sizeof(T*))} {}

  shard_argument given;
};

} // namespace gpubridge::detail
