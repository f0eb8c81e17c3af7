// How a grain's call gets one version of shared data.

#include <fmt/core.h>

#include "actors/grains/live_grain.hpp"

namespace gpubridge::actors {

namespace {

using shared_version = versioned<any_buffer>;

result<shared_version> checked(shared_version found, const std::string& name,
                               std::uint64_t at_least, dtype type, std::size_t element_bytes) {
  const auto refuse = [&](errc code, const std::string& reason) {
    return fail(code, fmt::format("the shared data '{}' {}", name, reason));
  };
  if (found.version < at_least) {
    return refuse(errc::out_of_range, fmt::format("is at version {} for this call, and not at {}",
                                                  found.version, at_least));
  }
  if (found.values.type() != type) {
    return refuse(errc::argument_mismatch,
                  fmt::format("holds {}, not {}", to_string(found.values.type()), to_string(type)));
  }
  if (found.values.size_bytes() % element_bytes != 0) {
    return refuse(errc::argument_mismatch,
                  fmt::format("has no whole number of elements of {} bytes", element_bytes));
  }
  return found;
}

} // namespace

future<shared_version> live_grain::shared_copy(const std::string& name, std::uint64_t at_least,
                                               dtype type, std::size_t element_bytes) {
  // A task in the background is no call, and gets the latest each time.
  auto* const turn = dynamic_cast<grain_strand*>(client::task_home::current());
  const auto seen = turn != nullptr ? turn->seen() : std::make_shared<seen_versions>();
  if (const auto known = seen->find(name)) {
    return future<shared_version>(checked(*known, name, at_least, type, element_bytes));
  }
  return home_device_.shared->get(name, at_least).transform([=](const shared_version& latest) {
    return checked(seen->keep_first(name, latest), name, at_least, type, element_bytes);
  });
}

} // namespace gpubridge::actors
