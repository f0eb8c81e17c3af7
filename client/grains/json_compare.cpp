#include "client/grains/json_compare.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include <fmt/core.h>

namespace gpubridge::client {

namespace {

using nlohmann::json;

constexpr std::size_t max_brief_bytes = 60;

static_assert(std::numeric_limits<long double>::digits >= 64, "it must hold every JSON number");

void append_number(std::string& text, long double number) {
  const auto rounded = static_cast<double>(number);
  if (std::isnan(rounded)) {
    text += 'N';
    return;
  }
  // Adding zero makes -0 and 0 the same.
  const std::array parts{rounded + 0.0,
                         std::isinf(rounded) ? 0.0 : static_cast<double>(number - rounded)};
  text.append("#").append(reinterpret_cast<const char*>(parts.data()), sizeof parts);
}

void append_string(std::string& text, std::string_view content) {
  text.append(std::to_string(content.size())).append("\"").append(content);
}

/// Values get the same text if they are `identical`.
void append_identity(std::string& text, const json& value) {
  if (value.is_number()) {
    append_number(text, value.get<long double>());
  } else if (value.is_string()) {
    append_string(text, value.get_ref<const std::string&>());
  } else if (value.is_structured()) {
    text += value.is_object() ? '{' : '[';
    for (auto each = value.begin(); each != value.end(); ++each) {
      if (value.is_object()) {
        append_string(text, each.key());
      }
      append_identity(text, *each);
    }
    text += ']';
  } else {
    text += value.dump();
  }
}

std::string identity_of(const json& value) {
  std::string text;
  append_identity(text, value);
  return text;
}

bool is_map(const json& array) {
  std::unordered_set<std::string> keys;
  return std::all_of(array.begin(), array.end(), [&](const json& each) {
    return is_keyed_pair(each) && keys.insert(identity_of(each.front())).second;
  });
}

} // namespace

std::string json_path::quoted() const {
  return parent_ == nullptr ? "the value" : "'" + text() + "'";
}

std::string json_path::text() const {
  if (parent_ == nullptr) {
    return {};
  }
  const auto start = parent_->text();
  return index_ ? fmt::format("{}[{}]", start, *index_)
                : fmt::format("{}{}{}", start, start.empty() ? "" : ".",
                              key_.substr(0, max_brief_bytes));
}

bool identical(const json& left, const json& right) {
  if (left.is_number() && right.is_number()) {
    const auto first = left.get<long double>();
    const auto second = right.get<long double>();
    return first == second || (std::isnan(first) && std::isnan(second));
  }
  if (!left.is_structured() || left.type() != right.type()) {
    return left == right;
  }
  if (left.size() != right.size()) {
    return false;
  }
  for (auto one = left.begin(), other = right.begin(); one != left.end(); ++one, ++other) {
    if ((left.is_object() && one.key() != other.key()) || !identical(*one, *other)) {
      return false;
    }
  }
  return true;
}

std::string brief(const json& value) {
  if (value.is_array()) {
    return fmt::format("an array of {}", value.size());
  }
  if (value.is_object() || value.is_binary()) {
    return value.is_object() ? "an object" : "binary data";
  }
  if (value.is_number_float()) { // JSON has no infinity.
    return fmt::format("{}", value.get<double>());
  }
  const auto text = value.dump(-1, ' ', true, json::error_handler_t::replace);
  return text.size() <= max_brief_bytes ? text : text.substr(0, max_brief_bytes) + "...";
}

bool is_keyed_pair(const json& value) {
  return value.is_array() && value.size() == 2 &&
         (value.front().is_number() || value.front().is_string() || value.front().is_boolean());
}

element_match::element_match(const json& before, const json& after) {
  const bool has_keys = is_map(before) && is_map(after);
  const auto name_of = [&](const json& each) {
    return identity_of(has_keys ? each.front() : each);
  };
  struct look_alikes {
    std::vector<std::size_t> indices;
    std::size_t paired = 0;
  };
  std::vector<look_alikes> groups;
  std::unordered_map<std::string, std::size_t> group_named;
  for (std::size_t index = 0; index < before.size(); ++index) {
    const auto [place, is_new] = group_named.try_emplace(name_of(before[index]), groups.size());
    (is_new ? groups.emplace_back() : groups[place->second]).indices.push_back(index);
  }
  for (const auto& each : after) {
    auto& origin = origins.emplace_back();
    if (const auto found = group_named.find(name_of(each)); found != group_named.end()) {
      if (auto& group = groups[found->second]; group.paired < group.indices.size()) {
        origin = group.indices[group.paired++];
      }
    }
  }
  for (auto& [indices, paired] : groups) {
    removed.insert(removed.end(), indices.begin() + static_cast<std::ptrdiff_t>(paired),
                   indices.end());
    if (paired != 0 && paired != indices.size()) {
      thinned.push_back(std::move(indices));
    }
  }
}

void align_elements(json& given, const json& taken) {
  if (given.size() != taken.size()) {
    return;
  }
  const element_match match(given, taken);
  if (!match.removed.empty()) {
    return;
  }
  json::array_t aligned;
  aligned.reserve(given.size());
  for (const auto origin : match.origins) {
    aligned.push_back(std::move(given[*origin]));
  }
  given = std::move(aligned);
}

} // namespace gpubridge::client
