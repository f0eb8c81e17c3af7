#include "node/process/binding.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>

#include "cluster/transport/sockets.hpp"
#include "node/folders/paths.hpp"
#include "os/text.hpp"

namespace gpubridge::node {

namespace {

struct unit {
  std::string_view name;
  std::uint64_t size;
};

// A value is printed in the first unit that divides it.
constexpr std::array time_units{unit{"h", 3'600'000}, unit{"m", 60'000}, unit{"s", 1000},
                                unit{"ms", 1}};
constexpr std::array byte_units{unit{"TiB", 1ULL << 40U},
                                unit{"GiB", 1ULL << 30U},
                                unit{"MiB", 1ULL << 20U},
                                unit{"KiB", 1ULL << 10U},
                                unit{"", 1},
                                unit{"B", 1},
                                unit{"kB", 1'000},
                                unit{"MB", 1'000'000},
                                unit{"GB", 1'000'000'000},
                                unit{"TB", 1'000'000'000'000}};

/// In the smallest unit, if it is at most 2^53, below which a double holds every integer.
std::optional<std::uint64_t> parse_quantity(std::string_view text, std::span<const unit> units) {
  const char* const begin = text.data();
  const char* const end = begin + text.size();
  double number = 0;
  const auto [rest, failure] = std::from_chars(begin, end, number, std::chars_format::fixed);
  const auto found = std::ranges::find(units, std::string_view(rest, end), &unit::name);
  if (failure != std::errc{} || found == units.end()) {
    return std::nullopt;
  }
  const double scaled = std::round(number * static_cast<double>(found->size));
  if (std::isnan(scaled) || number < 0 || scaled > 0x1p53) {
    return std::nullopt;
  }
  return static_cast<std::uint64_t>(scaled);
}

std::string print_quantity(std::uint64_t value, std::span<const unit> units) {
  if (value == 0) {
    return {};
  }
  const auto& best = *std::ranges::find_if(units, [&](unit u) { return value % u.size == 0; });
  return std::to_string(value / best.size) + std::string(best.name);
}

result<std::string> keep_text(const std::string& text) {
  return text;
}

} // namespace

result<bool> parse_truth(std::string_view text) {
  if (text != "true" && text != "false" && text != "1" && text != "0") {
    return expected("true, false, 1 or 0");
  }
  return text == "true" || text == "1";
}

result<std::uint64_t> parse_count(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const auto value = whole_number<std::uint64_t>(text);
  if (!value || *value < least || *value > most) {
    return expected("a whole number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return *value;
}

result<std::chrono::milliseconds> parse_duration(std::string_view text) {
  // The bound keeps every deadline that is computed from a duration far from overflow.
  constexpr std::uint64_t year_ms = 365ULL * 24 * 3'600'000;
  const auto value = parse_quantity(text, time_units);
  if (!value || *value == 0 || *value > year_ms) {
    return expected("a duration such as 500ms, 10s, 5m or 2h, from 1ms to a year");
  }
  return std::chrono::milliseconds(*value);
}

result<std::uint64_t> parse_byte_size(std::string_view text) {
  const auto value = parse_quantity(text, byte_units);
  if (!value) {
    return expected("a size such as 4096, 512KiB, 64MiB or 2GB");
  }
  return *value;
}

std::optional<std::uint64_t> device_ordinal(std::string_view name, std::string_view kind) {
  return consume(name, kind) && consume(name, ":") ? whole_number<std::uint16_t>(name)
                                                   : std::nullopt;
}

binding::binding(bool& target) : binding(parsed_by(target, parse_truth).set, {}, arity::flag) {}

binding::binding(std::string& target) : binding(parsed_by(target, keep_text).set, target) {}

binding::binding(std::filesystem::path& target)
    : binding(parsed_by(target, keep_text).set, target.string()) {}

binding::binding(std::chrono::milliseconds& target)
    : binding(parsed_by(target, parse_duration).set, print_quantity(target.count(), time_units)) {}

binding byte_size(std::uint64_t& target, std::uint64_t least) {
  const auto parse = [least](const std::string& text) -> result<std::uint64_t> {
    auto size = parse_byte_size(text);
    if (size && *size < least) {
      return expected("a size of at least " + print_quantity(least, byte_units));
    }
    return size;
  };
  return binding(parsed_by(target, parse).set, print_quantity(target, byte_units));
}

binding path_setting(std::filesystem::path& target) {
  return binding(parsed_by(target, path_as_meant).set, target.string());
}

binding rendezvous_file(std::filesystem::path& target) {
  return binding([&target](const std::string& text) -> result<void> {
    return text.empty() ? expected("a file") : path_setting(target).set(text);
  });
}

binding address(std::string& target) {
  const auto parse = [](const std::string& text) -> result<std::string> {
    if (!net::parse_endpoint(text)) {
      return expected("HOST:PORT, with a port up to 65535");
    }
    return text;
  };
  return binding(parsed_by(target, parse).set, target);
}

binding device_list(std::vector<std::string>& target) {
  const auto append = [&target](const std::string& text) -> result<void> {
    for (const auto name : split_at(text, ',')) {
      if (name != "cpu" && !device_ordinal(name, "cuda") && !device_ordinal(name, "opencl")) {
        return expected("cpu, cuda:0, cuda:1, opencl:0 and so on, with commas between them");
      }
      target.emplace_back(name);
    }
    return {};
  };
  return binding(append, {}, binding::arity::many);
}

} // namespace gpubridge::node
