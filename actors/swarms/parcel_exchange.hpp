#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "actors/swarms/round_runner.hpp"

namespace gpubridge::actors::swarms {

/// Records that wait for a partition, on its device or else on the host.
struct arrival {
  std::uint64_t cut = 0;
  std::uint64_t tag = 0;
  any_buffer on_device = nullptr;
  shared_bytes on_host{};

  std::uint64_t size_bytes() const {
    return on_device.is_null() ? on_host.size() : on_device.size_bytes();
  }
};

/// The part of a running partition that other threads reach.
class inlet : public std::enable_shared_from_this<inlet> {
public:
  inlet(any_grain own, run_id run) : own_(std::move(own)), run_(run) {}

  void put(arrival next);
  /// At the start of a turn. Until `rest`, nothing calls the partition.
  void begin_turn();
  std::vector<arrival> take();
  /// Has the partition called for another turn.
  void wake();
  /// At the end of a turn.
  void rest(bool has_more);
  /// Ends the run if `answer` is a failure.
  void on_answer(const result<nothing>& answer);

  std::atomic<bool> is_broken = false;
  /// On its way to other nodes.
  std::atomic<std::uint64_t> unanswered_bytes = 0;

private:
  void call_if_due(std::unique_lock<std::mutex>& lock);

  const any_grain own_;
  const run_id run_;
  std::mutex mutex_;
  std::vector<arrival> arrivals_;
  bool is_wanted_ = false;
  bool is_in_turn_ = false;
  bool is_called_ = false;
};

/// The partitions that run on one node. Safe to use from any thread.
class inlet_table {
public:
  /// A device, the tag of a run, and a partition.
  using place = std::tuple<const void*, std::uint64_t, std::uint32_t>;

  void add(place where, const std::shared_ptr<inlet>& entry);
  std::shared_ptr<inlet> find(place where) const;

private:
  mutable std::mutex mutex_;
  std::map<place, std::weak_ptr<inlet>> inlets_;
};

/// One partition's parcels in one run. Those for a partition on the same device stay there.
class parcel_exchange {
public:
  struct setting {
    /// Its calls are those of a caller that lasts for this run.
    cluster client;
    inlet_table& neighbours;
    const void* device;
    std::string swarm;
    run_id run;
    std::uint32_t index = 0;
    std::uint32_t partitions = 0;
    std::uint32_t record_bytes = 0;
  };

  explicit parcel_exchange(setting given);

  const std::shared_ptr<inlet>& own_inlet() const { return inlet_; }
  std::uint64_t balance() const { return balance_; }
  std::uint64_t waiting_bytes() const { return waiting_bytes_; }

  /// Throws if it is malformed.
  void accept(const parcel& given, std::uint32_t handlers);
  void add(arrival next);
  /// Takes in what has come to the inlet, and tells the others if that makes a difference.
  void gather();

  /// Whether any waits that `cut` has let pass.
  bool has_waiting(std::uint64_t cut) const {
    return !waiting_.empty() && waiting_.front().cut <= cut;
  }
  bool is_any_crowded() const { return !crowded_.empty(); }
  bool may_send() const { return inlet_->unanswered_bytes < share_bytes(with_.partitions); }

  void fill(stage& empty, const round_runner& runner, const queue& commands);
  task<void> send(const queue& commands, std::vector<any_buffer> sent, std::uint64_t cut);

private:
  struct destination {
    any_grain grain;
    std::weak_ptr<inlet> neighbour{};
    bool is_neighbour = false;
  };

  destination& destination_of(std::uint32_t index);
  std::uint64_t next_tag();
  void hand_over(const destination& to, arrival next);
  void post(const any_grain& callee, const parcel& made) const;

  const setting with_;
  const std::shared_ptr<inlet> inlet_;
  std::vector<std::optional<destination>> destinations_;
  std::deque<arrival> waiting_;
  std::uint64_t waiting_bytes_ = 0;
  std::uint64_t balance_ = 0;
  std::uint64_t sent_ = 0;
  std::set<std::uint32_t> crowded_;
};

} // namespace gpubridge::actors::swarms
