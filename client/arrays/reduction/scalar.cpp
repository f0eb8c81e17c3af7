#include <gpubridge/reduction.hpp>

#include <charconv>
#include <cmath>

#include <fmt/core.h>

namespace gpubridge {

namespace {

/// The double with the fewest digits that rounds to the same `Short`.
template <class Short>
double shortest_for(double value) {
  constexpr int enough_digits = 5;
  for (int digits = 1; digits <= enough_digits; ++digits) {
    const auto text = fmt::format("{:.{}g}", value, digits);
    double rounded = 0;
    std::from_chars(text.data(), text.data() + text.size(), rounded);
    if (Short::from(rounded).bits == Short::from(value).bits) {
      return rounded;
    }
  }
  return value;
}

std::string digits_of(dtype type, double value) {
  if (std::isnan(value)) {
    return "nan"; // Its sign differs between processors, and means nothing.
  }
  switch (type) {
  case dtype::f16: return fmt::format("{}", shortest_for<half>(value));
  case dtype::bf16: return fmt::format("{}", shortest_for<bfloat16>(value));
  case dtype::f32: return fmt::format("{}", static_cast<float>(value));
  default: return fmt::format("{}", value);
  }
}

} // namespace

std::string to_string(const scalar& number) {
  const auto part = part_of(number.type);
  if (!is_floating(part)) {
    return std::visit([](auto whole) { return fmt::format("{}", whole); }, number.value);
  }
  auto text = digits_of(part, number.as<double>());
  if (is_complex(number.type)) {
    const auto imaginary = digits_of(part, number.imaginary);
    text += fmt::format("{}{}j", imaginary.starts_with('-') ? "" : "+", imaginary);
  }
  return text;
}

} // namespace gpubridge
