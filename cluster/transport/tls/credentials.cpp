#include "cluster/transport/tls/credentials.hpp"

#include <algorithm>
#include <array>
#include <ctime>

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "cluster/transport/tls/openssl.hpp"

namespace gpubridge::net::tls {

namespace {

namespace fs = std::filesystem;
using std::chrono::system_clock;

/// The first is the fastest where the processor has AES instructions.
constexpr const char* cipher_suites =
    "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_256_GCM_SHA384";

/// A handshake's certificates are read before anything is known of the peer.
constexpr long max_chain_bytes = 32 << 10;

/// TLS 1.3 has no anonymous ciphers and no renegotiation. Without tickets, every connection shows
/// its certificate.
bool restrict_protocol(SSL_CTX* context) {
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_max_cert_list(context, max_chain_bytes);
  return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
         SSL_CTX_set_ciphersuites(context, cipher_suites) == 1 &&
         SSL_CTX_set_num_tickets(context, 0) == 1;
}

result<void> trust(SSL_CTX* context, const fs::path& file) {
  return read_certificates(file).map([&](const std::vector<certificate_ptr>& authorities) {
    for (const auto& each : authorities) {
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context), each.get());
    }
  });
}

result<void> show(SSL_CTX* context, const fs::path& certificate, const fs::path& key_path) {
  const auto chain = read_certificates(certificate);
  if (!chain) {
    return fail(chain.error());
  }
  const auto key = read_key(key_path);
  if (!key) {
    return fail(key.error());
  }
  if (X509_check_private_key(chain->front().get(), key->get()) != 1) {
    ERR_clear_error();
    return fail(errc::not_trusted,
                key_path.string() + " is not the key of " + certificate.string());
  }
  const bool taken = SSL_CTX_use_certificate(context, chain->front().get()) == 1 &&
                     SSL_CTX_use_PrivateKey(context, key->get()) == 1 &&
                     std::all_of(chain->begin() + 1, chain->end(), [&](const auto& signer) {
                       return SSL_CTX_add1_chain_cert(context, signer.get()) == 1;
                     });
  if (!taken) {
    return fail(errc::not_trusted, "cannot use " + certificate.string() + ": " + take_reason());
  }
  return {};
}

system_clock::time_point expiry_of(const X509* certificate) {
  std::tm fields{};
  ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &fields);
  // A certificate may run to the year 9999, and the clock does not.
  return system_clock::from_time_t(
      std::min(::timegm(&fields), system_clock::to_time_t(system_clock::time_point::max())));
}

/// Judges the process's own certificate as a peer will, and gives the chain's expiry.
result<system_clock::time_point> verify_own(SSL_CTX* context, const fs::path& file) {
  STACK_OF(X509)* signers = nullptr;
  SSL_CTX_get0_chain_certs(context, static_cast<void*>(&signers));
  const owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  if (!check || X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context),
                                    SSL_CTX_get0_certificate(context), signers) != 1) {
    return fail(errc::internal, "cannot check " + file.string() + ": " + take_reason());
  }
  X509_STORE_CTX_set_purpose(check.get(), X509_PURPOSE_SSL_CLIENT);
  if (X509_verify_cert(check.get()) != 1) {
    ERR_clear_error();
    return fail(errc::not_trusted, file.string() + " " + flaw_found_by(check.get()));
  }
  auto expiry = system_clock::time_point::max();
  const auto* chain = X509_STORE_CTX_get0_chain(check.get());
  for (int index = 0; index < sk_X509_num(chain); ++index) {
    expiry = std::min(expiry, expiry_of(sk_X509_value(chain, index)));
  }
  return expiry;
}

std::string issuer_of(const X509* certificate) {
  std::array<char, 256> text{};
  X509_NAME_oneline(X509_get_issuer_name(certificate), text.data(), text.size()); // It escapes.
  return text.data();
}

} // namespace

credentials::credentials(fs::path certificate)
    : certificate_(std::move(certificate)), context_(SSL_CTX_new(TLS_method())) {}

credentials::~credentials() {
  SSL_CTX_free(context_);
}

result<std::shared_ptr<const credentials>> credentials::load(const fs::path& folder, holder kind) {
  if (folder.empty()) {
    return nullptr;
  }
  std::error_code ignored;
  if (kind == holder::client && !fs::exists(certificate_file(folder, stem_of(kind)), ignored) &&
      fs::exists(certificate_file(folder, stem_of(holder::node)), ignored)) {
    kind = holder::node;
  }
  const auto file = certificate_file(folder, stem_of(kind));
  const auto loaded = std::make_shared<credentials>(file);
  auto* const context = loaded->context_;
  if (context == nullptr || !restrict_protocol(context)) {
    return fail(errc::unsupported, "cannot start TLS 1.3: " + take_reason());
  }
  return trust(context, certificate_file(folder, authority_stem))
      .and_then([&] { return show(context, file, key_file(folder, stem_of(kind))); })
      .and_then([&] { return verify_own(context, file); })
      .and_then([&](auto expiry) {
        const bool fits = kind == holder::client || may_serve(SSL_CTX_get0_certificate(context));
        return fits ? result<decltype(expiry)>(expiry)
                    : fail(errc::not_trusted,
                           file.string() + " is not a node's: it lacks serverAuth");
      })
      .map([&](auto expiry) {
        loaded->expiry_ = expiry;
        return std::shared_ptr<const credentials>(loaded);
      });
}

result<void> credentials::check_serves_at(const std::string& host) const {
  if (!covers(SSL_CTX_get0_certificate(context_), host)) {
    return fail(errc::not_trusted,
                fmt::format("{} is not made out to {}, where peers will look for "
                            "this node; see --advertise",
                            certificate_.string(), host));
  }
  return {};
}

std::chrono::seconds credentials::time_left() const {
  return std::chrono::floor<std::chrono::seconds>(expiry_ - system_clock::now());
}

bool covers(X509* certificate, const std::string& host) {
  constexpr auto flags = X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS;
  return X509_check_host(certificate, any_node_name, 0, flags, nullptr) == 1 ||
         X509_check_ip_asc(certificate, host.c_str(), 0) == 1 ||
         X509_check_host(certificate, host.data(), host.size(), flags, nullptr) == 1;
}

bool may_serve(X509* certificate) {
  // One that lists no uses would pass for any.
  return (X509_get_extension_flags(certificate) & EXFLAG_XKUSAGE) != 0 &&
         (X509_get_extended_key_usage(certificate) & XKU_SSL_SERVER) != 0;
}

std::string flaw_found_by(X509_STORE_CTX* verification) {
  const auto* const culprit = X509_STORE_CTX_get_current_cert(verification);
  const std::string which =
      X509_STORE_CTX_get_error_depth(verification) > 0 ? "is signed by an authority that " : "";
  switch (const int code = X509_STORE_CTX_get_error(verification)) {
  case X509_V_ERR_CERT_HAS_EXPIRED:
    return which + "expired at " + to_string(X509_get0_notAfter(culprit));
  case X509_V_ERR_CERT_NOT_YET_VALID:
    return which + "is not valid before " + to_string(X509_get0_notBefore(culprit)) +
           "; check the clocks";
  case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
  case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
  case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
  case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
  case X509_V_ERR_CERT_SIGNATURE_FAILURE:
    return "is signed by a foreign authority, " + issuer_of(culprit) + ", which is not in ca.pem";
  case X509_V_ERR_INVALID_PURPOSE:
    return "is not made for this use: a client's needs clientAuth, and a node's also serverAuth";
  default: return std::string("is not valid: ") + X509_verify_cert_error_string(code);
  }
}

} // namespace gpubridge::net::tls
