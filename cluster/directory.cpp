#include "cluster/directory.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include <fmt/core.h>

#include "cluster/store/keys.hpp"
#include "cluster/store/values.hpp"
#include "messages/grains.hpp"

namespace gpubridge::net {

namespace {

/// A record has at most 1 MiB, so the answer to one batch has at most 16.
constexpr std::size_t record_allowance_bytes = 16 << 10;

std::string running_key(std::uint64_t incarnation) {
  return keys::running + std::to_string(incarnation);
}

constexpr std::size_t time_digits = 16;

/// The milliseconds since 1970 in hex, a slash, and the grain's name.
std::string reminder_key(reminder_time due, std::string_view name) {
  return fmt::format("{}{:0{}x}/{}", keys::reminders,
                     std::max<std::int64_t>(due.time_since_epoch().count(), 0), time_digits, name);
}

result<std::vector<due_grain>> due_in(const messages::store_view& view) {
  std::vector<due_grain> found;
  for (const auto& entry : view.entries) {
    const auto rest = std::string_view(entry.key).substr(keys::reminders.size());
    const auto digits = rest.substr(0, time_digits);
    std::int64_t due_ms = 0;
    if (rest.size() <= time_digits ||
        std::from_chars(digits.begin(), digits.end(), due_ms, 16).ptr != digits.end()) {
      return fail(errc::corrupt, "the cluster store's key " + entry.key + " is damaged");
    }
    found.push_back({reminder_time(std::chrono::milliseconds(due_ms)),
                     std::string(rest.substr(time_digits + 1))});
  }
  return found;
}

result<grain_listing> listing_in(messages::store_view view, const std::string& name) {
  grain_listing found{view.applied};
  for (auto& entry : view.entries) {
    if (entry.key.starts_with(keys::directory)) {
      auto owner = from_stored<grain_owner>(entry.value);
      if (!owner) {
        return fail(errc::corrupt,
                    "the cluster store's directory entry for " + name + " is damaged");
      }
      found.owner = std::move(*owner);
      found.epoch = entry.changed;
    } else if (entry.key.starts_with(keys::state)) {
      found.state = {std::move(entry.value), entry.changed};
    } else if (entry.key.starts_with(keys::types)) {
      found.type_is_known = true;
    } else if (auto load = from_stored<node_load>(entry.value)) { // A running key has no value.
      found.loads.push_back(std::move(*load));
    }
  }
  return found;
}

grain_range range_in(messages::store_view view, std::uint32_t limit) {
  std::map<std::string, known_grain> by_name;
  grain_range found;
  for (const auto* const prefix : {&keys::directory, &keys::state}) {
    std::uint32_t count = 0;
    for (auto& entry : view.entries) {
      if (!entry.key.starts_with(*prefix)) {
        continue;
      }
      const auto name = entry.key.substr(prefix->size());
      // Beyond the end of either list, the other tells only half.
      if (++count == limit && (found.read_to.empty() || name < found.read_to)) {
        found.read_to = name;
      }
      if (prefix == &keys::state) {
        by_name[name].state = {std::move(entry.value), entry.changed};
      } else if (auto owner = from_stored<grain_owner>(entry.value);
                 owner && view.find(running_key(owner->incarnation)) != nullptr) {
        by_name[name].owner = std::move(*owner);
      }
    }
  }
  for (auto& [name, grain] : by_name) {
    if (found.read_to.empty() || name <= found.read_to) {
      grain.name = name;
      found.grains.push_back(std::move(grain));
    }
  }
  return found;
}

} // namespace

directory::directory(store& shared, grain_owner self)
    : store_(shared), self_(std::move(self)), running_key_(running_key(self_.incarnation)),
      batches_(shared) {}

void directory::look_up(const std::string& name, bool with_loads, handler done) const {
  messages::transaction wanted{
      .reads = {keys::directory + name, keys::types + std::string(messages::type_in(name))}};
  if (with_loads) {
    wanted.prefixes = {keys::load};
  }
  run(name, std::move(wanted), [this, name, done = std::move(done)](result<grain_listing> found) {
    if (found && found->owner) {
      check_owner(name, std::move(*found), done);
    } else {
      done(std::move(found));
    }
  });
}

void directory::check_owner(const std::string& name, grain_listing found, handler done) const {
  messages::transaction wanted{.reads = {running_key(found.owner->incarnation)}};
  batches_.run(name, std::move(wanted), 0,
               [found = std::move(found),
                done = std::move(done)](const result<messages::store_view>& view) mutable {
                 if (view && view->entries.empty()) {
                   found.owner.reset();
                 }
                 done(view.map([&](const auto&) { return std::move(found); }));
               });
}

void directory::acquire(const std::string& name, messages::lease_id lease, handler done) const {
  acquire_from(nullptr, name, lease,
               [this, name, lease, done = std::move(done)](result<grain_listing> first) {
                 if (first && !first->applied && first->owner) {
                   acquire_from(&*first, name, lease, done);
                 } else {
                   done(std::move(first));
                 }
               });
}

void directory::acquire_from(const grain_listing* gone, const std::string& name,
                             messages::lease_id lease, handler done) const {
  const auto entry = keys::directory + name;
  messages::transaction wanted{{{entry, gone != nullptr ? gone->epoch : 0}},
                               {{entry, to_stored(self_)}, {running_key_, "", lease}},
                               {entry, keys::state + name}};
  if (gone != nullptr) {
    wanted.conditions.push_back({running_key(gone->owner->incarnation), 0});
    wanted.reads.push_back(wanted.conditions.back().key);
  }
  run(name, std::move(wanted),
      [replaces = gone != nullptr, done = std::move(done)](result<grain_listing> acquired) {
        if (acquired) {
          acquired->was_interrupted = replaces;
        }
        done(std::move(acquired));
      });
}

void directory::take_over(const std::string& name, messages::revision epoch,
                          messages::lease_id lease, handler done) const {
  const auto entry = keys::directory + name;
  run(name,
      {{{entry, epoch}},
       {{entry, to_stored(self_)}, {running_key_, "", lease}},
       {entry, keys::state + name}},
      std::move(done));
}

void directory::reacquire(const std::string& name, messages::revision epoch,
                          messages::lease_id lease, handler done) const {
  const auto entry = keys::directory + name;
  run(name, {{{entry, epoch}}, {{running_key_, "", lease}}, {entry}}, std::move(done));
}

void directory::take_back(const std::string& name, messages::revision epoch,
                          messages::lease_id lease, handler done) const {
  take_over(name, epoch, lease, [done = std::move(done)](result<grain_listing> acquired) {
    if (acquired) {
      acquired->was_interrupted = true;
    }
    done(std::move(acquired));
  });
}

void directory::release(const std::string& name, messages::revision epoch, bool is_saved,
                        handler done) const {
  const auto entry = keys::directory + name;
  run(name,
      {{{entry, epoch}},
       {{entry, is_saved ? std::nullopt : std::optional(to_stored(grain_owner{}))}}},
      std::move(done));
}

void directory::read_state(const std::string& name, handler done) const {
  run(name, {.reads = {keys::directory + name, keys::state + name}}, std::move(done));
}

void directory::examine(const std::string& name, handler done) const {
  read_state(name, [this, name, done = std::move(done)](result<grain_listing> found) {
    if (found && found->owner) {
      check_owner(name, std::move(*found), done);
    } else {
      done(std::move(found));
    }
  });
}

void directory::list(const std::string& prefix, const std::string& after, std::uint32_t limit,
                     store::handler<grain_range> done) const {
  messages::transaction wanted{.prefixes = {keys::running}};
  const auto first = std::max(prefix, after + '\0');
  for (const auto& kind : {keys::directory, keys::state}) {
    wanted.ranges.push_back({kind + first, end_of_prefix(kind + prefix), limit});
  }
  store_.run(std::move(wanted), [limit, done = std::move(done)](result<messages::store_view> view) {
    done(view.map([&](messages::store_view& seen) { return range_in(std::move(seen), limit); }));
  });
}

void directory::write_state(const std::string& name, messages::revision epoch,
                            messages::revision version, std::optional<std::string> content,
                            reminder_move reminder, bool releases, handler done) const {
  const auto state = keys::state + name;
  messages::transaction wanted{.conditions = {{keys::directory + name, epoch}, {state, version}}};
  wanted.changes.reserve(2);
  wanted.changes.push_back({state, std::move(content)});
  if (reminder.from != reminder.to && reminder.from != no_reminder) {
    wanted.changes.push_back({reminder_key(reminder.from, name)});
  }
  if (reminder.from != reminder.to && reminder.to != no_reminder) {
    wanted.changes.push_back({reminder_key(reminder.to, name), ""});
  }
  if (releases) {
    wanted.changes.push_back({keys::directory + name});
  }
  batches_.run(name, std::move(wanted), 0,
               [done = std::move(done)](const result<messages::store_view>& view) {
                 done(view.map([&](const messages::store_view& seen) {
                   return grain_listing{.applied = seen.applied, .state = {.version = seen.at}};
                 }));
               });
}

void directory::list_due(const due_grain& after, reminder_time before, std::uint32_t limit,
                         store::handler<std::vector<due_grain>> done) const {
  messages::store_range range{reminder_key(after.due, after.name) + '\0', reminder_key(before, ""),
                              limit};
  store_.run({.ranges = {std::move(range)}},
             [done = std::move(done)](const result<messages::store_view>& view) {
               done(view.and_then(due_in));
             });
}

void directory::watch_closing(messages::revision after,
                              store::handler<messages::store_view> done) const {
  store_.watch({keys::closing, after}, std::move(done));
}

void directory::read_history(store::handler<messages::store_view> done) const {
  store_.run({.reads = {keys::history}}, std::move(done));
}

void directory::read_loads(handler done) const {
  run({}, {.prefixes = {keys::load}}, std::move(done));
}

void directory::publish_load(const node_load& load, messages::lease_id lease) const {
  // Placement can do with an older one.
  store_.run({.changes = {{keys::load + self_.address, to_stored(load), lease}}},
             [](const auto&) {});
}

void directory::run(const std::string& name, messages::transaction wanted, handler done) const {
  auto finish = [name, done = std::move(done)](result<messages::store_view> view) {
    done(view.and_then(
        [&](messages::store_view& seen) { return listing_in(std::move(seen), name); }));
  };
  const bool reads_record = std::ranges::any_of(
      wanted.reads, [](const std::string& key) { return key.starts_with(keys::state); });
  batches_.run(name, std::move(wanted), reads_record ? record_allowance_bytes : 0,
               std::move(finish));
}

} // namespace gpubridge::net
