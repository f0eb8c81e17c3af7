#include "cluster/store/etcd_upkeep.hpp"

#include "cluster/store/etcd_requests.hpp"
#include "os/log.hpp"

namespace gpubridge::net {

namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr auto again = etcd_gateway::repeatable::yes;
constexpr auto patience = 30s;
constexpr std::size_t least_history_bytes = 2 << 20;
/// A compaction reads the whole database, so the history may grow to this fraction of it.
constexpr std::size_t history_divisor = 4;
/// etcd raises its alarm in the background, so that may come after the first round has cleared it.
constexpr int max_rounds = 2;
/// A member answers nothing while it defragments, so that is not tried over and over in vain.
constexpr auto pause_when_hopeless = 30s;

result<etcd::status> status_of(etcd_gateway& gateway) {
  return gateway.post("/v3/maintenance/status", "{}", again).and_then(etcd::read_status);
}

/// Returns the status that follows. Another node may have compacted as far already, which is no
/// failure.
result<etcd::status> compact(etcd_gateway& gateway) {
  return status_of(gateway).and_then([&](const etcd::status& now) {
    std::ignore = gateway.post("/v3/kv/compaction", etcd::write_compaction(now.revision), again);
    return status_of(gateway);
  });
}

bool is_full(const result<std::string>& answer) {
  return !answer && answer.error().code == errc::limit_exceeded;
}

} // namespace

etcd_upkeep::member::member(etcd_settings alone)
    : address{std::move(alone)}, gateway(address, patience) {}

etcd_upkeep::etcd_upkeep(etcd_members& members)
    : is_shared_(members.settings.is_shared), compacting_gateway_(members, patience),
      room_gateway_(members, patience) {
  for (const auto& endpoint : members.settings.endpoints) {
    auto alone = members.settings;
    alone.endpoints = {endpoint};
    each_member_.emplace_back(std::move(alone));
  }
}

void etcd_upkeep::keep_compacting() {
  for (auto allowed_bytes = least_history_bytes; !is_shared_;) {
    std::unique_lock lock(mutex_);
    due_.wait(lock, [&] { return is_interrupted_ || written_bytes_ >= allowed_bytes; });
    if (is_interrupted_) {
      return;
    }
    written_bytes_ = 0;
    lock.unlock();
    if (const auto after = compact(compacting_gateway_)) {
      allowed_bytes = std::max(least_history_bytes, after->used_bytes / history_divisor);
    }
  }
}

void etcd_upkeep::interrupt() {
  {
    const std::scoped_lock lock(mutex_);
    is_interrupted_ = true;
  }
  due_.notify_all();
  compacting_gateway_.interrupt();
  room_gateway_.interrupt();
  for (auto& each : each_member_) {
    each.gateway.interrupt();
  }
}

void etcd_upkeep::note_written(std::size_t size_bytes) {
  const std::scoped_lock lock(mutex_);
  written_bytes_ += size_bytes;
  if (written_bytes_ >= least_history_bytes) {
    due_.notify_all();
  }
}

result<std::string> etcd_upkeep::with_room(const std::function<result<std::string>()>& request) {
  for (int round = 0;; ++round) {
    const auto rounds_before = rounds_.load();
    auto answer = request();
    if (!is_full(answer) || is_shared_ || steady_clock::now() < hopeless_until_.load()) {
      return answer;
    }
    if (round == max_rounds) {
      hopeless_until_ = steady_clock::now() + pause_when_hopeless;
      return answer;
    }
    make_room(rounds_before);
  }
}

/// Whatever fails here shows when the request is sent again.
void etcd_upkeep::make_room(std::uint64_t rounds_before) {
  const std::scoped_lock lock(room_mutex_);
  if (rounds_ != rounds_before) {
    return;
  }
  os::log_warning("etcd has reached its quota; compacting and defragmenting it");
  std::ignore = compact(room_gateway_);
  for (auto& each : each_member_) {
    std::ignore = each.gateway.post("/v3/maintenance/defragment", "{}", again);
  }
  const auto alarmed = room_gateway_.post("/v3/maintenance/alarm", R"({"action":"GET"})", again)
                           .and_then(etcd::read_full_members);
  for (const auto& id : alarmed.value_or(std::vector<std::uint64_t>())) {
    std::ignore = room_gateway_.post("/v3/maintenance/alarm", etcd::write_disarming(id), again);
  }
  ++rounds_;
}

} // namespace gpubridge::net
