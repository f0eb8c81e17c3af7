#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>

#include "cluster/transport/ucx/library.hpp"

namespace gpubridge::net::ucx {

/// A UCX context, worker and endpoint that serve one peer, on one thread. Nothing is shared between
/// peers, so one that dies halfway through a write to shared memory jams nobody else, and
/// destroying this ends all that UCX may do with the memory of its transfers.
class worker {
public:
  /// It listens on `devices` alone, and on shared memory.
  static result<std::unique_ptr<worker>> open(const std::string& devices);

  explicit worker(const library& api) : api_(api) {}
  worker(const worker&) = delete;
  worker& operator=(const worker&) = delete;
  ~worker();

  result<std::string> address() const;
  void connect(const std::string& peer_address);

  /// More would only fill the peer's queue in shared memory, for whose room UCX cannot sleep.
  bool can_send() const { return endpoint_ != nullptr && sends_.size() < max_sends; }
  void send(shared_bytes payload);

  /// Moves transfers on, and adds the payloads that are now whole to `arrived`, in order. `admit`
  /// sees each one's size before anything is allocated for it. False if there was nothing to do.
  bool progress(const std::function<result<void>(std::size_t)>& admit,
                std::vector<shared_bytes>& arrived);

  /// Sleeps until there may be something to do, or `descriptor` is readable.
  void wait(int descriptor);

  /// Once set, the worker is of no further use.
  const std::optional<error>& failure() const { return failure_; }

private:
  static constexpr std::size_t max_sends = 32;

  struct transfer {
    /// Null if it ended at once.
    void* request = nullptr;
    ucp_mem_h registration = nullptr;
    shared_bytes data;
  };

  bool check(ucs_status_t status, const char* action);
  bool open_context(const std::string& devices);
  bool open_worker();
  void receive_next(std::size_t size_bytes);
  template <class Begin>
  void start(std::deque<transfer>& transfers, shared_bytes data, Begin begin);
  /// The data of the oldest transfer, if that has succeeded.
  std::optional<shared_bytes> take_finished(std::deque<transfer>& transfers);
  bool find_work();
  void finish_local_work();
  void disconnect();

  const library& api_;
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  int events_ = -1;
  unsigned refusals_to_sleep_ = 0;
  std::deque<transfer> sends_;
  std::deque<transfer> receives_;
  std::optional<error> failure_;
};

} // namespace gpubridge::net::ucx
