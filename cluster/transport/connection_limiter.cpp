#include "cluster/transport/connection_limiter.hpp"

#include <algorithm>
#include <utility>

#include <sys/resource.h>

#include <fmt/core.h>

namespace gpubridge::net {

namespace {

/// Each may hold a handshake's 100 KiB.
constexpr std::size_t max_strangers = 1024;

constexpr std::chrono::seconds report_period{10};
constexpr unsigned reports_a_period = 10;

} // namespace

connection_limiter::capacity connection_limiter::affordable() {
  rlimit files{1024, 1024};
  ::getrlimit(RLIMIT_NOFILE, &files);
  // A connection takes two, so three eighths stay free for the node's own use.
  return {std::clamp<std::size_t>(files.rlim_cur / 16, 1, max_strangers), files.rlim_cur / 4};
}

connection_limiter::permit connection_limiter::enter(std::string host,
                                                     std::function<void()> turn_away) {
  permit given{std::move(host), ++last_number_};
  strangers_[given.host].emplace(given.number, std::move(turn_away));
  if (++stranger_count_ > limit_.strangers) {
    const auto& [crowded, waiting] = *std::ranges::max_element(strangers_, {}, [](auto& entry) {
      return std::pair(entry.second.size(), ~entry.second.begin()->first);
    });
    const auto [number, dismiss] = *waiting.begin();
    remove_stranger({crowded, number});
    dismiss();
  }
  return given;
}

result<void> connection_limiter::admit(const permit& stranger) {
  if (!remove_stranger(stranger)) {
    return fail(errc::overloaded, "too many connections are being opened at once");
  }
  if (guest_count_ >= limit_.guests) {
    return fail(errc::overloaded,
                fmt::format("the node is at its limit of {} connections, a quarter of its limit on "
                            "open files",
                            limit_.guests));
  }
  ++guest_count_;
  return {};
}

void connection_limiter::leave(const permit& given, bool was_admitted) {
  if (was_admitted) {
    --guest_count_;
  } else {
    remove_stranger(given);
  }
}

std::string connection_limiter::report(const std::string& refusal,
                                       std::chrono::steady_clock::time_point now) {
  if (now >= period_end_) {
    period_end_ = now + report_period;
    reported_ = 0;
  }
  if (reported_ == reports_a_period) {
    ++unreported_;
    return {};
  }
  ++reported_;
  const auto missed = std::exchange(unreported_, 0);
  return missed == 0 ? refusal : fmt::format("{} (after {} that were not logged)", refusal, missed);
}

bool connection_limiter::remove_stranger(const permit& given) {
  const auto host = strangers_.find(given.host);
  if (host == strangers_.end() || host->second.erase(given.number) == 0) {
    return false;
  }
  if (host->second.empty()) {
    strangers_.erase(host);
  }
  --stranger_count_;
  return true;
}

} // namespace gpubridge::net
