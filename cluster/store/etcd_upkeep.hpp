#pragma once

// etcd keeps every old value until it is told to compact, and takes no more writes once its file
// has reached its quota. So each node compacts the history whenever it has added enough to it. If
// the quota is reached all the same, the node that finds that out shrinks the file and clears the
// alarm.

#include <condition_variable>
#include <list>
#include <mutex>

#include "cluster/store/etcd_gateway.hpp"

namespace gpubridge::net {

/// Does nothing to an etcd that is shared. Safe to use from any thread.
class etcd_upkeep {
public:
  explicit etcd_upkeep(etcd_members& members);

  /// Compacts whenever that is due, until `interrupt`. It needs a thread of its own.
  void keep_compacting();
  void interrupt();

  void note_written(std::size_t size_bytes);

  /// Calls `request`, and again after making room if etcd was full. A write that etcd refuses for
  /// that reason may have been made.
  result<std::string> with_room(const std::function<result<std::string>()>& request);

private:
  struct member {
    explicit member(etcd_settings alone);

    etcd_members address;
    etcd_gateway gateway;
  };

  void make_room(std::uint64_t rounds_before);

  const bool is_shared_;

  std::mutex mutex_;
  std::condition_variable due_;
  std::size_t written_bytes_ = 0;
  bool is_interrupted_ = false;
  etcd_gateway compacting_gateway_;

  std::mutex room_mutex_;
  std::atomic<std::uint64_t> rounds_ = 0;
  std::atomic<std::chrono::steady_clock::time_point> hopeless_until_{};
  etcd_gateway room_gateway_;
  std::list<member> each_member_;
};

} // namespace gpubridge::net
