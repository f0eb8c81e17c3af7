#include "messages/statistic_names.hpp"

#include <array>

#include <fmt/core.h>

namespace gpubridge::messages {

result<named_operation> parse_operation(std::string_view text) {
  using enum statistic::kind;
  constexpr auto operations = std::to_array<named_operation>({
      {"sum", sum},           {"nansum", nansum},
      {"min", min},           {"nanmin", nanmin},
      {"max", max},           {"nanmax", nanmax},
      {"mean", mean},         {"nanmean", nanmean},
      {"argmin", argmin},     {"nanargmin", nanargmin},
      {"argmax", argmax},     {"nanargmax", nanargmax},
      {"variance", variance}, {"nanvariance", nanvariance},
      {"stddev", stddev},     {"nanstddev", nanstddev},
      {"median", median},     {"nanmedian", nanmedian},
      {"quantile", median},   {"nanquantile", nanmedian},
      {"count", count},       {"size", size},
      {"any", any},           {"all", all},
  });
  for (const auto& operation : operations) {
    if (operation.name == text) {
      return operation;
    }
  }
  return fail(errc::invalid_argument, fmt::format("expected {}", operation_names));
}

} // namespace gpubridge::messages
