#ifndef __gpubridge_complex_h
#define __gpubridge_complex_h

// A name that std has for real numbers hides libcu++'s, so these lead on. They are less special
// than those, which an unqualified call also finds.
namespace std {

#define __gpubridge_each(_Name) \
  template <class _Complex, class = typename _Complex::value_type> \
  auto _Name(const _Complex& __z) -> decltype(::cuda::std::_Name(__z)) { \
    return ::cuda::std::_Name(__z); \
  }
__gpubridge_each(abs) __gpubridge_each(acos) __gpubridge_each(acosh) __gpubridge_each(asin)
__gpubridge_each(asinh) __gpubridge_each(atan) __gpubridge_each(atanh) __gpubridge_each(cos)
__gpubridge_each(cosh) __gpubridge_each(exp) __gpubridge_each(log) __gpubridge_each(log10)
__gpubridge_each(sin) __gpubridge_each(sinh) __gpubridge_each(sqrt) __gpubridge_each(tan)
__gpubridge_each(tanh)
#undef __gpubridge_each

template <class _Base, class _Power, class = typename decltype(_Base() * _Power())::value_type>
auto pow(const _Base& __x, const _Power& __y) -> decltype(::cuda::std::pow(__x, __y)) {
  return ::cuda::std::pow(__x, __y);
}

} // namespace std

#endif
