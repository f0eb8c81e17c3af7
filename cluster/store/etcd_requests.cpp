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
  static const json none = json::array();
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
std::string write_transaction(const messages::transaction& wanted, const std::string& prefix) {
  std::string conditions;
  for (const auto& [key, changed] : wanted.conditions) {
    append(conditions, "{" + key_member(prefix + key) + R"(,"target":"MOD","mod_revision":")" +
                           std::to_string(changed) + "\"}");
  }
  std::string steps;
  for (const auto& change : wanted.changes) {
    const auto key = key_member(prefix + change.key);
    append(steps, change.value
                      ? R"({"request_put":{)" + key + R"(,"value":")" + to_base64(*change.value) +
                            R"(","lease":")" + std::to_string(change.lease) + "\"}}"
                      : R"({"request_delete_range":{)" + key + "}}");
  }
  std::string reads;
  for (const auto& key : wanted.reads) {
    append(reads, R"({"request_range":{)" + key_member(prefix + key) + "}}");
  }
  for (const auto& start : wanted.prefixes) {
    append(reads, R"({"request_range":{)" + range_members(prefix + start) + "}}");
  }
  append(steps, reads);
  return R"({"compare":[)" + conditions + R"(],"success":[)" + steps + R"(],"failure":[)" +
         (conditions.empty() ? "" : reads) + "]}";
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
                               const std::string& prefix) {
  if (batch.size() == 1) { // Unlike a nested one, it reaches no disk if it only reads.
    return write_transaction(batch.front(), prefix);
  }
  std::string nested;
  for (const auto& wanted : batch) {
    append(nested, R"({"request_txn":)" + write_transaction(wanted, prefix) + "}");
  }
  return R"({"success":[)" + nested + "]}";
}

result<std::vector<messages::store_view>> read_views(std::string_view answer, std::size_t count,
                                                     const std::string& prefix) {
  return reading(answer, [&](const json& whole) {
    const auto at = number_in(whole.at("header"), "revision");
    std::vector<messages::store_view> views;
    views.reserve(count);
    for (std::size_t index = 0; index < count; ++index) {
      views.push_back(read_view(
          count == 1 ? whole : whole.at("responses").at(index).at("response_txn"), at, prefix));
    }
    return views;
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

} // namespace gpubridge::net::etcd
