#include "gpu/compiler/toolchain/options.hpp"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>

#include "gpu/compiler/toolchain/occupancy.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

struct allowed_flag {
  std::string_view name;
  /// The values that may follow an equals sign, between bars; empty where it takes none.
  std::string_view values{};
};

constexpr std::string_view boolean = "true|false";
constexpr std::string_view numbers = "N,...";
constexpr std::string_view for_assembler = "Xptxas";

/// None of these names a file, changes the kind of output or starts threads.
constexpr auto allowed_flags = std::to_array<allowed_flag>({
    {"std", "c++11|c++14|c++17|c++20"},
    {"fmad", boolean},
    {"ftz", boolean},
    {"prec-div", boolean},
    {"prec-sqrt", boolean},
    {"use_fast_math"},
    {"restrict"},
    {"extra-device-vectorization"},
    {"device-int128"},
    {"rdc", boolean},
    {"relocatable-device-code", boolean},
    {"w"},
    {"disable-warnings"},
    {"diag-suppress", numbers},
    {"diag-warn", numbers},
    {"diag-error", numbers},
    {for_assembler, "-dlcm=ca|-dlcm=cg|-warn-spills|-warn-lmem-usage|-warn-double-usage"},
});

/// NVRTC insists on one dash for some names and on two for others; users need not know which.
std::string_view without_dashes(std::string_view flag) {
  return flag.substr(flag.starts_with("--") ? 2 : 1);
}

bool accepts(const allowed_flag& allowed, std::string_view flag) {
  if (!consume(flag, allowed.name)) {
    return false;
  }
  if (allowed.values.empty()) {
    return flag.empty();
  }
  if (!consume(flag, "=") || flag.empty()) {
    return false;
  }
  if (allowed.values == numbers) {
    return flag.find_first_not_of("0123456789,") == std::string_view::npos;
  }
  return std::ranges::count(split_at(allowed.values, '|'), flag) != 0;
}

result<void> check_flag(std::string_view flag) {
  if (flag.starts_with('-') && std::ranges::any_of(allowed_flags, [&](const auto& allowed) {
        return accepts(allowed, without_dashes(flag));
      })) {
    return {};
  }
  std::string list;
  for (const auto& [name, values] : allowed_flags) {
    list += fmt::format(" -{}{}{}", name, values.empty() ? "" : "=", values);
  }
  return fail(errc::invalid_argument,
              fmt::format("the flag '{}' is not allowed; these are:{}", flag, list));
}

result<void> check_define(std::string_view define) {
  auto rest = define;
  const auto name = take_identifier(rest);
  if (name.empty() || is_digit(name.front()) ||
      !(rest.empty() || rest.starts_with('=') || rest.starts_with('(')) || rest.ends_with('\\') ||
      rest.find_first_of(std::string_view("\n\r\0", 3)) != std::string_view::npos) {
    return fail(errc::invalid_argument,
                fmt::format("the define '{}' is not NAME or NAME=VALUE on one line", define));
  }
  return {};
}

result<void> check_range(std::string_view name, std::uint32_t value, std::uint32_t most) {
  if (value > most) {
    return fail(errc::invalid_argument,
                fmt::format("the option {} is {}, and can be at most {}", name, value, most));
  }
  return {};
}

bool is_silencing(std::string_view flag) {
  return without_dashes(flag) == "w" || without_dashes(flag) == "disable-warnings";
}

} // namespace

result<void> check_options(const compile_options& options) {
  auto checked = check_range("optimization", options.optimization, 3)
                     .and_then([&] {
                       return check_range("max_registers", options.max_registers, most_registers);
                     })
                     .and_then([&] {
                       return check_range("min_block_size", options.min_block_size, most_threads);
                     });
  for (const auto& flag : options.flags) {
    checked = checked.and_then([&] { return check_flag(flag); });
  }
  for (const auto& define : options.defines) {
    checked = checked.and_then([&] { return check_define(define); });
  }
  for (std::set<std::string_view> names; const auto& included : options.headers) {
    if (checked && (included.name.empty() || !names.insert(included.name).second)) {
      return fail(errc::invalid_argument,
                  fmt::format("the header name '{}' is empty or given twice", included.name));
    }
  }
  return checked;
}

bool asks_for_silence(const compile_options& options) {
  return std::ranges::any_of(options.flags, is_silencing);
}

std::vector<std::string> front_end_flags(const compile_options& options, bool for_cpu) {
  // Without this, a `constexpr` function or a lambda counts as host code.
  std::vector<std::string> flags{"-default-device", "--device-int128"};
  if (options.debug_info && !for_cpu) {
    flags.emplace_back("--device-debug");
  } else if (options.debug_info || options.line_info || options.check_bounds) {
    flags.emplace_back("--generate-line-info");
  }
  if (options.fast_math) {
    flags.emplace_back("--use_fast_math");
  }
  for (const auto& flag : options.flags) {
    const auto bare = without_dashes(flag);
    const bool is_short = bare.starts_with("rdc=");
    const bool is_given = bare == "device-int128" || (options.fast_math && bare == "use_fast_math");
    if (!bare.starts_with(for_assembler) && !is_given && !is_silencing(flag)) {
      flags.push_back(fmt::format("{}{}", is_short ? "-" : "--", bare));
    }
  }
  return flags;
}

std::vector<std::string> assembler_flags(const compile_options& options) {
  std::vector<std::string> flags{"-Xptxas=-v"};
  if (options.optimization < 3 && !options.debug_info) {
    flags.push_back(fmt::format("-Xptxas=-O{}", options.optimization));
  }
  const auto cap = std::min(options.max_registers > 0 ? options.max_registers : most_registers,
                            registers_for_block(options.min_block_size));
  if (cap < most_registers) {
    flags.push_back(fmt::format("-maxrregcount={}", cap));
  }
  for (const auto& flag : options.flags) {
    if (const auto bare = without_dashes(flag); bare.starts_with(for_assembler)) {
      flags.push_back(fmt::format("-{}", bare));
    }
  }
  return flags;
}

bool asks_for_relocatable_code(const compile_options& options) {
  return std::ranges::any_of(options.flags, [](std::string_view flag) {
    return flag.ends_with("-rdc=true") || flag.ends_with("-relocatable-device-code=true");
  });
}

} // namespace gpubridge::gpu::compiler
