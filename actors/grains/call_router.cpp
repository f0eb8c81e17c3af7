#include "actors/grains/call_router.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/core.h>

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_quoted_bytes = 128;
/// A node that has the method may join at any time.
constexpr std::chrono::seconds missing_time{2};
constexpr std::size_t max_missing = 4096;

error no_such_method(const grain_type& type, std::string_view method) {
  std::string known;
  for (const auto& each : type.behaviour.methods) {
    known += (known.empty() ? "" : ", ") + each.name;
  }
  return {errc::unknown_method, fmt::format("the grain type {} has no method '{}'; it has: {}",
                                            type.name, method.substr(0, max_quoted_bytes), known)};
}

} // namespace

void call_router::open(std::shared_ptr<const residence> grain) {
  const std::scoped_lock lock(mutex_);
  const auto entry = grain->entry;
  by_entry_.emplace(entry, std::move(grain));
}

void call_router::close(std::uint64_t entry) {
  const std::scoped_lock lock(mutex_);
  by_entry_.erase(entry);
}

std::vector<std::shared_ptr<const residence>> call_router::all() const {
  const std::scoped_lock lock(mutex_);
  const auto residences = std::views::values(by_entry_);
  return {residences.begin(), residences.end()};
}

std::size_t call_router::size() const {
  const std::scoped_lock lock(mutex_);
  return by_entry_.size();
}

tl::expected<canceller, messages::grain_answer>
call_router::submit(messages::call_grain call, net::link& caller, call_source from,
                    net::channel::reply_handler respond) const {
  const auto grain = find(call.ticket.entry);
  if (!grain) {
    return tl::unexpected(bounce({errc::unavailable, "it has left its node"}));
  }
  if (call.method.empty() && call.arguments.size() == 0) {
    if (!call.is_one_way) { // The wall clock may have been set since the grain set its alarm.
      grain->members.front()->wake();
    }
    return tl::unexpected(grain->inbox->admit(false, call_source::own_grain) == call.ticket.round
                              ? messages::grain_answer{}
                              : bounce({errc::unavailable, "its ticket has ended"}));
  }
  const auto& methods = grain->type.behaviour.methods;
  const auto method = std::ranges::find(methods, call.method, &detail::grain_method::name);
  if (method == methods.end()) {
    auto refusal = no_such_method(grain->type, call.method);
    if (call.method.empty() || messages::is_library_type(grain->type.name) ||
        is_missing_everywhere(net::method_id(grain->type.name, call.method))) {
      return tl::unexpected(messages::grain_answer{{}, std::move(refusal)});
    }
    if (!grain->inbox->end_round(call.ticket.round)) { // So that no later call passes it.
      return tl::unexpected(bounce(std::move(refusal)));
    }
    on_unknown_method(&grain->type, std::move(call.method), std::move(refusal), std::move(respond));
    return canceller();
  }
  const auto number = call.number;
  if (auto refusal =
          grain->inbox->offer({&*method, std::move(call), std::move(respond), &caller}, from)) {
    return tl::unexpected(std::move(*refusal));
  }
  return [inbox = std::weak_ptr(grain->inbox), number] {
    if (const auto alive = inbox.lock()) {
      alive->withdraw(number);
    }
  };
}

void call_router::note_missing_everywhere(std::uint64_t method) {
  const std::scoped_lock lock(mutex_);
  if (missing_.size() >= max_missing) {
    missing_.clear();
  }
  missing_[method] = os::now() + missing_time;
}

bool call_router::is_missing_everywhere(std::uint64_t method) const {
  const std::scoped_lock lock(mutex_);
  const auto found = missing_.find(method);
  return found != missing_.end() && os::now() < found->second;
}

void call_router::probe(const messages::probe_grain& search,
                        const net::channel::reply_handler& respond) const {
  const auto answer = std::make_shared<probe_answer>(respond);
  if (const auto grain = find(search.entry)) {
    search_for_cycle(grain, search, answer);
  }
}

std::shared_ptr<const residence> call_router::find(std::uint64_t entry) const {
  const std::scoped_lock lock(mutex_);
  const auto found = by_entry_.find(entry);
  return found != by_entry_.end() ? found->second : nullptr;
}

} // namespace gpubridge::actors
