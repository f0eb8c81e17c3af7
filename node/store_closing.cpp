#include "node/store_closing.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "cluster/runtime/timers.hpp"
#include "cluster/store/keys.hpp"
#include "node/folders/store_calls.hpp"
#include "os/thread.hpp"
#include "os/waiting.hpp"

namespace gpubridge::node {

namespace {

using messages::node_statistics;

constexpr std::chrono::milliseconds poll_interval{50};

/// The nodes that may be running grains and are not among `members`. One whose link has broken, as
/// all do when this node restarts, has its lease and takes calls before it is listed again.
std::size_t count_unlisted(net::store& own, const std::vector<node_info>& members,
                           std::chrono::milliseconds patience) {
  const auto found = transact(own, {.prefixes = {net::keys::running}}, patience);
  return !found ? 0 : std::ranges::count_if(found->entries, [&](const auto& entry) {
    return std::ranges::none_of(members, [&](const node_info& member) {
      return entry.key == net::keys::running + std::to_string(member.incarnation);
    });
  });
}

/// From each other node with grains, but those that are lost. One that is slow or unlisted counts
/// as a node that holds its lease and has not heard yet.
std::vector<node_statistics> survey(net::store& own, net::peers& view,
                                    std::chrono::milliseconds patience) {
  const auto members = view.members();
  std::vector<node_statistics> sheets(count_unlisted(own, members, patience));
  for (auto& sheet : sheets) {
    sheet.holds_lease = true;
  }
  for (const auto& member : members) {
    if (member.holds_store || !has_own_grains(member)) {
      continue;
    }
    auto answer = outcome_of<node_statistics>([&](const auto& done) {
      view.channel_to(member)->request(messages::query_statistics{},
                                       [done](messages::reply_body body) {
                                         done(net::reply_as<node_statistics>(std::move(body)));
                                       });
    });
    if (!os::wait_for(answer, patience)) {
      sheets.emplace_back().holds_lease = true;
    } else if (auto sheet = answer.get()) {
      sheets.push_back(std::move(*sheet));
    }
  }
  return sheets;
}

void await_quiet(net::store& own, net::peers& view, std::chrono::milliseconds patience) {
  std::optional<std::uint64_t> begun_when_quiet;
  for (const auto end = net::running_time() + patience; net::running_time() < end;
       os::sleep_for(poll_interval)) {
    messages::grain_work all;
    for (const auto& sheet : survey(own, view, patience)) {
      const auto its = sheet.finishing.value_or(messages::grain_work{sheet.holds_lease ? 1U : 0U});
      all.open += its.open;
      all.calls_begun += its.calls_begun;
    }
    if (all.open == 0 && (all.calls_begun == 0 || all.calls_begun == begun_when_quiet)) {
      return;
    }
    begun_when_quiet = all.open == 0 ? std::optional(all.calls_begun) : std::nullopt;
  }
}

/// A node that has not heard yet counts as a grain.
std::uint64_t count_unsaved(net::store& own, net::peers& view, std::chrono::milliseconds patience) {
  std::uint64_t left = 0;
  for (const auto& sheet : survey(own, view, patience)) {
    left += sheet.holds_lease ? 1 : 0;
    for (const auto& type : sheet.grains) {
      left += type.unsaved;
    }
  }
  return left;
}

} // namespace

bool has_own_grains(const node_info& member) {
  return member.grain_types.size() > 1;
}

bool is_there(net::peers& view, const node_info& member) {
  return *os::await(outcome_of<bool>([&](const auto& done) {
    view.channel_to(member)->request(
        messages::find_store{},
        [done](const messages::reply_body& body) { done(!std::holds_alternative<error>(body)); });
  }));
}

result<void> have_members_save(net::store& own, net::peers& view,
                               std::chrono::milliseconds patience,
                               const std::function<void()>& on_progress) {
  const auto announce = [&](const std::string& phase) {
    on_progress();
    return transact(own, {.changes = {{net::keys::closing, phase, 0, true}}}, patience).has_value();
  };
  if (announce(net::keys::finishing)) {
    await_quiet(own, view, patience / 2);
  }
  if (!announce({})) {
    patience = poll_interval; // Nobody can save.
  }
  auto fewest = UINT64_MAX;
  for (auto moved_at = net::running_time(); net::running_time() - moved_at < patience;
       os::sleep_for(poll_interval)) {
    const auto left = count_unsaved(own, view, patience);
    if (left == 0) {
      return {};
    }
    if (left < fewest) {
      fewest = left;
      moved_at = net::running_time();
      on_progress();
    }
  }
  return fail(errc::timed_out,
              fmt::format("{} grains of other nodes are not saved, and cannot be until this "
                          "node is back; start it again before you stop those",
                          fewest));
}

} // namespace gpubridge::node
