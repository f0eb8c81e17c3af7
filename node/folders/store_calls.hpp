#pragma once

// Requests to the cluster store for a thread that may block.

#include <future>
#include <memory>
#include <string>

#include "cluster/store/store.hpp"
#include "cluster/store/values.hpp"
#include "os/waiting.hpp"

namespace gpubridge::node {

/// The outcome that `ask(handler)` gives the handler.
template <class T, class Ask>
std::future<result<T>> outcome_of(Ask ask) {
  const auto answer = std::make_shared<std::promise<result<T>>>();
  ask(net::store::handler<T>(
      [answer](result<T> outcome) { answer->set_value(std::move(outcome)); }));
  return answer->get_future();
}

inline result<messages::store_view>
transact(net::store& shared, messages::transaction wanted,
         std::chrono::milliseconds patience = std::chrono::hours(24)) {
  auto answer = outcome_of<messages::store_view>(
      [&](auto done) { shared.run(std::move(wanted), std::move(done)); });
  if (!os::wait_for(answer, patience)) {
    return fail(errc::unavailable, "the cluster store does not answer", outcome::unknown);
  }
  return answer.get();
}

/// The key's entry, which has `value` unless there was one.
inline result<messages::store_entry> agree_on(net::store& shared, const std::string& key,
                                              const std::string& value) {
  return transact(shared, {{{key, 0}}, {{key, value}}, {key}})
      .map([](const messages::store_view& view) { return view.entries.at(0); });
}

template <class T>
result<T> value_of(const messages::store_entry& entry) {
  return net::from_stored<T>(entry.value).map_error([&](const error&) {
    return error{errc::corrupt, "the cluster store's key " + entry.key + " is damaged"};
  });
}

} // namespace gpubridge::node
