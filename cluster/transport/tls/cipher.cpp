#include "cluster/transport/tls/cipher.hpp"

#include <algorithm>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "cluster/transport/tls/openssl.hpp"

namespace gpubridge::net::tls {

namespace {

/// AES-GCM is safe for 2^24.5 records under one key (RFC 8446, 5.5), which a fast network carries
/// in minutes, and OpenSSL 3.0 never changes keys unasked.
constexpr std::uint64_t records_a_key = std::uint64_t{1} << 18U;

/// From OpenSSL's reason, which has an offset where it is an alert from the peer.
const char* explain(int reason) {
  switch (reason) {
  case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE: return "it shows no certificate";
  case SSL_R_UNSUPPORTED_PROTOCOL: return "it does not speak TLS 1.3";
  case SSL_AD_REASON_OFFSET + SSL_AD_CERTIFICATE_EXPIRED:
    return "it refuses this side's certificate as expired";
  case SSL_AD_REASON_OFFSET + SSL_AD_UNKNOWN_CA:
    return "it refuses this side's certificate as signed by a foreign authority";
  case SSL_AD_REASON_OFFSET + SSL_AD_BAD_CERTIFICATE:
    return "it refuses this side's certificate as not yet valid, or made out to another host";
  case SSL_AD_REASON_OFFSET + SSL_AD_UNSUPPORTED_CERTIFICATE:
    return "it refuses this side's certificate as not made for this use";
  default: return nullptr;
  }
}

} // namespace

cipher::cipher(std::shared_ptr<const credentials> own, std::string host)
    : own_(std::move(own)), host_(std::move(host)), connection_(SSL_new(own_->context())) {
  auto* const memory = connection_ != nullptr ? BIO_new(memory_method()) : nullptr;
  if (memory == nullptr) {
    SSL_free(connection_);
    throw std::bad_alloc();
  }
  BIO_set_data(memory, this);
  BIO_set_init(memory, 1);
  SSL_set_bio(connection_, memory, memory);
  SSL_set_app_data(connection_, this);
  SSL_set_verify(connection_, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, judge_peer);
  if (host_.empty()) {
    SSL_set_accept_state(connection_);
  } else {
    SSL_set_connect_state(connection_);
    shake_hands(); // A failure leaves no output, and the peer's silence ends the connection.
  }
}

cipher::~cipher() {
  SSL_free(connection_);
}

/// OpenSSL's own memory BIOs would cost a copy each way.
const BIO_METHOD* cipher::memory_method() {
  static const auto* const method = [] {
    auto* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "gpubridge");
    BIO_meth_set_read_ex(made, [](BIO* memory, char* into, std::size_t size, std::size_t* count) {
      auto& input = static_cast<cipher*>(BIO_get_data(memory))->input_;
      *count = std::min(size, input.size());
      std::copy_n(input.data(), *count, reinterpret_cast<std::byte*>(into));
      input = input.subspan(*count);
      BIO_clear_retry_flags(memory);
      if (*count == 0) {
        BIO_set_retry_read(memory);
      }
      return *count > 0 ? 1 : 0;
    });
    BIO_meth_set_write_ex(made,
                          [](BIO* memory, const char* from, std::size_t size, std::size_t* count) {
                            auto& self = *static_cast<cipher*>(BIO_get_data(memory));
                            const auto* const first = reinterpret_cast<const std::byte*>(from);
                            self.output_.insert(self.output_.end(), first, first + size);
                            self.has_output_ = true;
                            *count = size;
                            return 1;
                          });
    BIO_meth_set_ctrl(
        made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return made;
  }();
  return method;
}

int cipher::judge_peer(int is_sound, X509_STORE_CTX* verification) {
  const auto* const connection = static_cast<SSL*>(
      X509_STORE_CTX_get_ex_data(verification, SSL_get_ex_data_X509_STORE_CTX_idx()));
  auto& self = *static_cast<cipher*>(SSL_get_app_data(connection));
  auto* const shown = X509_STORE_CTX_get0_cert(verification);
  if (is_sound == 0) {
    self.peers_flaw_ = flaw_found_by(verification);
  } else if (!self.host_.empty() && !may_serve(shown)) {
    X509_STORE_CTX_set_error(verification, X509_V_ERR_INVALID_PURPOSE);
    self.peers_flaw_ = flaw_found_by(verification);
  } else if (!self.host_.empty() && !covers(shown, self.host_)) {
    X509_STORE_CTX_set_error(verification, X509_V_ERR_HOSTNAME_MISMATCH);
    self.peers_flaw_ = "is not made out to " + self.host_;
  }
  return self.peers_flaw_.empty() ? 1 : 0;
}

result<std::size_t> cipher::decrypt(std::span<const std::byte>& input, std::span<std::byte> plain) {
  const std::scoped_lock lock(mutex_);
  input_ = input;
  std::size_t count = 0;
  auto outcome = is_established_ ? result<void>() : shake_hands();
  if (outcome && is_established_ && (!input_.empty() || SSL_has_pending(connection_) == 1)) {
    ERR_clear_error();
    outcome = check(SSL_read_ex(connection_, plain.data(), plain.size(), &count));
  }
  input = std::exchange(input_, {});
  return outcome.map([&] { return count; });
}

void cipher::encrypt(std::span<const std::byte> plain) {
  while (!plain.empty()) {
    const auto record = plain.first(std::min<std::size_t>(plain.size(), SSL3_RT_MAX_PLAIN_LENGTH));
    plain = plain.subspan(record.size());
    const std::scoped_lock lock(mutex_); // For one record, so that the reader gets its turns.
    if (++records_sent_ % records_a_key == 0) {
      SSL_key_update(connection_, SSL_KEY_UPDATE_NOT_REQUESTED);
    }
    if (SSL_write(connection_, record.data(), static_cast<int>(record.size())) <= 0) {
      ERR_clear_error();
      return;
    }
  }
}

void cipher::take_output(bytes& spent) {
  spent.clear();
  const std::scoped_lock lock(mutex_);
  output_.swap(spent);
  has_output_ = false;
}

result<void> cipher::shake_hands() {
  ERR_clear_error();
  const int status = SSL_do_handshake(connection_);
  if (status == 1) {
    peer_is_node_ = may_serve(SSL_get0_peer_certificate(connection_));
    is_established_ = true;
  }
  return check(status);
}

/// The want of input is no failure.
result<void> cipher::check(int status) {
  const int problem = SSL_get_error(connection_, status);
  if (problem == SSL_ERROR_NONE || problem == SSL_ERROR_WANT_READ) {
    return {};
  }
  const char* const known = explain(ERR_GET_REASON(ERR_peek_error()));
  const auto reason = take_reason();
  if (!peers_flaw_.empty()) {
    return fail(errc::not_trusted, "its certificate " + peers_flaw_);
  }
  if (known != nullptr) {
    return fail(errc::not_trusted, known);
  }
  return fail(errc::not_trusted,
              problem == SSL_ERROR_ZERO_RETURN ? "it has ended TLS" : "TLS failed: " + reason);
}

} // namespace gpubridge::net::tls
