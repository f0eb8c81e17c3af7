#include "node/session_table.hpp"

#include <algorithm>

namespace gpubridge::node {

namespace {

constexpr net::session_id prune_interval = 64;

} // namespace

void session_table::accept(const std::shared_ptr<net::link>& client, actors::client_kind kind) {
  std::unique_lock lock(mutex_);
  const auto id = ++last_id_;
  const auto closed_by = closed_by_;
  if (id % prune_interval == 0) {
    std::erase_if(sessions_, [](const auto& earlier) { return earlier.expired(); });
  }
  auto opened = std::make_shared<session>(id, node_, client, kind);
  sessions_.push_back(opened);
  client->start(std::move(opened));
  lock.unlock();
  if (closed_by) {
    client->close(*closed_by);
  }
}

std::shared_ptr<net::link> session_table::connect_locally(actors::client_kind kind) {
  auto [near, far] = net::make_local_link();
  accept(far, kind);
  return near;
}

bool session_table::has_work() const {
  return std::ranges::any_of(sessions(), &session::has_work);
}

void session_table::forbid_pauses() const {
  for (const auto& each : sessions()) {
    each->client().forbid_pauses();
  }
}

void session_table::tell_all(const messages::message& news) const {
  for (const auto& each : sessions()) {
    each->client().send(news, net::urgency::immediate);
  }
}

void session_table::close(const error& cause) {
  {
    const std::scoped_lock lock(mutex_);
    closed_by_ = cause;
  }
  for (const auto& each : sessions()) {
    each->client().close(cause);
  }
}

std::vector<std::shared_ptr<session>> session_table::sessions() const {
  std::vector<std::shared_ptr<session>> open;
  const std::scoped_lock lock(mutex_);
  for (const auto& weak : sessions_) {
    if (auto alive = weak.lock()) {
      open.push_back(std::move(alive));
    }
  }
  return open;
}

} // namespace gpubridge::node
