#pragma once

// Compares a JSON value with what became of it in a C++ type.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

namespace gpubridge::client {

/// A place within a value, for messages. It must not outlive its parent or its key.
class json_path {
public:
  json_path() = default;
  json_path member(std::string_view key) const { return {this, key, std::nullopt}; }
  json_path element(std::size_t index) const { return {this, {}, index}; }

  /// As in `'items[2].price'`, with the quotes.
  std::string quoted() const;

private:
  json_path(const json_path* parent, std::string_view key, std::optional<std::size_t> index)
      : parent_(parent), key_(key), index_(index) {}

  std::string text() const;

  const json_path* parent_ = nullptr;
  std::string_view key_;
  std::optional<std::size_t> index_;
};

/// Unlike `==`, it neither rounds nor wraps a number, and a NaN equals a NaN.
bool identical(const nlohmann::json& left, const nlohmann::json& right);

/// A short form for messages.
std::string brief(const nlohmann::json& value);

/// Whether it looks like an entry of a map whose keys are not strings: `[key, value]`.
bool is_keyed_pair(const nlohmann::json& value);

/// Which elements of two arrays are the same ones. Those of a map are known by their keys, and any
/// others by their whole values. Look-alikes are paired in order.
struct element_match {
  element_match(const nlohmann::json& before, const nlohmann::json& after);

  /// For each element of `after`, its index in `before`.
  std::vector<std::optional<std::size_t>> origins;
  /// The indices in `before` that are nobody's origin.
  std::vector<std::size_t> removed;
  /// Look-alikes in `before` of which only some remain, so that nobody can say which.
  std::vector<std::vector<std::size_t>> thinned;
};

/// Puts the array `given` in the order of `taken` if both have the same elements, since sets and
/// hash maps have an order of their own.
void align_elements(nlohmann::json& given, const nlohmann::json& taken);

} // namespace gpubridge::client
