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

std::string key_member(const std::string& key) {
  return R"("key":")" + to_base64(key) + '"';
}

std::string range_members(const std::string& prefix) {
  const auto end = end_of_prefix(prefix);
  const std::string lowest(1, '\0'); // As an end, it means that there is none.
  return key_member(prefix.empty() ? lowest : prefix) + R"(,"range_end":")" +
         to_base64(end.empty() ? lowest : end) + '"';
}

void append(std::string& list, const std::string& item) {
  list += list.empty() || item.empty() ? "" : ",";
  list += item;
}

// Requests hold only numbers and base64, so they need no escaping.

std::string write_put(const std::string& key, const std::string& value, messages::lease_id lease) {
  return R"({"request_put":{)" + key_member(key) + R"(,"value":")" + to_base64(value) +
         (lease != 0 ? R"(","lease":")" + std::to_string(lease) : "") + "\"}}";
}

std::string write_read(const std::string& key) {
  return R"({"request_range":{)" + key_member(key) + "}}";
}

/// The three lists of a transaction.
struct transaction_text {
  transaction_text() = default;

  transaction_text(const messages::transaction& wanted, const std::string& prefix) {
    for (const auto& [key, changed] : wanted.conditions) {
      // Each member costs the gateway time, and one that is left out is 0.
      const auto revision =
          changed != 0 ? R"(,"mod_revision":")" + std::to_string(changed) + '"' : "";
      auto condition = "{" + key_member(prefix + key);
      append(conditions, condition.append(R"(,"target":"MOD")").append(revision).append("}"));
    }
    for (const auto& change : wanted.changes) {
      append(success, change.value ? write_put(prefix + change.key, *change.value, change.lease)
                                   : R"({"request_delete_range":{)" +
                                         key_member(prefix + change.key) + "}}");
    }
    std::string reads;
    for (const auto& key : wanted.reads) {
      append(reads, write_read(prefix + key));
    }
    for (const auto& start : wanted.prefixes) {
      append(reads, R"({"request_range":{)" + range_members(prefix + start) + "}}");
    }
    append(success, reads);
    if (!conditions.empty()) {
      failure = std::move(reads);
    }
  }

  void add(const guard_key& guard, const std::string& prefix, bool has_changes) {
    const auto key = key_member(prefix + guard.key);
    append(conditions,
           "{" + key + R"(,"target":"VALUE","value":")" + to_base64(guard.value) + "\"}");
    append(conditions, "{" + key + R"(,"target":"MOD","result":"GREATER","mod_revision":")" +
                           std::to_string(guard.changed - 1) + "\"}");
    if (has_changes) {
      append(success, write_put(prefix + guard.key, guard.value, 0));
    }
    append(failure, write_read(prefix + guard.key));
  }

  std::string joined() const {
    return R"({"compare":[)" + conditions + R"(],"success":[)" + success + R"(],"failure":[)" +
           failure + "]}";
  }

  std::string conditions;
  std::string success;
  std::string failure;
};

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
  transaction_text whole;
  if (batch.size() == 1) { // Unlike a nested one, it reaches no disk if it only reads.
    whole = transaction_text(batch.front(), prefix);
  } else {
    for (const auto& wanted : batch) {
      append(whole.success, R"({"request_txn":)" + transaction_text(wanted, prefix).joined() + "}");
    }
  }
  if (guard) {
    whole.add(*guard, prefix,
              std::ranges::any_of(batch, [](const auto& each) { return !each.changes.empty(); }));
  }
  return whole.joined();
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
    return R"({"TTL":")" + std::to_string(lifetime.count()) + "\"}";
  }
  return R"({"ID":")" + std::to_string(wanted.id) + "\"}";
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
  return R"({"create_request":{)" + range_members(prefix + wanted.prefix) +
         R"(,"start_revision":")" + std::to_string(wanted.after + 1) + "\"}}";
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
  return R"({"physical":true,"revision":")" + std::to_string(before) + "\"}";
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
  return R"({"action":"DEACTIVATE","alarm":"NOSPACE","memberID":")" + std::to_string(member) +
         "\"}";
}

} // namespace gpubridge::net::etcd
