// NVRTC has each math function for float and for double. C++ also takes integers and mixed types,
// and computes those as double. Every source gets this, as without it fmax(0, 1.5f) still compiles,
// but to another type.
#ifndef __gpubridge_overloads_h
#define __gpubridge_overloads_h
// clang-format off

// NVRTC's own pow(float, int) gives a float, and its isnan an int. They cannot be removed, so
// these names lead elsewhere. The prefix is taken off again wherever a name is shown.
#ifndef __gpubridge_nvrtc_functions
#define __gpubridge_each(_Name) \
  __forceinline__ bool __as_nvcc_##_Name(float __x) { return ::_Name(__x); } \
  __forceinline__ bool __as_nvcc_##_Name(double __x) { return ::_Name(__x); }
__gpubridge_each(isfinite) __gpubridge_each(isinf) __gpubridge_each(isnan) __gpubridge_each(signbit)
#undef __gpubridge_each
__forceinline__ float __as_nvcc_pow(float __x, float __y) { return ::pow(__x, __y); }
__forceinline__ double __as_nvcc_pow(double __x, double __y) { return ::pow(__x, __y); }
#define isfinite __as_nvcc_isfinite
#define isinf __as_nvcc_isinf
#define isnan __as_nvcc_isnan
#define signbit __as_nvcc_signbit
#define pow __as_nvcc_pow
#endif

template <class _Number, class _Result> struct __gpubridge_integer {};
template <class _Number, class _Result> struct __gpubridge_number : __gpubridge_integer<_Number, _Result> {};
template <class _Result> struct __gpubridge_number<float, _Result> { typedef _Result type; };
template <class _Result> struct __gpubridge_number<double, _Result> { typedef _Result type; };

#define __gpubridge_each(_Type) \
  template <class _Result> struct __gpubridge_integer<_Type, _Result> { typedef _Result type; };
__gpubridge_each(bool) __gpubridge_each(char) __gpubridge_each(signed char)
__gpubridge_each(unsigned char) __gpubridge_each(wchar_t) __gpubridge_each(char16_t)
__gpubridge_each(char32_t) __gpubridge_each(short) __gpubridge_each(unsigned short)
__gpubridge_each(int) __gpubridge_each(unsigned) __gpubridge_each(long)
__gpubridge_each(unsigned long) __gpubridge_each(long long) __gpubridge_each(unsigned long long)
#undef __gpubridge_each

template <class _Number, class _Result = double>
using __gpubridge_if_integer = typename __gpubridge_integer<_Number, _Result>::type;
template <class _First, class _Second, class _Result = double>
using __gpubridge_if_numbers =
    typename __gpubridge_number<_First, typename __gpubridge_number<_Second, _Result>::type>::type;

#ifndef __gpubridge_nvrtc_functions

#define __gpubridge_giving(_Result, _Name) \
  template <class _Number> __gpubridge_if_integer<_Number, _Result> _Name(_Number __x) { \
    return ::_Name(double(__x)); \
  }
#define __gpubridge_each(_Name) __gpubridge_giving(double, _Name)
__gpubridge_each(acos) __gpubridge_each(acosh) __gpubridge_each(asin) __gpubridge_each(asinh)
__gpubridge_each(atan) __gpubridge_each(atanh) __gpubridge_each(cbrt) __gpubridge_each(ceil)
__gpubridge_each(cos) __gpubridge_each(cosh) __gpubridge_each(erf) __gpubridge_each(erfc)
__gpubridge_each(exp) __gpubridge_each(exp2) __gpubridge_each(expm1) __gpubridge_each(fabs)
__gpubridge_each(floor) __gpubridge_each(lgamma) __gpubridge_each(log) __gpubridge_each(log10)
__gpubridge_each(log1p) __gpubridge_each(log2) __gpubridge_each(logb) __gpubridge_each(nearbyint)
__gpubridge_each(rint) __gpubridge_each(round) __gpubridge_each(sin) __gpubridge_each(sinh)
__gpubridge_each(sqrt) __gpubridge_each(tan) __gpubridge_each(tanh) __gpubridge_each(tgamma)
__gpubridge_each(trunc)
__gpubridge_giving(int, ilogb) __gpubridge_giving(long, lrint) __gpubridge_giving(long, lround)
__gpubridge_giving(long long, llrint) __gpubridge_giving(long long, llround)
__gpubridge_giving(bool, isfinite) __gpubridge_giving(bool, isinf) __gpubridge_giving(bool, isnan)
__gpubridge_giving(bool, signbit)
#undef __gpubridge_each
#undef __gpubridge_giving

#define __gpubridge_each(_Name) \
  template <class _First, class _Second> \
  __gpubridge_if_numbers<_First, _Second> _Name(_First __x, _Second __y) { \
    return ::_Name(double(__x), double(__y)); \
  }
__gpubridge_each(atan2) __gpubridge_each(copysign) __gpubridge_each(fdim) __gpubridge_each(fmax)
__gpubridge_each(fmin) __gpubridge_each(fmod) __gpubridge_each(hypot) __gpubridge_each(nextafter)
__gpubridge_each(pow) __gpubridge_each(remainder)
#undef __gpubridge_each

#define __gpubridge_each(_Name, _Other) \
  template <class _Number> __gpubridge_if_integer<_Number> _Name(_Number __x, _Other __y) { \
    return ::_Name(double(__x), __y); \
  }
__gpubridge_each(frexp, int*) __gpubridge_each(ldexp, int) __gpubridge_each(scalbln, long)
__gpubridge_each(scalbn, int)
#undef __gpubridge_each

template <class _First, class _Second>
__gpubridge_if_numbers<_First, _Second> remquo(_First __x, _Second __y, int* __quotient) {
  return ::remquo(double(__x), double(__y), __quotient);
}

template <class _First, class _Second, class _Third>
__gpubridge_if_numbers<_First, _Second, __gpubridge_if_numbers<_Third, _Third>>
fma(_First __x, _Second __y, _Third __z) {
  return ::fma(double(__x), double(__y), double(__z));
}

#endif
#endif
