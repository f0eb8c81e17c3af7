#pragma once

#include <string>

#include <gpubridge/bytes.hpp>
#include <gpubridge/device.hpp>

namespace gpubridge {

/// A grain by its type's name and its key, wherever it is now; the first call activates it. Each
/// call runs at most once, and one client's calls to one grain run in the order made.
///
/// With too many calls unanswered, a plain thread waits; on a thread that runs actors or grains the
/// call fails with `errc::overloaded`, unless it waited for `credit`.
class any_grain : public detail::handle<client::grain_route> {
public:
  explicit any_grain(handle base) : handle(std::move(base)) {}

  /// "TYPE/KEY"; valid while this handle lives.
  const std::string& name() const;

  /// The arguments and the answer are as in <gpubridge/cbor.hpp>. Cancelling drops a call that has
  /// not started.
  future<bytes> call_by_name(std::string method, bytes arguments) const;

  /// A one-way call, whose failure shows in the next `flush`.
  void send_by_name(std::string method, bytes arguments) const;

  /// Ready when this client's calls so far have ended. It carries the first failure of a one-way
  /// call since the flush before. Calls that are unsent when the cluster's last handle goes are
  /// dropped, so flush first.
  future<void> flush() const;

  /// Ready when there is room for more calls.
  future<void> credit() const;

  /// Tells placement where the grain's data is, should this client be the one to activate it.
  void place_near(const device& holder) const;

protected:
  void refuse_send(error cause) const;
};

/// Defined by <gpubridge/grain.hpp>.
template <class Grain>
class grain_ref;

/// Defined by <gpubridge/grain_set.hpp>.
template <class Grain>
class grain_set;

/// Defined by <gpubridge/topic.hpp>.
template <class T>
class topic_ref;

} // namespace gpubridge
