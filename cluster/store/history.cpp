#include "cluster/store/history.hpp"

#include <algorithm>

#include "cluster/store/values.hpp"
#include "os/log.hpp"

namespace gpubridge::net {

namespace {

constexpr std::size_t max_gaps = 1024;

} // namespace

result<store_history> store_history::decode(std::string_view stored) {
  return from_stored<store_history>(stored).map_error([](const error&) {
    return error{errc::corrupt, "the cluster store's record of its history is damaged"};
  });
}

std::string store_history::encode() const {
  return to_stored(*this);
}

void store_history::add(gap skipped) {
  if (gaps.size() >= max_gaps) {
    gaps.erase(gaps.begin());
  }
  gaps.push_back(skipped);
}

bool store_history::includes(messages::revision revision, messages::revision latest) const {
  return revision <= latest && std::ranges::none_of(gaps, [&](gap skipped) {
           return skipped.ended < revision && revision < skipped.resumed;
         });
}

void store_guard::engage(store_history joined, messages::revision at) {
  joined_ = std::move(joined);
  stored_ = joined_.encode();
  note_written(at);
  is_engaged_ = true;
}

void store_guard::note_written(messages::revision at) {
  auto known = last_written_.load();
  while (known < at && !last_written_.compare_exchange_weak(known, at)) {
  }
}

void store_guard::use_folder(folder_test fits) {
  const std::scoped_lock lock(mutex_);
  fits_ = std::move(fits);
}

bool store_guard::fits_folder(const messages::store_entry& mark) {
  const std::scoped_lock lock(mutex_);
  return !fits_ || fits_(mark);
}

result<void> store_guard::check(const messages::store_entry* history, messages::revision latest,
                                messages::revision written, const messages::store_entry* mark) {
  const auto found = history != nullptr ? store_history::decode(history->value) : store_history{};
  std::string reason;
  if (!found || found->id != joined_.id) {
    reason = "the cluster store is not the one of this node's cluster";
  } else if (!found->includes(written, latest)) {
    reason = "the cluster store is an older copy, which lacks what this node wrote";
  } else if (mark != nullptr && !fits_folder(*mark)) {
    reason = "the cluster store now goes with another state folder than this node's";
  } else {
    has_refused_ = false;
    return {};
  }
  reason += "; bring the store back as it was, or restart this node to join it as it is";
  if (!has_refused_.exchange(true)) {
    os::log_error(reason);
  }
  return fail(errc::unavailable, reason);
}

} // namespace gpubridge::net
