#pragma once

// Owners for OpenSSL's objects, and the files of a TLS folder.

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <openssl/x509.h>

#include <gpubridge/error.hpp>

namespace gpubridge::net::tls {

template <auto Free>
struct freed_by {
  void operator()(auto* object) const { Free(object); }
};

template <class T, auto Free>
using owned = std::unique_ptr<T, freed_by<Free>>;

using certificate_ptr = owned<X509, X509_free>;
using key_ptr = owned<EVP_PKEY, EVP_PKEY_free>;

/// The authority's files are ca.pem and ca.key.
inline constexpr const char* authority_stem = "ca";

/// What a node's certificate names to be good at any address. No host can have this name.
inline constexpr const char* any_node_name = "any-node.gpubridge.invalid";

inline std::filesystem::path certificate_file(const std::filesystem::path& folder,
                                              const std::string& stem) {
  return folder / (stem + ".pem");
}

inline std::filesystem::path key_file(const std::filesystem::path& folder,
                                      const std::string& stem) {
  return folder / (stem + ".key");
}

/// Those of a PEM file, of which there is at least one.
result<std::vector<certificate_ptr>> read_certificates(const std::filesystem::path& file);

/// Never asks for a passphrase.
result<key_ptr> read_key(const std::filesystem::path& file);

/// Why this thread's last call into OpenSSL failed. It clears the thread's errors, which would
/// mislead an application that uses OpenSSL too.
std::string take_reason();

/// As in "2026-12-25 11:30:00Z".
std::string to_string(const ASN1_TIME* time);

} // namespace gpubridge::net::tls
