#include "client/async/admission.hpp"

#include <utility>

namespace gpubridge::client {

namespace {

thread_local interruptible* innermost = nullptr;

} // namespace

interruptible::interruptible() : outer_(std::exchange(innermost, this)) {}

interruptible::~interruptible() {
  innermost = outer_;
}

interruptible* interruptible::current() {
  return innermost;
}

} // namespace gpubridge::client
