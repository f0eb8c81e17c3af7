#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "actors/compile/code_source.hpp"
#include "actors/grains/activation.hpp"

namespace gpubridge::actors {

/// A grain on this node, or the stateless workers of one type on one device.
struct residence {
  const grain_type& type;
  std::uint32_t device = 0;
  /// As in its tickets.
  std::uint64_t entry = 0;
  /// Like an activation's, it is the only one in the cluster.
  std::uint64_t identity = 0;
  std::shared_ptr<grain_inbox> inbox;
  std::vector<std::shared_ptr<activation>> members{};
};

/// Takes calls to their inboxes on the thread that received them, past the host's mailbox. Safe to
/// use from any thread.
class call_router {
public:
  /// Answers a call of a method that this node lacks: with `refusal`, or by bouncing it. Set before
  /// the first call.
  std::function<void(const grain_type*, std::string method, error refusal,
                     net::channel::reply_handler)>
      on_unknown_method;

  void open(std::shared_ptr<const residence> grain);
  void close(std::uint64_t entry);
  std::vector<std::shared_ptr<const residence>> all() const;
  std::size_t size() const;

  /// Either `respond` is called later, or the call is not taken and this is its answer.
  tl::expected<canceller, messages::grain_answer> submit(messages::call_grain call,
                                                         net::link& caller, call_source from,
                                                         net::channel::reply_handler respond) const;

  /// For a while, calls of the method with that `method_id` fail here, and are not bounced.
  void note_missing_everywhere(std::uint64_t method);

  /// `respond` may be called before this returns.
  void probe(const messages::probe_grain& search, const net::channel::reply_handler& respond) const;

private:
  std::shared_ptr<const residence> find(std::uint64_t entry) const;
  bool is_missing_everywhere(std::uint64_t method) const;

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<const residence>> by_entry_;
  /// Until when.
  std::unordered_map<std::uint64_t, std::chrono::steady_clock::time_point> missing_;
};

} // namespace gpubridge::actors
