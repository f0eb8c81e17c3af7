#pragma once

// The encoding of everything that crosses a socket, a pipe or the disk cache.
//
//   number, enum   its bits, little-endian; floats are never converted
//   bool           one byte, 0 or 1
//   string, bytes  a 32-bit length, then the bytes
//   vector         a 32-bit count, then the elements
//   array          the elements
//   optional       a bool, then the value if there is one; so too shared_ptr
//   variant        the index in one byte, then the alternative
//   struct         a 32-bit length, then its members in the order of their declaration
//
// A reader skips the members that it does not know and leaves at their defaults those that were
// not sent, so a struct may grow at its end and a variant may gain alternatives at its end. Stored
// structs must change in no other way. A struct whose last members stay within their process says
// how many come before those, as `static constexpr std::size_t sent_members`.

#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/error.hpp>

#include "messages/members.hpp"

namespace gpubridge::messages {

static_assert(std::endian::native == std::endian::little);

/// Specialise it for a struct that has constructors.
template <class T>
inline constexpr bool is_wire_struct = std::is_aggregate_v<T> && std::is_class_v<T>;

template <class T>
concept wire_struct = is_wire_struct<T>;

template <class T>
constexpr std::size_t sent_count() {
  if constexpr (requires { T::sent_members; }) {
    return T::sent_members;
  } else {
    return member_count<T>;
  }
}

template <class T, class Visit>
void for_each_sent(T& value, Visit visit) {
  [[maybe_unused]] const auto members = tie_members(value);
  [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    (visit(std::get<Index>(members)), ...);
  }(std::make_index_sequence<sent_count<std::remove_const_t<T>>()>());
}

template <class T>
concept wire_number = (std::is_arithmetic_v<T> || std::is_enum_v<T>) && !std::is_same_v<T, bool>;

/// Data that belongs at `position` of an encoding, but was not copied there.
struct borrowed_blob {
  std::size_t position = 0;
  shared_bytes data;
};

/// Appends values to a byte vector.
class writer {
public:
  /// With `borrowed`, large `shared_bytes` are listed there instead of being copied.
  explicit writer(bytes& out, std::vector<borrowed_blob>* borrowed = nullptr)
      : out_(&out), borrowed_(borrowed) {}

  template <wire_number T>
  void put(T value) {
    append(std::as_bytes(std::span(&value, 1)));
  }

  void put(std::same_as<bool> auto value) { put(static_cast<std::uint8_t>(value)); }
  void put(const std::string& text) { put_blob(std::as_bytes(std::span(text))); }
  void put(const bytes& blob) { put_blob(blob); }
  void put(const shared_bytes& blob);

  template <class Rep, class Period>
  void put(std::chrono::duration<Rep, Period> span) {
    put(static_cast<std::int64_t>(span.count()));
  }

  void put(std::chrono::system_clock::time_point time) {
    put(std::chrono::nanoseconds(time.time_since_epoch()));
  }

  template <class T>
  void put(const std::vector<T>& values) {
    put(static_cast<std::uint32_t>(values.size()));
    for (const auto& value : values) {
      put(value);
    }
  }

  template <class T, std::size_t Size>
  void put(const std::array<T, Size>& values) {
    for (const auto& value : values) {
      put(value);
    }
  }

  template <class T>
  void put(const std::optional<T>& value) {
    put_nullable(value ? &*value : nullptr);
  }

  template <class T>
  void put(const std::shared_ptr<const T>& value) {
    put_nullable(value.get());
  }

  template <class... Ts>
  void put(const std::variant<Ts...>& value) {
    put(static_cast<std::uint8_t>(value.index()));
    std::visit([this](const auto& held) { this->put(held); }, value);
  }

  template <wire_struct T>
  void put(const T& value) {
    const auto length_at = begin_length();
    for_each_sent(value, [&](const auto& member) { this->put(member); });
    end_length(length_at);
  }

  /// Leaves room for a 32-bit length, which `end_length` sets to what was put in between, and
  /// returns.
  std::size_t begin_length();
  std::size_t end_length(std::size_t length_at);

private:
  void append(std::span<const std::byte> raw);
  void put_blob(std::span<const std::byte> blob);

  template <class T>
  void put_nullable(const T* value) {
    put(value != nullptr);
    if (value != nullptr) {
      put(*value);
    }
  }

  bytes* out_;
  std::vector<borrowed_blob>* borrowed_;
};

/// Takes values from untrusted bytes. After the first flaw it reads nothing more, and what it
/// allocates is bounded by the size of its input, whatever the lengths in it claim.
class reader {
public:
  explicit reader(shared_bytes input);

  /// Whether every read succeeded and the input is used up.
  bool complete() const { return sound_ && position_ == end_; }

  template <wire_number T>
  void get(T& value) {
    if (const auto raw = take(sizeof(T)); !raw.empty()) {
      std::memcpy(&value, raw.data(), sizeof(T));
    }
  }

  void get(bool& value);
  void get(std::string& text);
  void get(bytes& blob);
  /// The result shares the input instead of copying it.
  void get(shared_bytes& blob);
  void get(std::chrono::system_clock::time_point& time);

  template <class Rep, class Period>
  void get(std::chrono::duration<Rep, Period>& span) {
    span = std::chrono::duration<Rep, Period>(next<std::int64_t>());
  }

  template <class T>
  void get(std::vector<T>& values) {
    const auto count = next<std::uint32_t>();
    values.clear();
    if (charge(std::uint64_t{count} * sizeof(T))) {
      values.resize(count);
      for (auto& value : values) {
        get(value);
      }
    }
  }

  template <class T, std::size_t Size>
  void get(std::array<T, Size>& values) {
    for (auto& value : values) {
      get(value);
    }
  }

  template <class T>
  void get(std::optional<T>& value) {
    value = next<bool>() ? std::optional(next<T>()) : std::nullopt;
  }

  template <class T>
  void get(std::shared_ptr<const T>& value) {
    value = next<bool>() && charge(sizeof(T)) ? std::make_shared<const T>(next<T>()) : nullptr;
  }

  template <class... Ts>
  void get(std::variant<Ts...>& value) {
    const auto index = next<std::uint8_t>();
    std::size_t candidate = 0;
    if (!((candidate++ == index && (get(value.template emplace<Ts>()), true)) || ...)) {
      sound_ = false;
    }
  }

  template <wire_struct T>
  void get(T& value) {
    const auto outer_end = enter_struct();
    for_each_sent(value, [&](auto& member) { this->get_if_sent(member); });
    position_ = std::exchange(end_, outer_end);
  }

private:
  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }

  template <class T>
  void get_if_sent(T& member) {
    if (sound_ && position_ < end_) {
      get(member);
    }
  }

  std::span<const std::byte> take(std::size_t count);
  std::span<const std::byte> take_blob();
  /// Narrows the input to the struct that starts here, and returns the end to restore.
  std::size_t enter_struct();
  bool charge(std::uint64_t allocation_bytes);

  shared_bytes input_;
  std::size_t position_ = 0;
  std::size_t end_;
  std::uint64_t allocation_budget_;
  bool sound_ = true;
};

template <class T>
bytes encode(const T& value) {
  bytes out;
  writer(out).put(value);
  return out;
}

template <class T>
result<T> decode(shared_bytes input) {
  reader in(std::move(input));
  T value{};
  in.get(value);
  if (!in.complete()) {
    return fail(errc::protocol, "the message is malformed");
  }
  return value;
}

} // namespace gpubridge::messages
