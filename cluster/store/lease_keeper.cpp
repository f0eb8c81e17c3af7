#include "cluster/store/lease_keeper.hpp"

#include <algorithm>

#include "os/clock.hpp"
#include "os/log.hpp"

namespace gpubridge::net {

namespace {

using messages::lease_request;

constexpr int renewals_in_a_lifetime = 6;
constexpr std::chrono::milliseconds retry_interval{250};

} // namespace

std::chrono::nanoseconds lease_term::now() {
  return os::time_since_boot();
}

void lease_term::end() {
  extend({});
  has_ended_ = true;
}

void lease_term::note_failure(std::string cause) {
  const std::scoped_lock lock(mutex_);
  failure_ = std::move(cause);
}

std::string lease_term::trouble() const {
  const std::scoped_lock lock(mutex_);
  return failure_.empty() ? "cannot reach the cluster store" : "takes no calls, as " + failure_;
}

void lease_keeper::start(listener on_term, store::handler<void> done) {
  on_term_ = std::move(on_term);
  on_started_ = std::move(done);
  ask();
}

void lease_keeper::resign(const store::handler<void>& done) {
  has_resigned_ = true;
  revoke(done);
}

void lease_keeper::ask() {
  if (!has_resigned_) {
    store_.lease(term_ ? lease_request{lease_request::action::renew, term_->id()}
                       : lease_request{lease_request::action::grant, 0, lifetime_},
                 self_.callback(&lease_keeper::on_answer, lease_term::now()));
  }
}

void lease_keeper::on_answer(std::chrono::nanoseconds asked_at,
                             const result<messages::lease_status>& status) {
  if (has_resigned_) {
    return;
  }
  if (term_) {
    term_->note_failure(status ? "" : status.error().message);
  }
  auto pause = std::min(retry_interval, lifetime_ / renewals_in_a_lifetime);
  if (status && status->id != 0) {
    const bool is_new = !term_;
    if (is_new) {
      term_ = std::make_shared<lease_term>(status->id);
    }
    // From the asking, and a tenth short in case the store's clock runs faster.
    term_->extend(asked_at + lifetime_ * 9 / 10);
    if (is_new) {
      on_term_(term_);
    }
    if (std::exchange(has_warned_, false)) {
      os::log_warning("this node has reached the cluster store again");
    }
    pause = lifetime_ / renewals_in_a_lifetime;
  } else if (status) {
    os::log_warning("this node's lease has ended, so it keeps only the grains that no other node "
                    "has taken over");
    revoke([](const result<void>&) {});
    pause = {};
  } else if (term_ && !term_->holds() && !std::exchange(has_warned_, true)) {
    os::log_warning(status.error().message + "; this node's grains take no calls until it is back");
  }
  if (const auto done = std::exchange(on_started_, nullptr)) {
    done(status.map([](auto) {}));
    if (!status) {
      return;
    }
  }
  timer_ = start_timer(pause, self_.callback(&lease_keeper::ask));
}

void lease_keeper::revoke(const store::handler<void>& done) {
  const auto ended = std::exchange(term_, nullptr);
  if (!ended) {
    done({});
    return;
  }
  ended->end();
  store_.lease(
      {lease_request::action::revoke, ended->id()},
      [done](const result<messages::lease_status>& status) { done(status.map([](auto) {})); });
}

} // namespace gpubridge::net
