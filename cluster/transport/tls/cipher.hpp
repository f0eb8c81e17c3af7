#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include <gpubridge/bytes.hpp>

#include "cluster/transport/tls/credentials.hpp"

struct bio_method_st;
struct ssl_st;

namespace gpubridge::net::tls {

/// Whether a connection that begins with this byte is TLS: it is a handshake's or an alert's.
constexpr bool starts_record(std::byte first) {
  return first == std::byte{22} || first == std::byte{21};
}

/// One end of a connection with mutual TLS. It touches no socket: bytes go in, and bytes come out.
/// One thread may decrypt while another encrypts.
class cipher {
public:
  /// The end that connected to `host` gives that, and has its first output at once. The end that
  /// accepted gives none.
  cipher(std::shared_ptr<const credentials> own, std::string host);
  cipher(const cipher&) = delete;
  cipher& operator=(const cipher&) = delete;
  ~cipher();

  /// Takes from the front of `input`, and says how much of `plain` it has filled: 0 once it needs
  /// more input. It may add to the output, as it does to tell the peer of a failure.
  result<std::size_t> decrypt(std::span<const std::byte>& input, std::span<std::byte> plain);

  /// Adds to the output. Only once it is established; after a failure it drops `plain`.
  void encrypt(std::span<const std::byte> plain);

  /// Exchanges what is due to the peer for `spent`, whose memory it uses again.
  void take_output(bytes& spent);
  bool has_output() const { return has_output_; }

  /// Whether this end has accepted the peer's certificate.
  bool is_established() const { return is_established_; }
  /// Whether that is a node's.
  bool peer_is_node() const { return peer_is_node_; }

private:
  static const bio_method_st* memory_method();
  static int judge_peer(int is_sound, x509_store_ctx_st* verification);

  result<void> shake_hands();
  result<void> check(int status);

  const std::shared_ptr<const credentials> own_;
  const std::string host_;
  std::atomic<bool> is_established_ = false;
  std::atomic<bool> peer_is_node_ = false;
  std::atomic<bool> has_output_ = false;

  std::mutex mutex_;
  ssl_st* connection_;
  std::span<const std::byte> input_;
  bytes output_;
  std::string peers_flaw_;
  std::uint64_t records_sent_ = 0;
};

} // namespace gpubridge::net::tls
