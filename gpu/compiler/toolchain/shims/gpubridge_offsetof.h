#ifndef __gpubridge_offsetof_h
#define __gpubridge_offsetof_h

#ifndef offsetof
#define offsetof(_Type, _Member) ((size_t)__INTADDR__(&((_Type*)0)->_Member))
#endif

// With this macro, libcu++ takes the type for its own.
#define _GCC_MAX_ALIGN_T
struct max_align_t {
  long long __integer;
  alignas(16) char __long_double[16];
};

#endif
