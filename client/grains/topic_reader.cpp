#include "client/grains/topic_reader.hpp"

#include <algorithm>
#include <numeric>

#include "client/session/handle_access.hpp"
#include "cluster/runtime/exception_guard.hpp"
#include "cluster/runtime/timers.hpp"
#include "messages/codec.hpp"

namespace gpubridge::client {

namespace {

using namespace std::chrono_literals;

/// Reading changes nothing, so it can be done again after any failure that may pass.
bool may_pass(errc code) {
  return code == errc::unavailable || code == errc::node_lost || code == errc::device_lost ||
         code == errc::no_device || code == errc::superseded || code == errc::rolled_back ||
         code == errc::timed_out || code == errc::overloaded;
}

std::chrono::milliseconds pause_after(unsigned setbacks) {
  return std::min(5ms * (1 << std::min(setbacks, 8U)), 1000ms);
}

} // namespace

void topic_reader::start() {
  std::unique_lock lock(mutex_);
  advance(lock);
}

future<void> topic_reader::ready() {
  const promise<void> stands;
  std::unique_lock lock(mutex_);
  std::erase_if(readiness_, std::mem_fn(&promise<void>::is_settled));
  readiness_.push_back(stands);
  advance(lock);
  return stands.get_future(timeout_);
}

void topic_reader::await(detail::topic_wait wait, bool expires) {
  if (expires) {
    wait.waiting->expire_after(timeout_);
  }
  std::unique_lock lock(mutex_);
  while (!waits_.empty() && waits_.back().waiting->is_settled()) {
    waits_.pop_back();
  }
  waits_.push_back(std::move(wait));
  advance(lock);
}

void topic_reader::listen(handler hear) {
  std::unique_lock lock(mutex_);
  listener_ = std::make_shared<handler>(std::move(hear));
  advance(lock);
}

void topic_reader::cancel() {
  is_cancelled_ = true;
  std::unique_lock lock(mutex_);
  ended_by_ = {errc::cancelled, "the subscription has been cancelled"};
  items_.clear();
  const auto topic = std::exchange(topic_, std::nullopt);
  const auto listener = std::exchange(listener_, nullptr);
  const auto read = read_.lock();
  advance(lock);
  if (read) {
    read->cancel();
  }
  const std::scoped_lock has_returned(listening_);
}

void topic_reader::ask() {
  std::unique_lock lock(mutex_);
  const auto topic = topic_;
  const auto from = position_;
  lock.unlock();
  if (!topic) {
    return;
  }
  auto read = topic->call_by_name(messages::topic::read, messages::encode(from));
  lock.lock();
  read_ = handle_access::core(read);
  lock.unlock();
  read.on_ready(std::bind_front(&topic_reader::on_page, shared_from_this()));
  if (is_cancelled_) {
    read.cancel();
  }
}

void topic_reader::on_page(result<bytes> answer) {
  std::unique_lock lock(mutex_);
  if (ended_by_) {
    return;
  }
  if (!answer && may_pass(answer.error().code)) {
    net::start_timer(pause_after(setbacks_++), [self = shared_from_this()] { self->ask(); });
    return;
  }
  setbacks_ = 0;
  is_asking_ = false;
  if (auto added = std::move(answer).and_then(std::bind_front(&topic_reader::add_page, this));
      !added) {
    ended_by_ = std::move(added.error());
  }
  advance(lock);
}

result<void> topic_reader::add_page(bytes encoded) {
  const auto page = messages::decode<messages::topic::page>(shared_bytes(std::move(encoded)));
  if (!page || page->end.run == 0 ||
      std::accumulate(page->sizes.begin(), page->sizes.end(), std::uint64_t{0}) !=
          page->content.size()) {
    return fail(errc::protocol, "the topic's answer is malformed");
  }
  if (!page->gap.empty()) {
    items_.emplace_back(fail(errc::missed, page->gap));
  }
  for (std::size_t offset = 0; const auto size : page->sizes) {
    items_.emplace_back(page->content.slice(std::exchange(offset, offset + size), size));
  }
  position_ = page->end;
  return {};
}

void topic_reader::advance(std::unique_lock<std::mutex>& lock) {
  // One thread hands out the items, so that they keep their order.
  if (!std::exchange(is_advancing_, true)) {
    while (serve_wait(lock) || serve_listener(lock)) {
    }
    is_advancing_ = false;
  }
  const bool must_ask =
      !is_advancing_ && !ended_by_ && items_.empty() && !std::exchange(is_asking_, true);
  const auto waiting =
      ended_by_ || position_.run != 0 ? std::exchange(readiness_, {}) : decltype(readiness_)();
  const auto verdict = ended_by_ ? fail(*ended_by_) : result<void>();
  lock.unlock();
  for (const auto& stands : waiting) {
    stands(verdict);
  }
  if (must_ask) {
    ask();
  }
}

bool topic_reader::serve_wait(std::unique_lock<std::mutex>& lock) {
  if (waits_.empty() || (items_.empty() && !ended_by_)) {
    return false;
  }
  const auto wait = std::move(waits_.front());
  waits_.pop_front();
  const auto count = std::min(std::max<std::size_t>(wait.most, 1), items_.size());
  const auto end = items_.begin() + static_cast<std::ptrdiff_t>(count);
  const std::vector taken(std::make_move_iterator(items_.begin()), std::make_move_iterator(end));
  items_.erase(items_.begin(), end);
  const auto cause = ended_by_;
  lock.unlock();
  bool is_taken = true;
  try {
    if (taken.empty()) {
      wait.waiting->abandon(*cause);
    } else {
      is_taken = wait.give(taken);
    }
  } catch (...) { // From the type's own conversion.
    wait.waiting->abandon(detail::thrown_error());
  }
  lock.lock();
  if (!is_taken && !is_cancelled_) {
    items_.insert(items_.begin(), taken.begin(), taken.end());
  }
  return true;
}

bool topic_reader::serve_listener(std::unique_lock<std::mutex>& lock) {
  if (!listener_ || (items_.empty() && !ended_by_)) {
    return false;
  }
  auto listener = ended_by_ ? std::exchange(listener_, nullptr) : listener_;
  auto heard = std::exchange(items_, {});
  if (ended_by_) {
    heard.emplace_back(fail(*ended_by_));
  }
  lock.unlock();
  {
    const std::scoped_lock is_running(listening_);
    for (auto next = heard.begin(); next != heard.end() && !is_cancelled_; ++next) {
      net::run_guarded("a subscription's handler", [&] { (*listener)(*next); });
    }
    listener.reset();
  }
  lock.lock();
  return true;
}

} // namespace gpubridge::client
