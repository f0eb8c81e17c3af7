#include "actors/compile/lock_table.hpp"

#include <algorithm>
#include <vector>

namespace gpubridge::actors {

void lock_table::lock(holder who, const std::string& key, net::channel::reply_handler respond) {
  auto& line = lines_[key];
  line.push_back({who, std::move(respond)});
  if (line.size() == 1) {
    line.front().respond(messages::done{});
  }
}

void lock_table::release(holder who, const std::string& key,
                         const std::optional<messages::compile_failure>& failure) {
  const auto found = lines_.find(key);
  if (found == lines_.end()) {
    return;
  }
  auto& line = found->second;
  const bool held = line.front().who == who;
  for (std::size_t place = 1; place < line.size(); ++place) {
    if (line[place].who == who) {
      line[place].respond(error{errc::cancelled, "the lock was withdrawn"});
    }
  }
  std::erase_if(line, [who](const lock_entry& entry) { return entry.who == who; });
  if (held && failure) {
    for (const auto& waiter : std::exchange(line, {})) {
      waiter.respond(*failure);
    }
  }
  if (line.empty()) {
    lines_.erase(found);
  } else if (held) {
    line.front().respond(messages::done{});
  }
}

void lock_table::release_all(holder who) {
  std::vector<std::string> keys;
  for (const auto& [key, line] : lines_) {
    if (std::ranges::find(line, who, &lock_entry::who) != line.end()) {
      keys.push_back(key);
    }
  }
  for (const auto& key : keys) {
    release(who, key, std::nullopt);
  }
}

} // namespace gpubridge::actors
