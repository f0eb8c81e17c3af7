#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include <gpubridge/error.hpp>

struct ssl_ctx_st;
struct x509_st;
struct x509_store_ctx_st;

namespace gpubridge::net::tls {

/// A node's certificate is one that may serve. Either kind may connect.
enum class holder : std::uint8_t { node, client };

/// The name of its two files, less ".pem" and ".key".
constexpr const char* stem_of(holder kind) {
  return kind == holder::node ? "node" : "client";
}

/// What a process shows its peers, and the authority by which it judges theirs. Any thread may use
/// it.
class credentials {
public:
  /// Reads ca.pem and the holder's certificate and key; a client that has none uses the node's. It
  /// fails unless a peer with the same ca.pem would accept them now. An empty path gives null.
  static result<std::shared_ptr<const credentials>> load(const std::filesystem::path& folder,
                                                         holder kind);

  explicit credentials(std::filesystem::path certificate);
  credentials(const credentials&) = delete;
  credentials& operator=(const credentials&) = delete;
  ~credentials();

  /// Whether peers would accept this node at `host`.
  result<void> check_serves_at(const std::string& host) const;

  /// The time until the first certificate of the chain expires.
  std::chrono::seconds time_left() const;

  ssl_ctx_st* context() const { return context_; }

private:
  std::filesystem::path certificate_;
  ssl_ctx_st* context_;
  std::chrono::system_clock::time_point expiry_;
};

/// Whether a node's certificate is good at `host`, a name or a numeric address.
bool covers(x509_st* certificate, const std::string& host);

/// Whether it is a node's.
bool may_serve(x509_st* certificate);

/// Why a verification failed, to follow "its certificate" or a file's name.
std::string flaw_found_by(x509_store_ctx_st* verification);

} // namespace gpubridge::net::tls
