#include "cluster/runtime/exception_guard.hpp"

#include <exception>

#include "os/log.hpp"

namespace gpubridge::net {

std::string exception_message() {
  try {
    throw;
  } catch (const std::exception& thrown) {
    return thrown.what();
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

void log_exception(std::string_view thrower) {
  os::log_error(std::string(thrower) + " threw: " + exception_message());
}

} // namespace gpubridge::net
