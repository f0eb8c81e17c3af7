#pragma once

#include <memory>

#include "python/binding/interpreter.hpp"

namespace gpubridge::python {

/// A recorder as Python has it, which may keep it past the call within which it is valid. Its uses
/// hold the GIL, so they do not overlap.
template <class Recorder>
struct recording {
  const Recorder& operator*() const {
    if (scope.expired()) {
      raise(errc::invalid_argument, "a recorder is valid only until record() returns");
    }
    return commands;
  }

  const Recorder* operator->() const { return &**this; }

  Recorder commands;
  std::weak_ptr<bool> scope;
};

} // namespace gpubridge::python
