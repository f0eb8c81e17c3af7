#ifndef __gpubridge_complex_h
#define __gpubridge_complex_h

// libcu++ aligns a complex number to its size, and the host to its part's. This class has the
// host's layout, and leaves the arithmetic to libcu++.

#include <gpubridge_classes.h>

// clang-format off
namespace std {

template <class _Part>
class complex {
public:
  using value_type = _Part;

  constexpr complex(const _Part& __re = _Part(), const _Part& __im = _Part())
      : __real_part(__re), __imag_part(__im) {}

  template <class _Other, ::cuda::std::enable_if_t<(sizeof(_Other) <= sizeof(_Part)), int> = 0>
  constexpr complex(const complex<_Other>& __z) : __real_part(__z.real()), __imag_part(__z.imag()) {}

  template <class _Other, ::cuda::std::enable_if_t<(sizeof(_Other) > sizeof(_Part)), int> = 0>
  explicit constexpr complex(const complex<_Other>& __z)
      : __real_part(__z.real()), __imag_part(__z.imag()) {}

  constexpr complex(const ::cuda::std::complex<_Part>& __z)
      : __real_part(__z.real()), __imag_part(__z.imag()) {}

  constexpr operator ::cuda::std::complex<_Part>() const { return {__real_part, __imag_part}; }

  constexpr _Part real() const { return __real_part; }
  constexpr _Part imag() const { return __imag_part; }
  __gpubridge_constexpr void real(_Part __x) { __real_part = __x; }
  __gpubridge_constexpr void imag(_Part __x) { __imag_part = __x; }

  template <class _Other>
  __gpubridge_constexpr complex& operator=(const complex<_Other>& __z) {
    return *this = complex(__z);
  }

#define __gpubridge_each(_Sign, _Assignment) \
  __gpubridge_constexpr complex& operator _Assignment(const _Part& __x) { \
    return *this = *this _Sign __x; \
  } \
  template <class _Other> \
  __gpubridge_constexpr complex& operator _Assignment(const complex<_Other>& __z) { \
    return *this = *this _Sign complex(__z); \
  }
  __gpubridge_each(+, +=) __gpubridge_each(-, -=) __gpubridge_each(*, *=) __gpubridge_each(/, /=)
#undef __gpubridge_each

private:
  _Part __real_part;
  _Part __imag_part;
};

template <class _Part>
constexpr ::cuda::std::complex<_Part> __for_cuda(const complex<_Part>& __z) {
  return {__z.real(), __z.imag()};
}

#define __gpubridge_each(_Result, _Sign) \
  template <class _Part> \
  constexpr _Result operator _Sign(const complex<_Part>& __x, const complex<_Part>& __y) { \
    return ::std::__for_cuda(__x) _Sign ::std::__for_cuda(__y); \
  } \
  template <class _Part> \
  constexpr _Result operator _Sign(const complex<_Part>& __x, const _Part& __y) { \
    return ::std::__for_cuda(__x) _Sign __y; \
  } \
  template <class _Part> \
  constexpr _Result operator _Sign(const _Part& __x, const complex<_Part>& __y) { \
    return __x _Sign ::std::__for_cuda(__y); \
  }
__gpubridge_each(complex<_Part>, +) __gpubridge_each(complex<_Part>, -)
__gpubridge_each(complex<_Part>, *) __gpubridge_each(complex<_Part>, /)
__gpubridge_each(bool, ==) __gpubridge_each(bool, !=)
#undef __gpubridge_each

template <class _Part> constexpr complex<_Part> operator+(const complex<_Part>& __z) { return __z; }
template <class _Part> constexpr complex<_Part> operator-(const complex<_Part>& __z) {
  return {-__z.real(), -__z.imag()};
}

// These also take a real number.
#define __gpubridge_each(_Result, _Name) \
  template <class _Part> constexpr _Result _Name(const complex<_Part>& __z) { \
    return ::cuda::std::_Name(::std::__for_cuda(__z)); \
  } \
  template <class _Number, class = ::cuda::std::enable_if_t<::cuda::std::is_arithmetic<_Number>::value>, \
            class _Part = decltype(::cuda::std::real(_Number()))> \
  constexpr _Result _Name(_Number __x) { return ::cuda::std::_Name(__x); }
__gpubridge_each(_Part, real) __gpubridge_each(_Part, imag) __gpubridge_each(_Part, arg)
__gpubridge_each(_Part, norm) __gpubridge_each(complex<_Part>, conj)
__gpubridge_each(complex<_Part>, proj)
#undef __gpubridge_each

#define __gpubridge_each(_Name) \
  template <class _Part> complex<_Part> _Name(const complex<_Part>& __z) { \
    return ::cuda::std::_Name(::std::__for_cuda(__z)); \
  }
__gpubridge_each(acos) __gpubridge_each(acosh) __gpubridge_each(asin) __gpubridge_each(asinh)
__gpubridge_each(atan) __gpubridge_each(atanh) __gpubridge_each(cos) __gpubridge_each(cosh)
__gpubridge_each(exp) __gpubridge_each(log) __gpubridge_each(log10) __gpubridge_each(sin)
__gpubridge_each(sinh) __gpubridge_each(sqrt) __gpubridge_each(tan) __gpubridge_each(tanh)
#undef __gpubridge_each

template <class _Part> _Part abs(const complex<_Part>& __z) {
  return ::cuda::std::abs(::std::__for_cuda(__z));
}

template <class _Part> complex<_Part> polar(const _Part& __length, const _Part& __angle = _Part()) {
  return ::cuda::std::polar(__length, __angle);
}

template <class _Base, class _Power>
using __complex_power = complex<typename decltype(::cuda::std::pow(_Base(), _Power()))::value_type>;

template <class _Part, class _Other>
__complex_power<::cuda::std::complex<_Part>, ::cuda::std::complex<_Other>>
pow(const complex<_Part>& __x, const complex<_Other>& __y) {
  return ::cuda::std::pow(::std::__for_cuda(__x), ::std::__for_cuda(__y));
}

template <class _Part, class _Number>
__complex_power<::cuda::std::complex<_Part>, _Number>
pow(const complex<_Part>& __x, const _Number& __y) {
  return ::cuda::std::pow(::std::__for_cuda(__x), __y);
}

template <class _Number, class _Part>
__complex_power<_Number, ::cuda::std::complex<_Part>>
pow(const _Number& __x, const complex<_Part>& __y) {
  return ::cuda::std::pow(__x, ::std::__for_cuda(__y));
}

} // namespace std

// clang-format on

#endif
