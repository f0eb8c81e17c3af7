#pragma once

// CAF's libraries are not instrumented. ThreadSanitizer would miss the order that a mailbox gives,
// and take the scheduler's locks for an order between all actors. So the seam hides CAF's code from
// it, locks included, and states the mailbox's order itself. In any other build this does nothing.

#include <utility>

#if defined(__SANITIZE_THREAD__)
#define GPUBRIDGE_THREAD_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define GPUBRIDGE_THREAD_SANITIZER 1
#endif
#endif

#ifdef GPUBRIDGE_THREAD_SANITIZER
// The sanitizer's runtime has these, but none of its headers declares them.
extern "C" {
void AnnotateHappensBefore(const char* file, int line, const volatile void* address);
void AnnotateHappensAfter(const char* file, int line, const volatile void* address);
void AnnotateIgnoreWritesBegin(const char* file, int line);
void AnnotateIgnoreWritesEnd(const char* file, int line);
void AnnotateIgnoreSyncBegin(const char* file, int line);
void AnnotateIgnoreSyncEnd(const char* file, int line);
}
#endif

namespace gpubridge::net::tsan {

/// Whose code a thread runs.
enum class code { ours, caf };

#ifdef GPUBRIDGE_THREAD_SANITIZER

/// What this thread has done so far happens before any later `acquire` of the same address.
inline void release(const void* address) {
  AnnotateHappensBefore(__FILE__, __LINE__, address);
}

inline void acquire(const void* address) {
  AnnotateHappensAfter(__FILE__, __LINE__, address);
}

/// Gives what the thread ran until now. A thread begins in our code, and has to end there.
inline code switch_to(code next) {
  thread_local code current = code::ours;
  if (next == current) {
    return current;
  }
  if (next == code::caf) {
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__); // Reads too.
    AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
  } else {
    AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  }
  return std::exchange(current, next);
}

#else

inline void release(const void* /*address*/) {}
inline void acquire(const void* /*address*/) {}
inline code switch_to(code next) {
  return next;
}

#endif

/// Switches until the end of a scope.
class scope {
public:
  explicit scope(code inside) : outside_(switch_to(inside)) {}
  scope(const scope&) = delete;
  scope& operator=(const scope&) = delete;
  ~scope() { switch_to(outside_); }

private:
  code outside_;
};

} // namespace gpubridge::net::tsan
