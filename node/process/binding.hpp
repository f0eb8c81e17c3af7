#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/error.hpp>

namespace gpubridge::node {

inline tl::unexpected<error> expected(const std::string& what) {
  return fail(errc::invalid_argument, "expected " + what);
}

result<bool> parse_truth(std::string_view text);

/// Decimal digits, within the bounds.
result<std::uint64_t> parse_count(std::string_view text, std::uint64_t least, std::uint64_t most);

/// A number and ms, s, m or h, as in "500ms" and "1.5s"; from a millisecond to a year.
result<std::chrono::milliseconds> parse_duration(std::string_view text);

/// A number of bytes, alone or with B, kB, MB, GB, TB, KiB, MiB, GiB or TiB.
result<std::uint64_t> parse_byte_size(std::string_view text);

/// The N of "KIND:N", as in "cuda:1"; nothing if `name` is not of that form.
std::optional<std::uint64_t> device_ordinal(std::string_view name, std::string_view kind);

/// Ties a parameter of a command to the variable that takes its value. The variable's type picks
/// the syntax, so the constructors are implicit; what it holds beforehand is the default.
struct binding {
  enum class arity { flag, one, many };

  /// A failure's message completes "'TEXT' is not valid: ...", as in "expected X[,Y[,Z]]".
  using setter = std::function<result<void>(const std::string&)>;

  explicit binding(setter store, std::string preset = {}, arity count = arity::one)
      : set(std::move(store)), default_text(std::move(preset)), values(count) {}

  /// A flag, which takes no value on the command line.
  binding(bool& target);
  binding(std::string& target);
  binding(std::filesystem::path& target);
  binding(std::chrono::milliseconds& target);

  template <std::unsigned_integral T>
  binding(T& target, std::uint64_t least = 0, std::uint64_t most = std::numeric_limits<T>::max())
      : binding(setter([&target, least, most](const std::string& text) {
                  return parse_count(text, least, most).map([&](std::uint64_t value) {
                    target = static_cast<T>(value);
                  });
                }),
                target == 0 ? "" : std::to_string(target)) {}

  /// Stays empty unless a value is given.
  template <class T>
  binding(std::optional<T>& target)
      : binding(setter(
            [&target](const std::string& text) { return binding(target.emplace()).set(text); })) {}

  /// An option that may be repeated, or all the positionals that remain.
  template <class T>
  binding(std::vector<T>& target)
      : binding(setter([&target](const std::string& text) {
                  return binding(target.emplace_back()).set(text);
                }),
                {}, arity::many) {}

  setter set;
  /// As the help shows it; empty for none.
  std::string default_text;
  arity values;
};

binding byte_size(std::uint64_t& target, std::uint64_t least = 0);

/// A path that may come from a file or a variable, and so from no shell: `~` is the home folder,
/// and a stray space, quote or line end is refused.
binding path_setting(std::filesystem::path& target);

/// The same, but not empty, as a shell variable that is not set would make it.
binding rendezvous_file(std::filesystem::path& target);

/// HOST:PORT. The host is not looked up.
binding address(std::string& target);

/// "cpu,cuda:0". Repeating the option adds to the list.
binding device_list(std::vector<std::string>& target);

/// A syntax of the caller's own: `parse` takes the text and returns a `result`.
template <class T, class Parse>
binding parsed_by(T& target, Parse parse) {
  return binding(binding::setter([&target, parse = std::move(parse)](const std::string& text) {
    return parse(text).map([&](auto value) { target = std::move(value); });
  }));
}

} // namespace gpubridge::node
