#include "node/process/config_file.hpp"

#include <set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "client/programs/source/text_encoding.hpp"
#include "os/files.hpp"

namespace gpubridge::node {

namespace {

constexpr std::uint64_t max_file_bytes = 1 << 20;

result<config_values> flatten(const nlohmann::json& document, const std::string& file) {
  if (!document.is_object()) {
    return fail(errc::invalid_argument, file + " must hold one JSON object");
  }
  config_values values;
  for (const auto& [key, value] : document.items()) {
    auto& texts = values[key];
    bool plain = !value.is_object() && !value.is_null();
    for (const auto& element : value) { // A scalar iterates as itself.
      plain = plain && element.is_primitive() && !element.is_null();
      if (plain) {
        texts.push_back(element.is_string() ? element.get<std::string>() : element.dump());
      }
    }
    if (!plain) {
      return fail(errc::invalid_argument,
                  fmt::format(R"("{}" in {} must be a string, a number, a boolean or a list of )"
                              "those",
                              key, file));
    }
  }
  return values;
}

} // namespace

result<config_values> read_config_file(const std::filesystem::path& file) {
  const auto text = os::read_file(file, max_file_bytes).and_then([&](const std::string& saved) {
    return client::decode_text(saved, file.string());
  });
  if (!text) {
    return fail(errc::invalid_argument, text.error().message);
  }
  // Without the last line's end, or a file that is cut off would be blamed on the line after it.
  const auto lines = std::string_view(*text).substr(0, text->find_last_not_of('\n') + 1);
  std::set<std::string> keys;
  std::string repeated;
  const auto watch = [&](int depth, nlohmann::json::parse_event_t event, nlohmann::json& parsed) {
    if (depth == 1 && event == nlohmann::json::parse_event_t::key &&
        !keys.insert(parsed.get<std::string>()).second) {
      repeated = parsed.get<std::string>();
    }
    return true;
  };
  try {
    const auto document = nlohmann::json::parse(lines, watch, true, /*ignore_comments=*/true);
    if (!repeated.empty()) {
      return fail(errc::invalid_argument,
                  fmt::format(R"("{}" in {} stands twice)", repeated, file.string()));
    }
    return flatten(document, file.string());
  } catch (const nlohmann::json::exception& failure) {
    const std::string_view what = failure.what(); // Starts with "[json.exception.KIND] ".
    return fail(errc::invalid_argument, fmt::format("{} is not valid JSON: {}", file.string(),
                                                    what.substr(what.find(' ') + 1)));
  }
}

} // namespace gpubridge::node
