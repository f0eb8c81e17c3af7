#pragma once

// The fields of a built-in grain: a struct in the encoding of codec.hpp, as a byte string of CBOR.

#include <algorithm>
#include <span>

#include <gpubridge/grain_type.hpp>

#include "messages/codec.hpp"

namespace gpubridge::actors {

enum class cbor_kind : std::uint8_t { blob = 0x5a, text = 0x7a };

inline void append_cbor(bytes& out, cbor_kind kind, std::span<const std::byte> content) {
  out.push_back(static_cast<std::byte>(kind));
  for (const unsigned shift : {24U, 16U, 8U, 0U}) {
    out.push_back(static_cast<std::byte>(content.size() >> shift));
  }
  out.insert(out.end(), content.begin(), content.end());
}

template <class T>
bytes to_coded_fields(const T& saved) {
  bytes fields;
  append_cbor(fields, cbor_kind::blob, messages::encode(saved));
  return fields;
}

/// A `shared_bytes` in it would not outlive `fields`.
template <class T>
result<T> from_coded_fields(std::span<const std::byte> fields) {
  constexpr std::size_t head_bytes = 5;
  return messages::decode<T>({nullptr, fields.subspan(std::min(head_bytes, fields.size()))})
      .map_error([](const error&) { return error{errc::corrupt, "its saved state is malformed"}; });
}

/// For a `Grain` whose fields are its member `saved`.
template <class Grain>
void save_coded_fields(detail::grain_behaviour& behaviour) {
  behaviour.save_fields = [](const void* object, std::span<const std::byte>) -> result<bytes> {
    return to_coded_fields(static_cast<const Grain*>(object)->saved);
  };
  behaviour.restore_fields = [](void* object, std::span<const std::byte> fields) {
    return from_coded_fields<decltype(Grain::saved)>(fields).map([object](auto saved) {
      static_cast<Grain*>(object)->saved = std::move(saved);
      return bytes();
    });
  };
}

} // namespace gpubridge::actors
