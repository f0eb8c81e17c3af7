#include <gpubridge/grain_admin.hpp>

#include <algorithm>

#include <fmt/core.h>

#include "client/grains/admin/node_asker.hpp"
#include "client/grains/route.hpp"
#include "client/hosting/hosting.hpp"
#include "client/session/handle_access.hpp"
#include "messages/codec.hpp"
#include "messages/topics.hpp"
#include "os/ids.hpp"

namespace gpubridge {

namespace {

namespace admin = messages::admin;
using client::answer_as;
using client::node_asker;
using needs = node_asker::needs;

task<grain_page> list_page(node_asker asker, grain_query query) {
  if (!query.type.empty()) {
    unwrap(messages::check_grain_name(query.type, {}));
  }
  if (query.limit == 0) {
    co_return fail(errc::invalid_argument, "a page of grains needs a limit of at least 1");
  }
  auto asking = asker.insist(admin::list{std::move(query)});
  auto found = answer_as<admin::page>(co_await std::move(asking));
  grain_page page{.next = std::move(found.next)};
  for (auto& grain : found.grains) {
    page.grains.push_back(std::move(grain.summary));
  }
  co_return std::move(page);
}

/// Adds the fields that are in files, and what is wrong with the first file that is damaged.
task<void> check_files(node_asker& asker, admin::opened& grain) {
  auto& details = grain.details;
  if (grain.token == 0 && grain.field_parts != 0) {
    throw bad_result(
        {errc::unavailable, "its fields are in files, and no node with the state folder serves"});
  }
  for (std::uint32_t index = 0;
       grain.token != 0 && index < grain.parts && details.summary.damage.empty(); ++index) {
    auto asking = asker.ask(admin::read_part{grain.token, index, index >= grain.field_parts});
    const auto part = answer_as<admin::part>(co_await std::move(asking));
    details.fields.insert(details.fields.end(), part.content.span().begin(),
                          part.content.span().end());
    details.summary.damage = part.damage;
    if (!part.damage.empty() && index < grain.field_parts) {
      details.fields.clear();
    }
  }
  if (grain.token != 0) {
    auto closing = asker.ask(admin::close{grain.token});
    std::ignore = co_await std::move(closing);
  }
}

task<grain_details> show_grain(node_asker asker, std::string type, std::string key) {
  unwrap(messages::check_grain_name(type, key));
  const auto name = type + "/" + key;
  for (messages::revision damaged = 0;;) {
    auto asking = asker.insist(admin::open{name, true});
    auto grain = answer_as<admin::opened>(co_await std::move(asking));
    const auto& summary = grain.details.summary;
    if (!summary.is_saved && summary.node.empty()) {
      co_return fail(errc::invalid_argument, "the cluster has no grain " + name);
    }
    const auto checked = co_await check_files(asker, grain);
    // A file is also missing if another node has saved the grain meanwhile.
    if (checked && (summary.damage.empty() || grain.parts == 0 ||
                    std::exchange(damaged, grain.version) == grain.version)) {
      co_return std::move(grain.details);
    }
    if (!checked) {
      auto pausing = asker.prepare_to_retry(checked.error());
      unwrap(co_await std::move(pausing));
    }
  }
}

/// Whether it had any subscription. The next message would bring the grain back.
task<bool> unsubscribe_everywhere(cluster client, std::chrono::milliseconds patience,
                                  std::string name) {
  admin::list wanted{{messages::topic::type}, false, name};
  const auto leaving = messages::encode(messages::topic::subscriber{name});
  bool had_any = false;
  do {
    node_asker asker(client, patience, needs::store);
    auto asking = asker.insist(wanted);
    auto topics = answer_as<admin::page>(co_await std::move(asking));
    for (const auto& topic : topics.grains) {
      const auto callee = client.grain(messages::topic::type, topic.summary.key);
      for (bool has_left = false; !has_left;) {
        auto call = callee.call_by_name(messages::topic::subscribe, leaving);
        const auto answer = co_await call;
        has_left = answer.has_value();
        if (!has_left && answer.error().code != errc::rolled_back) {
          auto pausing = asker.prepare_to_retry(answer.error());
          unwrap(co_await std::move(pausing));
        }
      }
      had_any = true;
    }
    wanted.query.after = std::move(topics.next);
  } while (!wanted.query.after.empty());
  co_return had_any;
}

task<bool> erase_grain(cluster client, std::chrono::milliseconds patience, std::string type,
                       std::string key) {
  unwrap(messages::check_grain_name(type, key));
  admin::change wanted{type + "/" + key};
  auto leaving = unsubscribe_everywhere(client, patience, wanted.name);
  bool has_existed = unwrap(co_await std::move(leaving));
  node_asker asker(client, patience, needs::state_folder);
  while (true) {
    auto asking = asker.insist(wanted);
    const auto verdict = answer_as<admin::verdict>(co_await std::move(asking));
    if (verdict.what != admin::verdict::kind::exists) {
      co_return has_existed;
    }
    has_existed = true;
    unwrap(co_await asker.aim_at(verdict.found, wanted));
  }
}

task<std::vector<grain_activity>> rank_grains(cluster client, top_options options) {
  if (options.count == 0 || options.count > admin::max_listed) {
    co_return fail(errc::invalid_argument, fmt::format("the count of {} is not from 1 to {}",
                                                       options.count, admin::max_listed));
  }
  const auto members = unwrap(co_await client.nodes());
  std::vector<future<admin::answer>> asked;
  asked.reserve(members.size());
  for (const auto& member : members) {
    asked.push_back(node_asker::ask_member(client, member, admin::rank{options}));
  }
  auto joined = when_all(std::move(asked));
  auto answers = unwrap(co_await joined);
  std::vector<grain_activity> all;
  for (auto& each : answers) {
    std::ranges::move(answer_as<admin::ranking>(std::move(each)).grains, std::back_inserter(all));
  }
  std::ranges::sort(all, std::bind_front(admin::ranks_before, options.order));
  all.resize(std::min<std::size_t>(all.size(), options.count));
  co_return std::move(all);
}

task<void> move_grain(cluster client, std::string type, std::string key, std::string address) {
  const auto members = unwrap(co_await client.nodes());
  const auto destination = std::ranges::find(members, address, &node_info::address);
  if (destination == members.end()) {
    throw bad_result({errc::invalid_argument,
                      fmt::format("the cluster has no node at {}; status lists them", address)});
  }
  const auto grain = client::hosting::as_caller(client, os::random_number(1)).grain(type, key);
  client::handle_access::state(grain)->lead_to(destination->incarnation);
  auto arriving = grain.call_by_name({}, {});
  unwrap(co_await arriving);
}

} // namespace

future<void> grain_admin::move(const std::string& type, const std::string& key,
                               const std::string& address) const {
  return start(move_grain(client_, type, key, address));
}

future<grain_page> grain_admin::list(grain_query query) const {
  return start(list_page({client_, patience_, needs::store}, std::move(query)));
}

future<grain_details> grain_admin::show(const std::string& type, const std::string& key) const {
  return start(show_grain({client_, patience_, needs::state_folder}, type, key));
}

future<bool> grain_admin::erase(const std::string& type, const std::string& key) const {
  return start(erase_grain(client_, patience_, type, key));
}

future<std::vector<grain_activity>> grain_admin::top(top_options options) const {
  return start(rank_grains(client_, options));
}

} // namespace gpubridge
