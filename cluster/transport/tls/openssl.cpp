#include "cluster/transport/tls/openssl.hpp"

#include <ctime>

#include <fmt/chrono.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "os/files.hpp"

namespace gpubridge::net::tls {

namespace {

constexpr std::uint64_t max_file_bytes = 1 << 20;

int no_passphrase(char* /*into*/, int /*size*/, int /*is_writing*/, void* /*context*/) {
  return -1;
}

owned<BIO, BIO_free> reader_of(const std::string& text) {
  return owned<BIO, BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

} // namespace

result<std::vector<certificate_ptr>> read_certificates(const std::filesystem::path& file) {
  const auto text = os::read_file(file, max_file_bytes);
  if (!text) {
    return fail(text.error());
  }
  const auto reader = reader_of(*text);
  std::vector<certificate_ptr> found;
  while (auto* next = PEM_read_bio_X509(reader.get(), nullptr, no_passphrase, nullptr)) {
    found.emplace_back(next);
  }
  const bool is_at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const auto reason = take_reason();
  if (!is_at_end) {
    return fail(errc::corrupt, file.string() + " holds a damaged certificate: " + reason);
  }
  if (found.empty()) {
    return fail(errc::corrupt, file.string() + " holds no certificate in PEM");
  }
  return found;
}

result<key_ptr> read_key(const std::filesystem::path& file) {
  return os::read_file(file, max_file_bytes).and_then([&](std::string text) -> result<key_ptr> {
    key_ptr key(PEM_read_bio_PrivateKey(reader_of(text).get(), nullptr, no_passphrase, nullptr));
    const bool is_encrypted = text.find("ENCRYPTED") != std::string::npos;
    OPENSSL_cleanse(text.data(), text.size());
    ERR_clear_error();
    if (!key) {
      return fail(errc::corrupt,
                  file.string() + (is_encrypted ? " needs a passphrase; store the key without one"
                                                : " holds no private key in PEM"));
    }
    return key;
  });
}

std::string take_reason() {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "OpenSSL gives no reason";
}

std::string to_string(const ASN1_TIME* time) {
  std::tm fields{};
  ASN1_TIME_to_tm(time, &fields);
  return fmt::format("{:%Y-%m-%d %H:%M:%S}Z", fields);
}

} // namespace gpubridge::net::tls
