#pragma once

// The events of one device. Used within its grain.

#include <functional>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "actors/transfer/peer_links.hpp"
#include "os/ring.hpp"

namespace gpubridge::actors {

class event_record {
public:
  const eventually<void>& outcome() const { return outcome_; }
  /// The back end's own, from the submission of its signal until it has an outcome.
  const std::shared_ptr<gpu::event>& on_device() const { return on_device_; }

  /// `wake` is called after each change of those two.
  void listen(std::function<void()> wake);
  void note_submitted(std::shared_ptr<gpu::event> point);
  /// Only the first outcome counts.
  void settle(const result<void>& reached);

private:
  eventually<void> outcome_;
  std::shared_ptr<gpu::event> on_device_;
  std::vector<std::function<void()>> listeners_;
};

/// An event is here for as long as its client, a step or another device needs it. Any of them may
/// be the first to name it.
class event_table {
public:
  std::shared_ptr<event_record> find_or_add(messages::event_id id);

  /// Stands for an event of another device, which is watched for as long as this lasts.
  static std::shared_ptr<event_record>
  follow(peer_links& links, const messages::device_address& source, messages::event_id id);

  /// Keeps one whose client has gone, for devices whose questions are still on their way.
  void remember(std::shared_ptr<event_record> orphan);

  // Another device's `await_event`.
  void watch(net::job_id job, messages::event_id id, net::channel::reply_handler respond);
  void stop_watching(net::job_id job) { watched_.erase(job); }

private:
  std::unordered_map<messages::event_id, std::weak_ptr<event_record>> records_;
  std::map<net::job_id, std::shared_ptr<event_record>> watched_;
  os::ring<std::shared_ptr<event_record>> orphans_;
};

} // namespace gpubridge::actors
