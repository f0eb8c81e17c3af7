#include "cli/grain_reports.hpp"

#include <charconv>

#include <fmt/chrono.h>

#include <gpubridge/cbor.hpp>

#include "actors/grains/topics/topic_grain.hpp"
#include "cli/console.hpp"
#include "cli/text_report.hpp"
#include "messages/swarm_names.hpp"
#include "os/log.hpp"
#include "os/text.hpp"

namespace gpubridge::cli {

namespace {

using json = nlohmann::ordered_json;

template <class Json>
std::string dumped(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// No two names look the same.
std::string shown(std::string name) {
  replace_all(name, "\\", "\\\\");
  return os::printable(name);
}

json or_null(const std::string& text) {
  return text.empty() ? json() : json(text);
}

json named(const std::string& type, const std::string& key) {
  json object{{"type", type}, {"key", key}};
  if (!recoded(key, "UTF-8", "UTF-32LE")) {
    std::string digits;
    for (const unsigned char each : key) {
      digits += fmt::format("{:02x}", each);
    }
    object["key_hex"] = digits;
  }
  return object;
}

json summary_of(const grain_summary& grain) {
  auto object = named(grain.type, grain.key);
  object["is_active"] = !grain.node.empty();
  object["node"] = or_null(grain.node);
  object["is_saved"] = grain.is_saved;
  object["size_bytes"] = grain.size_bytes;
  object["damage"] = or_null(grain.damage);
  return object;
}

std::string list_line(std::string_view state, std::string_view size, std::string_view node,
                      std::string_view name) {
  return fmt::format("{:<7}  {:>10}  {:<21}  {}\n", state, size, node, name);
}

std::string time_of(const saved_reminder_info& reminder) {
  return fmt::format("{:%FT%T}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(reminder.due)));
}

std::string what_is_shown(const grain_details& grain) {
  if (!grain.summary.is_saved) {
    return "nothing, as it has not been saved";
  }
  return grain.has_unsaved_changes ? "the last save; the grain has changed since"
                                   : "the last save, which has all its changes";
}

std::string to_text(const grain_details& grain, const nlohmann::json& fields,
                    const std::string& damage) {
  const auto& summary = grain.summary;
  std::string text;
  const auto add = [&](std::string_view label, const std::string& value) {
    text += fmt::format("{:<10}{}\n", label, value);
  };
  add("grain", shown(summary.type + "/" + summary.key));
  add("state", summary.node.empty() ? "stored" : "active on " + summary.node);
  add(damage.empty() ? "shows" : "DAMAGED",
      damage.empty() ? what_is_shown(grain) : os::printable(damage));
  if (summary.is_saved) {
    add("size", format_size(summary.size_bytes));
    add("format", grain.format != 0 ? std::to_string(grain.format) : "unknown");
  }
  if (!fields.is_null()) {
    add("fields", os::printable(dumped(fields)));
  }
  for (const auto& each : grain.buffers) {
    add("buffer", fmt::format("{}: {}, {}", shown(each.name), to_string(each.type),
                              format_size(each.size_bytes)));
  }
  for (const auto& each : grain.reminders) {
    add("reminder",
        fmt::format(
            "{}: {} at {}{}{}", shown(each.name), shown(each.method), time_of(each),
            each.every.count() == 0
                ? ""
                : fmt::format(", every {} s", static_cast<double>(each.every.count()) / 1000),
            each.failures == 0 ? "" : fmt::format(", failures: {}", each.failures)));
  }
  return text;
}

/// A topic saves them in an encoding of its own.
result<nlohmann::json> fields_of_topic(std::span<const std::byte> saved) {
  return actors::summarise_topic(saved).map([](const actors::topic_summary& topic) {
    auto subscribers = nlohmann::json::array();
    for (const auto& each : topic.subscribers) {
      subscribers.push_back({{"grain", shown(each.grain)}, {"method", each.method}});
    }
    return nlohmann::json{{"subscribers", subscribers}, {"saved_messages", topic.saved_messages}};
  });
}

result<nlohmann::json> fields_of(const grain_details& grain) {
  if (messages::swarm::is_swarm_type(grain.summary.type)) { // `gpubridge swarm show` has the rest.
    return nlohmann::json{{"size_bytes", grain.fields.size()}};
  }
  return grain.summary.type == messages::topic::type ? fields_of_topic(grain.fields)
                                                     : from_cbor<nlohmann::json>(grain.fields);
}

std::string grains_counted(std::uint64_t count) {
  return fmt::format("{} grain{}", count, count == 1 ? "" : "s");
}

} // namespace

error printable(error failure) {
  failure.message = os::printable(failure.message);
  failure.origin = os::printable(failure.origin);
  return failure;
}

std::string unescaped(std::string_view text) {
  std::string name;
  while (!text.empty()) {
    std::uint8_t code = 0;
    const bool is_code = text.size() >= 4 && text.starts_with("\\x") &&
                         std::from_chars(&text[2], &text[2] + 2, code, 16).ptr == &text[2] + 2;
    name += is_code ? static_cast<char>(code) : text.front();
    text.remove_prefix(is_code ? 4 : 1 + static_cast<std::size_t>(text.starts_with("\\\\")));
  }
  return name;
}

std::string name_as_meant(const std::string& text, bool is_escaped) {
  auto name = unescaped(text);
  if (is_escaped || name == text) {
    return name;
  }
  print_warning(fmt::format("the backslashes in '{}' stand for themselves; for a name as "
                            "`gpubridge grains` prints it, add --escaped",
                            os::printable(text)));
  return text;
}

std::string list_heading() {
  return list_line("STATE", "SIZE", "NODE", "GRAIN");
}

std::string to_line(const grain_summary& grain) {
  const auto* const state = grain.node.empty() ? "stored" : "active";
  return list_line(grain.damage.empty() ? state : "damaged",
                   grain.is_saved ? format_size(grain.size_bytes) : "-",
                   grain.node.empty() ? "-" : grain.node, shown(grain.type + "/" + grain.key));
}

std::string to_json(const grain_summary& grain) {
  return dumped(summary_of(grain));
}

worded_report describe(const grain_details& grain) {
  auto damage = grain.summary.damage;
  nlohmann::json fields;
  if (!grain.fields.empty()) {
    auto read = fields_of(grain);
    if (read) {
      fields = std::move(*read);
    } else if (damage.empty()) {
      damage = "its fields cannot be read: " + read.error().message;
    }
  }
  auto object = summary_of(grain.summary);
  object["damage"] = or_null(damage);
  object["has_unsaved_changes"] = grain.has_unsaved_changes;
  object["format"] = grain.format != 0 ? json(grain.format) : json();
  object["fields"] =
      fields.is_null() && damage.empty() ? json::object() : json::parse(dumped(fields));
  object["buffers"] = json::array();
  for (const auto& each : grain.buffers) {
    object["buffers"].push_back({{"name", each.name},
                                 {"dtype", to_string(each.type)},
                                 {"size_bytes", each.size_bytes},
                                 {"files", each.files}});
  }
  object["reminders"] = json::array();
  for (const auto& each : grain.reminders) {
    object["reminders"].push_back(
        {{"name", each.name},
         {"method", each.method},
         {"due", time_of(each)},
         {"every_seconds", std::chrono::duration<double>(each.every).count()},
         {"failures", each.failures}});
  }
  return {to_text(grain, fields, damage), dumped(object)};
}

worded_report describe_deletion(const std::string& type, const std::string& key) {
  return {"deleted " + shown(type + "/" + key) + "\n", dumped(json{{"deleted", named(type, key)}})};
}

worded_report describe_move(const std::string& type, const std::string& key,
                            const std::string& node) {
  auto moved = named(type, key);
  moved["node"] = node;
  return {fmt::format("{} is on {}\n", shown(type + "/" + key), node),
          dumped(json{{"moved", moved}})};
}

worded_report describe(const std::vector<grain_activity>& ranking) {
  const auto line = [](std::string_view load, std::string_view calls, std::string_view size,
                       std::string_view node, std::string_view name) {
    return fmt::format("{:>6}  {:>9}  {:>10}  {:<21}  {}\n", load, calls, size, node, name);
  };
  auto text = line("LOAD", "CALLS/S", "BUFFERS", "NODE", "GRAIN");
  auto grains = json::array();
  for (const auto& each : ranking) {
    text +=
        line(fmt::format("{:.1f}%", 100 * each.load), fmt::format("{:.1f}", each.calls_per_second),
             format_size(each.buffer_bytes), each.node, shown(each.type + "/" + each.key));
    auto object = named(each.type, each.key);
    object["node"] = each.node;
    object["load"] = each.load;
    object["calls_per_second"] = each.calls_per_second;
    object["buffer_bytes"] = each.buffer_bytes;
    grains.push_back(std::move(object));
  }
  return {text, dumped(json{{"grains", grains}})};
}

worded_report describe(const backup_summary& made, const std::filesystem::path& folder) {
  return {fmt::format("backed up {} to {}, {}\n", grains_counted(made.grains),
                      os::printable(folder.native()), format_size(made.size_bytes)),
          dumped(json{{"path", folder.native()},
                      {"grains", made.grains},
                      {"size_bytes", made.size_bytes},
                      {"warnings", made.warnings}})};
}

worded_report describe(const restore_summary& made) {
  return {fmt::format("restored {}; {} unchanged, {} kept\n", grains_counted(made.restored),
                      made.unchanged, made.kept),
          dumped(json{{"restored", made.restored},
                      {"unchanged", made.unchanged},
                      {"kept", made.kept},
                      {"first_kept", made.first_kept}})};
}

} // namespace gpubridge::cli
