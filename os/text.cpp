#include "os/text.hpp"

#include <cstdlib>
#include <memory>

#include <cxxabi.h>
#include <iconv.h>

namespace gpubridge {

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> parts(std::ranges::count(text, separator) + 1);
  std::ranges::generate(parts, [&] { return take_until(text, separator); });
  return parts;
}

void replace_all(std::string& text, std::string_view part, std::string_view replacement) {
  std::string made;
  std::string_view rest = text;
  for (auto at = rest.find(part); at != std::string_view::npos; at = rest.find(part)) {
    made.append(rest.substr(0, at)).append(replacement);
    rest.remove_prefix(at + part.size());
  }
  text = std::move(made.append(rest));
}

std::string demangled(std::string_view symbol) {
  const std::string plain(symbol);
  const std::unique_ptr<char, decltype(&std::free)> readable(
      plain.starts_with("_Z") ? abi::__cxa_demangle(plain.c_str(), nullptr, nullptr, nullptr)
                              : nullptr,
      std::free);
  return readable ? readable.get() : plain;
}

std::optional<std::string> recoded(std::string_view text, const char* from, const char* to) {
  auto* const converter = ::iconv_open(to, from);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    return std::nullopt;
  }
  std::string made(sizeof(char32_t) * text.size(), '\0');
  auto* in = const_cast<char*>(text.data()); // iconv only reads it.
  auto* out = made.data();
  auto in_left = text.size();
  auto out_left = made.size();
  ::iconv(converter, &in, &in_left, &out, &out_left);
  ::iconv_close(converter);
  made.resize(made.size() - out_left);
  return in_left == 0 ? std::optional(std::move(made)) : std::nullopt;
}

} // namespace gpubridge
