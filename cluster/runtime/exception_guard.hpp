#pragma once

#include <string>
#include <string_view>

namespace gpubridge::net {

/// Inside a `catch`.
std::string exception_message();
void log_exception(std::string_view thrower);

/// For code that may be the application's, on a thread that others need: what it throws is logged,
/// and then this gives false.
template <class Function>
bool run_guarded(std::string_view name, const Function& function) {
  try {
    function();
    return true;
  } catch (...) {
    log_exception(name);
    return false;
  }
}

} // namespace gpubridge::net
