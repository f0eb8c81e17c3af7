#include "cluster/store/etcd_requests.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>
#include <openssl/evp.h>

#include "cluster/store/store.hpp"

namespace gpubridge::net::etcd {

namespace {

using nlohmann::json;

std::string to_base64(std::string_view raw) {
  std::string text(((raw.size() + 2) / 3 * 4) + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(raw.data()),
                              static_cast<int>(raw.size())));
  return text;
}

std::string from_base64(const std::string& text) {
  std::string raw((text.size() / 4 * 3) + 3, '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(raw.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  if (size < 0) {
    throw std::invalid_argument("a value is not in base64");
  }
  const int padding = text.ends_with("==") ? 2 : static_cast<int>(text.ends_with('='));
  raw.resize(std::max(size - padding, 0));
  return raw;
}

/// The gateway writes 64-bit numbers as strings, and leaves out what is 0, false or empty.
std::int64_t number_in(const json& object, const char* name) {
  return std::stoll(object.value(name, "0"));
}

const json& list_in(const json& object, const char* name) {
  static const auto& none = *new json(json::array()); // Never destroyed: grains save at exit.
  const auto found = object.find(name);
  return found != object.end() ? *found : none;
}

json range_of(const std::string& prefix) {
  const auto end = end_of_prefix(prefix);
  const std::string lowest(1, '\0'); // As an end, it means that there is none.
  return {{"key", to_base64(prefix.empty() ? lowest : prefix)},
          {"range_end", to_base64(end.empty() ? lowest : end)}};
}

/// Each member costs the gateway time, and one that is left out is 0.
json with_number(json object, const char* name, std::int64_t number) {
  if (number != 0) {
    object[name] = std::to_string(number);
  }
  return object;
}

json put_of(const std::string& key, const std::string& value, messages::lease_id lease) {
  return {{"request_put",
           with_number({{"key", to_base64(key)}, {"value", to_base64(value)}}, "lease", lease)}};
}

json step_on(const char* request, const std::string& key) {
  return {{request, {{"key", to_base64(key)}}}};
}

json transaction_of(const messages::transaction& wanted, const std::string& prefix) {
  auto whole = json::object();
  for (const auto& [key, changed] : wanted.conditions) {
    whole["compare"].push_back(with_number({{"key", to_base64(prefix + key)}, {"target", "MOD"}},
                                           "mod_revision", changed));
  }
  for (const auto& change : wanted.changes) {
    whole["success"].push_back(change.value
                                   ? put_of(prefix + change.key, *change.value, change.lease)
                                   : step_on("request_delete_range", prefix + change.key));
  }
  const auto add_read = [&](json read) {
    if (!wanted.conditions.empty()) {
      whole["failure"].push_back(read);
    }
    whole["success"].push_back(std::move(read));
  };
  for (const auto& key : wanted.reads) {
    add_read(step_on("request_range", prefix + key));
  }
  for (const auto& start : wanted.prefixes) {
    add_read({{"request_range", range_of(prefix + start)}});
  }
  for (const auto& [from, to, limit] : wanted.ranges) {
    add_read({{"request_range",
               {{"key", to_base64(prefix + from)},
                {"range_end", to_base64(prefix + to)},
                {"limit", std::to_string(limit)}}}});
  }
  return whole;
}

void add_guard(json& whole, const guard_key& guard, const std::string& prefix, bool has_changes) {
  const auto key = to_base64(prefix + guard.key);
  whole["compare"].push_back(
      {{"key", key}, {"target", "VALUE"}, {"value", to_base64(guard.value)}});
  whole["compare"].push_back({{"key", key},
                              {"target", "MOD"},
                              {"result", "GREATER"},
                              {"mod_revision", std::to_string(guard.changed - 1)}});
  if (has_changes) {
    whole["success"].push_back(put_of(prefix + guard.key, guard.value, 0));
  }
  whole["failure"].push_back(step_on("request_range", prefix + guard.key));
}

messages::store_view read_view(const json& answer, messages::revision at,
                               const std::string& prefix) {
  messages::store_view view{answer.value("succeeded", false), at};
  for (const auto& step : list_in(answer, "responses")) {
    for (const auto& entry : list_in(list_in(step, "response_range"), "kvs")) {
      view.entries.push_back({from_base64(entry.at("key")).substr(prefix.size()),
                              from_base64(entry.value("value", "")),
                              number_in(entry, "mod_revision"),
                              number_in(entry, "create_revision")});
    }
  }
  return view;
}

/// The gateway wraps each answer of a stream, such as a renewal's.
const json& unwrapped(const json& whole) {
  return whole.contains("header") ? whole : whole.at("result");
}

template <class Read>
auto reading(std::string_view answer, Read read) -> result<decltype(read(json()))> {
  try {
    return read(json::parse(answer));
  } catch (const std::exception& thrown) {
    return fail(errc::protocol, std::string("the answer is not one of etcd's: ") + thrown.what(),
                outcome::unknown);
  }
}

} // namespace

