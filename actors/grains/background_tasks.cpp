#include "actors/grains/background_tasks.hpp"

#include <fmt/core.h>

#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_tasks = 1024;

} // namespace

background_tasks::job::~job() {
  // Other work goes on, as when its future is dropped. Cancelling a download would fail the queue.
  if (awaited_) {
    client::cancel_if_sleep(*awaited_);
  }
}

void background_tasks::job::resume_after(std::shared_ptr<detail::future_core> awaited,
                                         std::coroutine_handle<> sleeper) {
  next_ = sleeper;
  awaited_ = std::move(awaited);
  awaited_->when_settled([weak = weak_from_this(), home = owner_.strand_.weak_from_this()] {
    if (const auto strand = home.lock()) {
      strand->post([weak] {
        if (const auto self = weak.lock()) {
          self->owner_.ready_.emplace_back(os::now(), weak);
          self->owner_.grain_.wake();
        }
      });
    }
  });
}

void background_tasks::job::run_slice() {
  const scope here(this);
  if (!work_) {
    root_ = std::move(work_.emplace(start_())).operator co_await();
    next_ = root_->frame;
  }
  awaited_.reset();
  next_.resume();
  if (root_->frame.done()) {
    outcome_ = root_->await_resume();
  }
}

result<void> background_tasks::start(const std::string& name, action work) {
  if (jobs_.size() >= max_tasks && !has(name)) {
    return fail(errc::limit_exceeded,
                fmt::format("the task '{}' is over a grain's limit of {}", name, max_tasks));
  }
  cancel(name);
  const auto added = std::make_shared<job>(*this, name, std::move(work));
  jobs_.insert_or_assign(name, added);
  ready_.emplace_back(os::now(), added);
  return {};
}

void background_tasks::cancel(const std::string& name) {
  jobs_.extract(name); // Its locals' destructors may come back here.
}

void background_tasks::cancel(const job& running) {
  if (const auto found = jobs_.find(running.name());
      found != jobs_.end() && found->second.get() == &running) {
    jobs_.erase(found);
  }
}

void background_tasks::cancel_all() {
  while (!jobs_.empty()) {
    jobs_.extract(jobs_.begin());
  }
  ready_.clear();
}

std::shared_ptr<background_tasks::job> background_tasks::run_next() {
  auto next = ready_.front().second.lock();
  ready_.pop_front();
  if (next) {
    next->run_slice();
    if (next->outcome()) {
      cancel(*next);
    }
  }
  return next;
}

} // namespace gpubridge::actors
