#pragma once

// Saves and restores a grain's fields. docs/grain-fields.md has the rules.

#include <functional>
#include <span>
#include <type_traits>
#include <utility>

#include <gpubridge/cbor.hpp>
#include <gpubridge/grain_type.hpp>

namespace gpubridge::detail {

/// A new grain's object, as JSON. Each of these may throw.
struct field_access {
  std::function<nlohmann::json()> get;
  /// May be called more than once.
  std::function<void(const nlohmann::json&)> set;
  std::function<void(nlohmann::json&)> migrate{};
};

/// Gives the grain its `saved` fields, and fails with `errc::corrupt` if any would be lost or
/// altered. Returns what `save_with` needs to keep those that the grain lacks; no bytes for none.
result<bytes> restore_into(const field_access& grain, std::span<const std::byte> saved);

/// Fails with `errc::unsupported` if it cannot tell where an `unknown` field now belongs.
result<bytes> save_with(nlohmann::json fields, std::span<const std::byte> unknown);

template <class Grain>
concept converts_both_ways =
    std::is_constructible_v<nlohmann::json, const Grain&> &&
    requires(const nlohmann::json& fields, Grain& grain) { fields.get_to(grain); };

template <class Grain>
concept saves_no_fields = requires { requires !Grain::saves_fields; };

template <class Grain>
result<bytes> restore_fields_of(void* object, std::span<const std::byte> saved) {
  auto& grain = *static_cast<Grain*>(object);
  field_access access{.get = [&] { return nlohmann::json(std::as_const(grain)); },
                      .set = [&](const nlohmann::json& fields) { fields.get_to(grain); }};
  if constexpr (
      requires { &Grain::migrate_fields; } ||
      requires(nlohmann::json& fields) { grain.migrate_fields(fields); }) {
    // A hook that changed a copy would do nothing.
    static_assert(
        std::is_void_v<decltype(grain.migrate_fields(std::declval<nlohmann::json&>()))> &&
            !requires(const nlohmann::json& fields) { grain.migrate_fields(fields); },
        "declare the hook as `static void migrate_fields(nlohmann::json& saved)`");
    access.migrate = [&](nlohmann::json& fields) { grain.migrate_fields(fields); };
  }
  return restore_into(access, saved);
}

template <class Grain>
void add_fields(grain_behaviour& made) {
  if constexpr (saves_no_fields<Grain>) {
    return;
  } else if constexpr (converts_both_ways<Grain>) {
    made.save_fields = [](const void* object, std::span<const std::byte> unknown) {
      return save_with(*static_cast<const Grain*>(object), unknown);
    };
    made.restore_fields = &restore_fields_of<Grain>;
  } else {
    made.would_lose_fields = !std::is_empty_v<Grain>;
  }
}

} // namespace gpubridge::detail
