#include "cluster/transport/tls/authority.hpp"

#include <algorithm>
#include <cctype>
#include <random>

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "cluster/transport/tls/credentials.hpp"
#include "cluster/transport/tls/openssl.hpp"
#include "os/files.hpp"
#include "os/system_error.hpp"

namespace gpubridge::net::tls {

namespace {

namespace fs = std::filesystem;
using std::chrono::seconds;

constexpr seconds authority_lifetime = std::chrono::days(3650);
/// Certificates start this early, for the machines whose clocks are behind.
constexpr seconds clock_allowance = std::chrono::days(1);
constexpr int serial_bits = 127;

struct identity {
  certificate_ptr certificate;
  key_ptr key;
};

struct profile {
  std::string name;
  seconds lifetime;
  /// Each in the syntax of OpenSSL's configuration files.
  std::vector<std::pair<int, std::string>> extensions;
};

result<std::string> alternative_name(const std::string& host) {
  if (const owned<ASN1_OCTET_STRING, ASN1_OCTET_STRING_free> numeric(a2i_IPADDRESS(host.c_str()));
      numeric && host.find_first_not_of("0123456789abcdefABCDEF.:") == std::string::npos) {
    return "IP:" + host;
  }
  const auto labels = host.substr(host.starts_with("*.") ? 2 : 0);
  if (labels.empty() || !std::ranges::all_of(labels, [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_';
      })) {
    return fail(errc::invalid_argument,
                "'" + host + "' is not a host: write a name or a numeric address, with no port");
  }
  return "DNS:" + host;
}

result<std::string> alternative_names(const std::vector<std::string>& hosts) {
  std::string names;
  for (const auto& host : hosts.empty() ? std::vector<std::string>{any_node_name} : hosts) {
    auto name = alternative_name(host);
    if (!name) {
      return name;
    }
    names += (names.empty() ? "" : ",") + *name;
  }
  return names;
}

profile authority_profile(seconds lifetime) {
  // A name of its own tells one cluster's authority from another's in a message.
  return {fmt::format("gpubridge authority {:08x}", std::random_device()()),
          std::max(lifetime, authority_lifetime),
          {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
           {NID_key_usage, "critical,keyCertSign,cRLSign"},
           {NID_subject_key_identifier, "hash"}}};
}

profile holder_profile(holder kind, const std::string& hosts, seconds lifetime) {
  profile made{std::string("gpubridge ") + stem_of(kind),
               lifetime,
               {{NID_basic_constraints, "critical,CA:FALSE"},
                {NID_key_usage, "critical,digitalSignature"},
                {NID_ext_key_usage, kind == holder::node ? "serverAuth,clientAuth" : "clientAuth"},
                {NID_subject_key_identifier, "hash"},
                {NID_authority_key_identifier, "keyid"}}};
  if (kind == holder::node) {
    made.extensions.emplace_back(NID_subject_alt_name, hosts);
  }
  return made;
}

bool describe(X509* certificate, const profile& wanted) {
  const owned<BIGNUM, BN_free> serial(BN_new());
  return serial && BN_rand(serial.get(), serial_bits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
         BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)) != nullptr &&
         X509_set_version(certificate, X509_VERSION_3) == 1 &&
         X509_gmtime_adj(X509_getm_notBefore(certificate), -clock_allowance.count()) != nullptr &&
         X509_gmtime_adj(X509_getm_notAfter(certificate), wanted.lifetime.count()) != nullptr &&
         X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8,
                                    reinterpret_cast<const unsigned char*>(wanted.name.c_str()), -1,
                                    -1, 0) == 1;
}

bool sign(X509* certificate, const profile& wanted, const identity& signer) {
  X509V3_CTX context{};
  X509V3_set_ctx(&context, signer.certificate.get(), certificate, nullptr, nullptr, 0);
  const auto add = [&](const std::pair<int, std::string>& field) {
    const owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, field.first, field.second.c_str()));
    return extension && X509_add_ext(certificate, extension.get(), -1) == 1;
  };
  return X509_set_issuer_name(certificate, X509_get_subject_name(signer.certificate.get())) == 1 &&
         std::ranges::all_of(wanted.extensions, add) &&
         X509_sign(certificate, signer.key.get(), nullptr) > 0; // The key's own digest.
}

