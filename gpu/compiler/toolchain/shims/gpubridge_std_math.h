#ifndef __gpubridge_std_math_h
#define __gpubridge_std_math_h
// clang-format off

#include <gpubridge_overloads.h>

// As templates, these yield to a source's own.
template <class _Number> __gpubridge_if_numbers<_Number, _Number, int> fpclassify(_Number __x) {
  const double __least = sizeof(_Number) == sizeof(float) ? 1.1754943508222875e-38 : 2.2250738585072014e-308;
  return isnan(__x) ? 0 : isinf(__x) ? 1 : __x == 0 ? 2 : fabs(double(__x)) < __least ? 3 : 4;
}

template <class _Number> __gpubridge_if_numbers<_Number, _Number, bool> isnormal(_Number __x) {
  return fpclassify(__x) == 4;
}

#define __gpubridge_each(_Name, _Test) \
  template <class _First, class _Second> \
  __gpubridge_if_numbers<_First, _Second, bool> _Name(_First __first, _Second __second) { \
    const double __x = __first; \
    const double __y = __second; \
    return _Test; \
  }
__gpubridge_each(isgreater, __x > __y) __gpubridge_each(isgreaterequal, __x >= __y)
__gpubridge_each(isless, __x < __y) __gpubridge_each(islessequal, __x <= __y)
__gpubridge_each(islessgreater, __x < __y || __x > __y)
__gpubridge_each(isunordered, __x != __x || __y != __y)
#undef __gpubridge_each

namespace std {
using ::fpclassify; using ::isgreater; using ::isgreaterequal; using ::isless; using ::islessequal;
using ::islessgreater; using ::isnormal; using ::isunordered;
using ::abs; using ::isfinite; using ::isinf; using ::isnan; using ::signbit; using ::acos;
using ::acosf; using ::acosh; using ::acoshf; using ::asin; using ::asinf; using ::asinh;
using ::asinhf; using ::atan; using ::atanf; using ::atan2; using ::atan2f; using ::atanh;
using ::atanhf; using ::cbrt; using ::cbrtf; using ::ceil; using ::ceilf; using ::copysign;
using ::copysignf; using ::cos; using ::cosf; using ::cosh; using ::coshf; using ::erf;
using ::erff; using ::erfc; using ::erfcf; using ::exp; using ::expf; using ::exp2; using ::exp2f;
using ::expm1; using ::expm1f; using ::fabs; using ::fabsf; using ::fdim; using ::fdimf;
using ::floor; using ::floorf; using ::fma; using ::fmaf; using ::fmax; using ::fmaxf; using ::fmin;
using ::fminf; using ::fmod; using ::fmodf; using ::frexp; using ::frexpf; using ::hypot;
using ::hypotf; using ::ilogb; using ::ilogbf; using ::ldexp; using ::ldexpf; using ::lgamma;
using ::lgammaf; using ::llrint; using ::llrintf; using ::llround; using ::llroundf; using ::log;
using ::logf; using ::log10; using ::log10f; using ::log1p; using ::log1pf; using ::log2;
using ::log2f; using ::logb; using ::logbf; using ::lrint; using ::lrintf; using ::lround;
using ::lroundf; using ::modf; using ::modff; using ::nan; using ::nanf; using ::nearbyint;
using ::nearbyintf; using ::nextafter; using ::nextafterf; using ::pow; using ::powf;
using ::remainder; using ::remainderf; using ::remquo; using ::remquof; using ::rint; using ::rintf;
using ::round; using ::roundf; using ::scalbln; using ::scalblnf; using ::scalbn; using ::scalbnf;
using ::sin; using ::sinf; using ::sinh; using ::sinhf; using ::sqrt; using ::sqrtf; using ::tan;
using ::tanf; using ::tanh; using ::tanhf; using ::tgamma; using ::tgammaf; using ::trunc;
using ::truncf;
} // namespace std

#endif
