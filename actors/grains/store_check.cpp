#include "actors/grains/store_check.hpp"

#include <charconv>

#include <fmt/core.h>

#include "cluster/store/keys.hpp"

namespace gpubridge::actors {

result<void> store_check::learn(const messages::store_view& view) {
  const auto* const entry = view.find(net::keys::history);
  return (entry != nullptr ? net::store_history::decode(entry->value) : net::store_history{})
      .map([&](net::store_history found) {
        const auto digits = found.id.substr(0, 2 * sizeof id_);
        id_ = 0;
        std::from_chars(digits.data(), digits.data() + digits.size(), id_, 16);
        id_ |= 1U;
        history_ = std::move(found);
        latest_ = view.at;
      });
}

bool store_check::passes(const messages::store_stamp& seen) const {
  return id_ != 0 && (seen.store == 0 || seen.is_in_memory ||
                      (seen.store == id_ && history_.includes(seen.revision, latest_)));
}

bool store_check::rules_out(const messages::store_stamp& seen) const {
  return id_ != 0 && seen.store != 0 && !seen.is_in_memory &&
         (seen.store != id_ || !history_.includes(seen.revision, seen.revision));
}

error store_check::refusal_of(const messages::store_stamp& seen) const {
  return {errc::stale_handle,
          fmt::format("the cluster store {}; bring back the store that this client used, or "
                      "connect anew to use this one as it is",
                      seen.store == id_
                          ? "lacks a change that this client has seen: it is an "
                            "older copy, or the change went to a copy of it"
                          : "is not the one in which this client's grains were saved")};
}

} // namespace gpubridge::actors
