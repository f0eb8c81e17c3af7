#pragma once

#include <cfenv>

namespace gpubridge::os {

/// While it lasts, this thread rounds to the nearest and keeps subnormal numbers, whatever it has
/// inherited from an application's thread.
class default_float_environment {
public:
  default_float_environment() {
    std::fegetenv(&inherited_);
    std::fesetenv(FE_DFL_ENV);
  }
  default_float_environment(const default_float_environment&) = delete;
  default_float_environment& operator=(const default_float_environment&) = delete;
  ~default_float_environment() { std::fesetenv(&inherited_); }

private:
  std::fenv_t inherited_{};
};

} // namespace gpubridge::os
