#include <gpubridge/reduction.hpp>

#include <algorithm>
#include <deque>

#include "client/streams/job_balancer.hpp"

namespace gpubridge {

namespace client {

/// Deals batches of whole tiles to the devices, and combines their results in order. It keeps each
/// batch until then, so that a lost device costs nothing but time.
class reducer_state {
public:
  reducer_state(const cluster& owner, dtype element, reduce_op op, const std::string& map)
      : element_(element), pass_(owner, element, op, map), combiner_(element, op, !map.empty()),
        balancer_(job_balancer::open(owner, {})), status_(check_reduction(element, op, map)) {}

  reducer_state(const reducer_state&) = delete;
  reducer_state& operator=(const reducer_state&) = delete;

  /// The caller has heard of one failure, or has lost interest; the others need no warning.
  ~reducer_state() {
    for (auto& sent : in_flight_) {
      handle_access::ignore(sent.partials);
    }
  }

  result<void> feed(shared_bytes piece) {
    while (status_ && piece.size() > 0) {
      const bool whole_tiles = started_tile_.empty() && piece.size() >= tile_bytes;
      const auto count = whole_tiles ? std::min(piece.size() / tile_bytes * tile_bytes, batch_bytes)
                                     : std::min(piece.size(), tile_bytes - started_tile_.size());
      const auto taken = piece.slice(0, count);
      piece = piece.slice(count, piece.size() - count);
      if (whole_tiles) {
        send(taken);
      } else {
        started_tile_.insert(started_tile_.end(), taken.span().begin(), taken.span().end());
      }
      if (started_tile_.size() == tile_bytes) {
        send(shared_bytes(std::exchange(started_tile_, {})));
      }
      while (status_ && bytes_in_flight_ > window_bytes()) {
        collect_oldest();
      }
    }
    return status_;
  }

  future<scalar> finish() {
    const auto total_bytes = bytes_sent_ + started_tile_.size();
    const auto sound =
        std::exchange(status_, fail(errc::invalid_argument, "the reduction is over")).and_then([&] {
          return check_whole_elements(element_, total_bytes);
        });
    if (!sound) {
      return future<scalar>(fail(sound.error()));
    }
    if (!started_tile_.empty() || total_bytes == 0) {
      send(shared_bytes(std::exchange(started_tile_, {})));
    }
    std::vector<future<bytes>> parts;
    for (auto& sent : std::exchange(in_flight_, {})) {
      parts.push_back(std::move(sent.partials));
    }
    return when_all(std::move(parts))
        .transform([combiner = combiner_, count = total_bytes / size_of(element_)](
                       const std::vector<bytes>& runs) mutable {
          for (const auto& tiles : runs) {
            combiner.add(detail::values_in<partial>(tiles));
          }
          return combiner.finish(count);
        });
  }

  std::vector<reducer_portion> portions() const { return balancer_->portions(); }

private:
  static constexpr std::uint64_t batch_bytes = 16 * tile_bytes;
  /// So that one batch is copied while the one before it is reduced.
  static constexpr std::size_t slots_per_device = 2;

  struct batch {
    future<bytes> partials;
    std::uint64_t size_bytes;
  };

  /// Bounds the caller's memory, since a batch holds on to the piece that it was cut from.
  std::uint64_t window_bytes() const {
    return std::clamp<std::uint64_t>(slots_per_device * balancer_->device_count(), 8, 24) *
           batch_bytes;
  }

  void send(const shared_bytes& data) {
    in_flight_.push_back({balancer_->submit(reducing(pass_, element_, data)), data.size()});
    bytes_in_flight_ += data.size();
    bytes_sent_ += data.size();
  }

  void collect_oldest() {
    status_ = in_flight_.front().partials.get().map(
        [this](const auto& tiles) { combiner_.add(detail::values_in<partial>(tiles)); });
    bytes_in_flight_ -= in_flight_.front().size_bytes;
    in_flight_.pop_front();
  }

  const dtype element_;
  const tile_pass pass_;
  tile_combiner combiner_;
  const std::shared_ptr<job_balancer> balancer_;
  bytes started_tile_;
  std::deque<batch> in_flight_;
  std::uint64_t bytes_in_flight_ = 0;
  std::uint64_t bytes_sent_ = 0;

  result<void> status_;
};

} // namespace client

reducer cluster::reducer(dtype type, reduce_op op, const std::string& map) const {
  return gpubridge::reducer(
      {std::make_shared<client::reducer_state>(*this, type, op, map), keep()});
}

result<void> reducer::feed(const shared_bytes& piece) const {
  return state()->feed(piece);
}

future<scalar> reducer::finish() const {
  return client::handle_access::anchored(state()->finish(), keep());
}

std::vector<reducer_portion> reducer::portions() const {
  return state()->portions();
}

} // namespace gpubridge
