#pragma once

#include <semaphore.h>

namespace gpubridge::testing {

/// Tells one thread that it is its turn. The `std::binary_semaphore` of GCC 12 can miss a release.
class turn_signal {
public:
  turn_signal() { ::sem_init(&semaphore_, 0, 0); }
  turn_signal(const turn_signal&) = delete;
  turn_signal& operator=(const turn_signal&) = delete;
  ~turn_signal() { ::sem_destroy(&semaphore_); }

  void give() { ::sem_post(&semaphore_); }

  void await() {
    while (::sem_wait(&semaphore_) != 0) {
    }
  }

private:
  sem_t semaphore_{};
};

} // namespace gpubridge::testing
