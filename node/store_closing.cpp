#include "node/store_closing.hpp"

#include <fmt/core.h>

#include "cluster/runtime/timers.hpp"
#include "cluster/store/keys.hpp"
#include "node/folders/store_calls.hpp"
#include "os/log.hpp"
#include "os/thread.hpp"
#include "os/waiting.hpp"

namespace gpubridge::node {

namespace {

using messages::node_statistics;

constexpr std::chrono::milliseconds poll_interval{50};

/// 0 also for one that is lost. One that has not heard yet counts as a grain.
std::uint64_t grains_left_on(net::peers& view, const node_info& member,
                             std::chrono::milliseconds patience) {
  auto answer = outcome_of<node_statistics>([&](const auto& done) {
    view.channel_to(member)->request(messages::query_statistics{},
                                     [done](messages::reply_body body) {
                                       done(net::reply_as<node_statistics>(std::move(body)));
                                     });
  });
  if (!os::wait_for(answer, patience)) {
    return 1;
  }
  std::uint64_t left = 0;
  if (const auto sheet = answer.get()) {
    left = sheet->holds_lease ? 1 : 0;
    for (const auto& type : sheet->grains) {
      left += type.unsaved;
    }
  }
  return left;
}

} // namespace

bool has_own_grains(const node_info& member) {
  return member.grain_types.size() > 1;
}

void have_members_save(net::store& own, net::peers& view, std::chrono::milliseconds patience,
                       const std::function<void()>& on_progress) {
  if (!transact(own, {.changes = {{net::keys::closing, "", 0, true}}}, patience)) {
    return; // Then nobody can save.
  }
  auto fewest = UINT64_MAX;
  for (auto moved_at = net::running_time(); net::running_time() - moved_at < patience;
       os::sleep_for(poll_interval)) {
    std::uint64_t left = 0;
    for (const auto& member : view.members()) {
      left += !member.holds_store && has_own_grains(member) ? grains_left_on(view, member, patience)
                                                            : 0;
    }
    if (left == 0) {
      return;
    }
    if (left < fewest) {
      fewest = left;
      moved_at = net::running_time();
      on_progress();
    }
  }
  os::log_warning(fmt::format("{} grains of other nodes are not saved, and cannot be until this "
                              "node is back; start it again before you stop those",
                              fewest));
}

} // namespace gpubridge::node
