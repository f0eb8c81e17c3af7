#include "actors/swarms/publisher.hpp"

#include <deque>
#include <map>

#include "messages/topics.hpp"

namespace gpubridge::actors::swarms {

namespace {

constexpr std::size_t topics_at_once = 64;

} // namespace

task<void> publish(cluster client, std::uint64_t piece, std::vector<publication> all) {
  std::map<std::string, std::deque<messages::topic::numbered_messages>> calls;
  std::map<std::string, std::size_t> last_call_bytes;
  for (std::uint64_t number = 0; auto& [topic, message] : all) {
    auto& pending = calls[topic];
    auto& size_bytes = last_call_bytes[topic];
    if (pending.empty() || size_bytes > protocol::max_batch_bytes / 2) {
      pending.push_back({piece, ++number});
      size_bytes = 0;
    }
    size_bytes += message.size() + sizeof(std::uint32_t);
    pending.back().messages.push_back(std::move(message));
  }
  while (!calls.empty()) {
    std::vector<future<bytes>> answers;
    for (auto next = calls.begin(); next != calls.end() && answers.size() < topics_at_once;) {
      auto& [topic, pending] = *next;
      answers.push_back(
          client.grain(messages::topic::type, topic)
              .call_by_name(messages::topic::publish_once, messages::encode(pending.front())));
      pending.pop_front();
      next = pending.empty() ? calls.erase(next) : std::next(next);
    }
    auto waiting = when_all(std::move(answers));
    unwrap(co_await waiting);
  }
}

} // namespace gpubridge::actors::swarms
