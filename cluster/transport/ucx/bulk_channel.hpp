#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/error.hpp>

namespace gpubridge::net::ucx {

/// What may wait at the receiver for the other half of its message. Twice a connection's window.
inline constexpr std::uint64_t max_waiting_bytes = std::uint64_t{128} << 20U;

/// Each costs a thread and some megabytes, and any client can ask a node for one.
inline constexpr std::size_t max_bulk_channels = 64;

/// The handlers are called on the bulk channel's thread, perhaps after the bulk channel was
/// destroyed.
struct bulk_channel_options {
  /// A numeric address of this machine. UCX keeps to the interface that has it.
  std::string host;
  std::uint64_t max_payload_bytes = 0;
  /// With the address for the peer's `connect`.
  std::function<void(std::string)> on_open;
  std::function<void(std::vector<shared_bytes>)> on_payloads;
  /// The last call.
  std::function<void(error)> on_failure;
};

/// An ordered stream of payloads to and from one peer, over UCX, on a thread of its own. No call
/// blocks, nor does the destructor: the thread keeps all memory that UCX may still touch.
class bulk_channel {
public:
  static result<std::unique_ptr<bulk_channel>> start(bulk_channel_options options);

  virtual ~bulk_channel() = default;

  virtual void connect(std::string peer_address) = 0;
  /// False if the peer has left too much untaken.
  virtual bool send(shared_bytes payload) = 0;
  /// A payload counts towards `max_waiting_bytes` until this.
  virtual void consume(const shared_bytes& payload) = 0;
};

/// Loads UCX, and says why if it cannot.
result<void> load();

} // namespace gpubridge::net::ucx