std::string write_transactions(std::span<const messages::transaction> batch,
                               const std::string& prefix, const std::optional<guard_key>& guard) {
  auto whole = json::object();
  if (batch.size() == 1) { // Unlike a nested one, it reaches no disk if it only reads.
    whole = transaction_of(batch.front(), prefix);
  } else {
    for (const auto& wanted : batch) {
      whole["success"].push_back({{"request_txn", transaction_of(wanted, prefix)}});
    }
  }
  if (guard) {
    add_guard(whole, *guard, prefix,
              std::ranges::any_of(batch, [](const auto& each) { return !each.changes.empty(); }));
  }
  return whole.dump();
}

result<outcomes> read_outcomes(std::string_view answer, std::size_t count,
                               const std::string& prefix, const std::optional<guard_key>& guard) {
  return reading(answer, [&](const json& whole) {
    const auto at = number_in(whole.at("header"), "revision");
    outcomes found;
    found.guard_held = !guard || whole.value("succeeded", false);
    if (count == 1 || !found.guard_held) {
      auto& entries = found.views.emplace_back(read_view(whole, at, prefix)).entries;
      if (!found.guard_held && !entries.empty() && entries.back().key == guard->key) {
        found.guard_entry = std::move(entries.back());
        entries.pop_back();
      }
      return found;
    }
    for (std::size_t index = 0; index < count; ++index) {
      found.views.push_back(
          read_view(whole.at("responses").at(index).at("response_txn"), at, prefix));
    }
    return found;
  });
}

std::string write_lease_request(const messages::lease_request& wanted) {
  if (wanted.wanted == messages::lease_request::action::grant) {
    const auto lifetime = std::chrono::ceil<std::chrono::seconds>(wanted.lifetime);
    return json{{"TTL", std::to_string(lifetime.count())}}.dump();
  }
  return json{{"ID", std::to_string(wanted.id)}}.dump();
}

result<messages::lease_status> read_lease_status(std::string_view answer) {
  return reading(answer, [](const json& whole) {
    const auto& lease = unwrapped(whole);
    return messages::lease_status{number_in(lease, "TTL") > 0 ? number_in(lease, "ID") : 0};
  });
}

result<std::int64_t> read_term(std::string_view answer) {
  return reading(answer, [](const json& whole) -> std::int64_t {
    return std::stoll(unwrapped(whole).at("header").at("raft_term").get<std::string>());
  });
}

std::string write_watch(const messages::watch_request& wanted, const std::string& prefix) {
  auto range = with_number(range_of(prefix + wanted.prefix), "start_revision", wanted.after + 1);
  return json{{"create_request", std::move(range)}}.dump();
}

result<status> read_status(std::string_view answer) {
  return reading(answer, [](const json& whole) {
    const auto& header = whole.at("header");
    return status{std::stoull(header.at("cluster_id").get<std::string>()),
                  number_in(header, "revision"),
                  static_cast<std::size_t>(number_in(whole, "dbSizeInUse"))};
  });
}

std::string write_compaction(messages::revision before) {
  return json{{"physical", true}, {"revision", std::to_string(before)}}.dump();
}

result<std::vector<std::uint64_t>> read_full_members(std::string_view answer) {
  return reading(answer, [](const json& whole) {
    std::vector<std::uint64_t> members;
    for (const auto& raised : list_in(whole, "alarms")) {
      if (raised.value("alarm", "") == "NOSPACE") {
        members.push_back(std::stoull(raised.value("memberID", "0")));
      }
    }
    return members;
  });
}

std::string write_disarming(std::uint64_t member) {
  return json{{"action", "DEACTIVATE"}, {"alarm", "NOSPACE"}, {"memberID", std::to_string(member)}}
      .dump();
}

} // namespace gpubridge::net::etcd
