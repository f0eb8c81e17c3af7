#include "os/sealed.hpp"

#include <charconv>

#include "os/sha256.hpp"

namespace gpubridge::os {

namespace {

std::string opening(file_format format) {
  return "gpubridge " + std::string(format.kind) + " ";
}

std::string first_line(file_format format, std::span<const std::byte> payload) {
  return opening(format) + std::to_string(format.version) + " " + sha256_hex(payload) + "\n";
}

} // namespace

std::string seal(file_format format, std::span<const std::byte> payload) {
  return first_line(format, payload)
      .append(reinterpret_cast<const char*>(payload.data()), payload.size());
}

bool is_sealed(file_format format, std::string_view content) {
  return content.starts_with(opening(format));
}

std::string checksum_of(std::string_view sealed) {
  return std::string(sealed.substr(sealed.find('\n') - sha256_hex_digits, sha256_hex_digits));
}

result<std::string_view> unseal(file_format format, std::string_view content) {
  if (!is_sealed(format, content)) {
    return fail(errc::corrupt, "is not a " + opening(format) + "file");
  }
  auto version = format.version;
  std::from_chars(content.data() + opening(format).size(), content.data() + content.size(),
                  version);
  if (version != format.version) {
    return fail(errc::unsupported, "has format version " + std::to_string(version) +
                                       ", and this release reads version " +
                                       std::to_string(format.version));
  }
  const auto line = content.substr(0, content.find('\n') + 1);
  const auto payload = content.substr(line.size());
  if (line != first_line(format, std::as_bytes(std::span(payload)))) {
    return fail(errc::corrupt, "is damaged or cut off: its checksum does not match");
  }
  return payload;
}

} // namespace gpubridge::os
