#include "actors/device/event_table.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_orphans = 4096;

} // namespace

void event_record::listen(std::function<void()> wake) {
  if (!outcome_) {
    listeners_.push_back(std::move(wake));
  }
}

void event_record::note_submitted(std::shared_ptr<gpu::event> point) {
  on_device_ = std::move(point);
  for (const auto& wake : listeners_) {
    wake();
  }
}

void event_record::settle(const result<void>& reached) {
  if (outcome_) {
    return;
  }
  outcome_ = reached;
  on_device_.reset();
  for (const auto& wake : std::exchange(listeners_, {})) {
    wake();
  }
}

std::shared_ptr<event_record> event_table::find_or_add(messages::event_id id) {
  auto& entry = records_[id];
  auto record = entry.lock();
  if (!record) {
    entry = record = {new event_record, [this, id](const event_record* unused) {
                        records_.erase(id);
                        delete unused;
                      }};
  }
  return record;
}

std::shared_ptr<event_record> event_table::follow(peer_links& links,
                                                  const messages::device_address& source,
                                                  messages::event_id id) {
  const auto record = std::make_shared<event_record>();
  auto cancel = links.await_event(source, id, [weak = std::weak_ptr(record)](const auto& reached) {
    if (const auto alive = weak.lock()) {
      alive->settle(reached);
    }
  });
  return {record.get(), [record, cancel = std::move(cancel)](const event_record*) { cancel(); }};
}

void event_table::remember(std::shared_ptr<event_record> orphan) {
  orphans_.push_back(std::move(orphan));
  if (orphans_.size() > max_orphans) {
    orphans_.pop_front();
  }
}

void event_table::watch(net::job_id job, messages::event_id id,
                        net::channel::reply_handler respond) {
  const auto record = watched_[job] = find_or_add(id);
  const auto answer = [this, job, respond = std::move(respond)] {
    const auto found = watched_.find(job);
    if (found != watched_.end() && found->second->outcome()) {
      const auto& reached = *found->second->outcome();
      respond(reached ? messages::reply_body(messages::done{}) : reached.error());
      watched_.erase(found);
    }
  };
  record->listen(answer);
  answer();
}

} // namespace gpubridge::actors
