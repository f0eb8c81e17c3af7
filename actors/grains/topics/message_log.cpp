#include "actors/grains/topics/message_log.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_kept = 65'536;
constexpr std::size_t max_kept_bytes = std::size_t{16} << 20U;
/// What a message takes beside its content, in a page or a record.
constexpr std::size_t envelope_bytes = 10;

} // namespace

void message_log::append(logged_message next) {
  size_bytes_ += next.content.size();
  kept_.push_back(std::move(next));
  ++end_;
  for (; kept_.size() > max_kept || size_bytes_ > max_kept_bytes; kept_.pop_front()) {
    size_bytes_ -= kept_.front().content.size();
  }
}

message_log::extract message_log::read(std::uint64_t next, std::size_t max_count,
                                       std::size_t max_bytes) const {
  extract found{{}, std::max(next, begin()), std::max(next, begin())};
  if (found.from != next) {
    found.gap = fmt::format("missed {} messages that the topic no longer keeps", found.from - next);
  } else if (next != end_ && kept_[next - begin()].follows_loss) {
    found.gap = "may have missed messages that a publisher failed to send";
  }
  while (found.from != end_ && at(found.from).empty()) {
    found.to = ++found.from;
  }
  for (std::size_t size_bytes = 0; found.to != end_ && found.to - found.from < max_count;
       ++found.to) {
    const auto& each = kept_[found.to - begin()];
    size_bytes += each.content.size() + envelope_bytes;
    if (found.to != found.from && (each.follows_loss || size_bytes > max_bytes)) {
      break;
    }
  }
  return found;
}

std::vector<logged_message> message_log::tail(std::uint64_t from, std::size_t max_bytes) const {
  auto first = end_;
  for (std::size_t size_bytes = 0; first > std::max(from, begin()); --first) {
    size_bytes += at(first - 1).size() + envelope_bytes;
    if (size_bytes > max_bytes) {
      break;
    }
  }
  return {kept_.end() - static_cast<std::ptrdiff_t>(end_ - first), kept_.end()};
}

void message_log::restore(std::vector<logged_message> tail, std::uint64_t end) {
  end_ = end - tail.size();
  for (auto& each : tail) {
    append(std::move(each));
  }
}

} // namespace gpubridge::actors