/// Without a `signer`, it signs itself.
result<identity> make_identity(const profile& wanted, const identity* signer) {
  identity made{certificate_ptr(X509_new()),
                key_ptr(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"))};
  auto* const certificate = made.certificate.get();
  if (certificate == nullptr || !made.key || X509_set_pubkey(certificate, made.key.get()) != 1 ||
      !describe(certificate, wanted) ||
      !sign(certificate, wanted, signer != nullptr ? *signer : made)) {
    return fail(errc::internal, "cannot make a certificate: " + take_reason());
  }
  return made;
}

result<identity> read_authority(const fs::path& folder) {
  const auto file = certificate_file(folder, authority_stem);
  auto certificates = read_certificates(file);
  if (!certificates) {
    return fail(certificates.error());
  }
  auto key = read_key(key_file(folder, authority_stem));
  if (!key) {
    return fail(key.error());
  }
  const auto match = std::ranges::find_if(*certificates, [&](const certificate_ptr& each) {
    return X509_check_private_key(each.get(), key->get()) == 1;
  });
  ERR_clear_error();
  if (match == certificates->end()) {
    return fail(errc::corrupt, "ca.key is not the key of " + file.string());
  }
  if (const auto* const end = X509_get0_notAfter(match->get()); X509_cmp_current_time(end) < 0) {
    return fail(errc::io, fmt::format("{} expired at {}; start again in an empty folder",
                                      file.string(), to_string(end)));
  }
  return identity{std::move(*match), std::move(*key)};
}

template <class Print>
result<void> write_pem(const fs::path& file, os::readers readers, Print print) {
  const owned<BIO, BIO_free> text(BIO_new(BIO_s_secmem()));
  if (!text || print(text.get()) != 1) {
    return fail(errc::internal, "cannot write " + file.string() + ": " + take_reason());
  }
  char* start = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(text.get(), &start));
  return os::atomic_file::create(file, readers).and_then([&](os::atomic_file out) {
    return out.append(std::string_view(start, size)).and_then([&] { return out.commit(); });
  });
}

/// A folder of identities, each in two files.
class key_ring {
public:
  explicit key_ring(fs::path folder) : folder_(std::move(folder)) {}

  /// Whether it has either file.
  bool has(const std::string& stem) const {
    std::error_code ignored;
    return fs::exists(certificate_file(folder_, stem), ignored) ||
           fs::exists(key_file(folder_, stem), ignored);
  }

  result<identity> add(const std::string& stem, const profile& wanted, const identity* signer) {
    return make_identity(wanted, signer).and_then([&](identity made) {
      const auto key = key_file(folder_, stem);
      const auto certificate = certificate_file(folder_, stem);
      auto stored = write_pem(key, os::readers::owner, [&](BIO* text) {
        return PEM_write_bio_PrivateKey(text, made.key.get(), nullptr, nullptr, 0, nullptr,
                                        nullptr);
      });
      if (stored) {
        stored = write_pem(certificate, os::readers::usual, [&](BIO* text) {
          return PEM_write_bio_X509(text, made.certificate.get());
        });
      }
      if (std::error_code ignored; !stored) {
        fs::remove(key, ignored);
      }
      written_.insert(written_.end(), {certificate, key});
      return stored.map([&] { return std::move(made); });
    });
  }

  const std::vector<fs::path>& written() const { return written_; }

private:
  fs::path folder_;
  std::vector<fs::path> written_;
};

} // namespace

result<std::vector<fs::path>> issue_certificates(const fs::path& folder,
                                                 const certificate_order& order) {
  const auto hosts = alternative_names(order.hosts);
  if (!hosts) {
    return fail(hosts.error());
  }
  if (std::error_code failure; !fs::create_directories(folder, failure) && failure) {
    return os::system_failure("cannot make the folder " + folder.string(), failure.value());
  }
  key_ring ring(folder);
  std::vector wanted{holder::node, holder::client};
  const auto present = std::erase_if(wanted, [&](holder kind) { return ring.has(stem_of(kind)); });
  if (wanted.empty()) {
    return fail(errc::io, folder.string() +
                              " has its certificates already. To renew one, remove its .pem and "
                              ".key, as in node.pem and node.key, and run this again");
  }
  // A new authority would not be the one that signed those that are there.
  const auto authority = present > 0 || ring.has(authority_stem)
                             ? read_authority(folder)
                             : ring.add(authority_stem, authority_profile(order.lifetime), nullptr);
  if (!authority) {
    return fail(authority.error());
  }
  for (const auto kind : wanted) {
    const auto made =
        ring.add(stem_of(kind), holder_profile(kind, *hosts, order.lifetime), &*authority);
    if (!made) {
      return fail(made.error());
    }
  }
  return ring.written();
}

} // namespace gpubridge::net::tls
