#include "gpu/compiler/cache/cache_key.hpp"

#include <cstdlib>
#include <utility>

#include "messages/value_layouts.hpp"
#include "os/sha256.hpp"

namespace gpubridge::gpu::compiler {

namespace {

template <std::size_t Index>
struct any_member {
  template <class T>
  operator T() const {
    std::abort();
  }
};

template <class T, std::size_t... Index>
constexpr bool has_members(std::index_sequence<Index...> /*count*/) {
  return requires { T{any_member<Index>{}...}; };
}

template <class T, std::size_t Listed = std::tuple_size_v<decltype(messages::wire_members<T>)>>
constexpr bool is_wholly_encoded = has_members<T>(std::make_index_sequence<Listed>()) &&
                                   !has_members<T>(std::make_index_sequence<Listed + 1>());

// An input that `wire_members` leaves out would make different compiles share an entry.
static_assert(is_wholly_encoded<messages::compile_job>);
static_assert(is_wholly_encoded<source>);
static_assert(is_wholly_encoded<compile_options>);
static_assert(is_wholly_encoded<header>);
static_assert(is_wholly_encoded<source_file>);
static_assert(is_wholly_encoded<compile_target>);

} // namespace

std::string cache_key(const messages::compile_job& job, std::string_view toolchain_version) {
  // Hashing the wire form covers whatever reaches a compiler, and its lengths keep fields apart.
  bytes inputs;
  messages::writer out(inputs);
  out.put(std::string(toolchain_version));
  out.put(job);
  return os::sha256_hex(inputs);
}

} // namespace gpubridge::gpu::compiler
