// nvcc reads this before all else. Device code may call the `constexpr` functions of the standard
// library, which use built-ins of gcc and functions that throw. nvcc has neither for a device, and
// would silently drop each call, so they are supplied here. Only the device's pass ever runs.
// clang-format off
#pragma GCC system_header

#define __builtin_isgreater(x, y) ((x) > (y))
#define __builtin_isgreaterequal(x, y) ((x) >= (y))
#define __builtin_isless(x, y) ((x) < (y))
#define __builtin_islessequal(x, y) ((x) <= (y))
#define __builtin_islessgreater(x, y) ((x) < (y) || (x) > (y))
#define __builtin_isunordered(x, y) ((x) != (x) || (y) != (y))
#define __builtin_fpclassify(nan, infinite, normal, subnormal, zero, x) \
  ((x) != (x) ? nan : (x) == 0 ? zero : (x) - (x) != 0 ? infinite : \
   ((x) < 0 ? -(x) : (x)) < (sizeof(x) == 4 ? __FLT_MIN__ : double(__DBL_MIN__)) ? subnormal : normal)
#define __builtin_isnormal(x) __builtin_fpclassify(0, 0, 1, 0, 0, x)

#define __gpubridge_both __attribute__((host)) __attribute__((device)) inline

// What the library would throw ends the kernel.
namespace std {
__attribute__((noreturn)) __gpubridge_both void __gpubridge_trap() { for (;;) asm volatile("trap;"); }
__gpubridge_both void __throw_bad_optional_access();
__gpubridge_both void __throw_bad_variant_access(const char*);
__gpubridge_both void __throw_bad_variant_access(bool);
}
#define _GLIBCXX_THROW_OR_ABORT(...) (::std::__gpubridge_trap())
#if __has_include(<bits/functexcept.h>)
#include <bits/functexcept.h>
#define __throw_out_of_range_fmt(...) __gpubridge_trap()
#endif

#if __GNUC__ >= 9
namespace __gpubridge {
typedef unsigned long long __word;
typedef const unsigned char* __bytes;

__gpubridge_both int __ones(__word __x) { int __n; asm("popc.b64 %0, %1;" : "=r"(__n) : "l"(__x)); return __n; }
__gpubridge_both int __leading(__word __x) { int __n; asm("clz.b64 %0, %1;" : "=r"(__n) : "l"(__x)); return __n; }

__gpubridge_both __SIZE_TYPE__ __length(const char* __text) {
  __SIZE_TYPE__ __n = 0;
  while (__text[__n] != 0) ++__n;
  return __n;
}

__gpubridge_both int __compare(__bytes __x, __bytes __y, __SIZE_TYPE__ __n) {
  for (; __n != 0; --__n, ++__x, ++__y) if (*__x != *__y) return *__x - *__y;
  return 0;
}

__gpubridge_both void* __find(__bytes __x, unsigned char __wanted, __SIZE_TYPE__ __n) {
  for (; __n != 0; --__n, ++__x) if (*__x == __wanted) return (void*)__x;
  return nullptr;
}

__gpubridge_both void* __move(unsigned char* __to, __bytes __from, __SIZE_TYPE__ __n) {
  if (__to < __from) for (__SIZE_TYPE__ __i = 0; __i < __n; ++__i) __to[__i] = __from[__i];
  else while (__n-- != 0) __to[__n] = __from[__n];
  return __to;
}

template <class _Number>
__gpubridge_both __uint128_t __size_of(_Number __x) { return __x < 0 ? -__uint128_t(__x) : __uint128_t(__x); }

template <class _First, class _Second, class _Result>
__gpubridge_both bool __multiply(_First __x, _Second __y, _Result* __result) {
  const __uint128_t __size = __size_of(__x) * __size_of(__y);
  const bool __is_negative = (__x < 0) != (__y < 0) && __size != 0;
  *__result = _Result(__is_negative ? -__size : __size);
  return __size_of(*__result) != __size || (*__result < 0) != __is_negative ||
         (sizeof __x + sizeof __y > 16 && __x != 0 && __size / __size_of(__x) != __size_of(__y));
}
}

// In a constant expression the built-in itself serves.
#define __gpubridge_supply(_Result, _Name, _Parameters, _Arguments, ...) \
  constexpr _Result __gpubridge_##_Name _Parameters noexcept { \
    return __builtin_is_constant_evaluated() ? __builtin_##_Name _Arguments : __VA_ARGS__; \
  }
#define __gpubridge_each(_Ending, _Type) \
  __gpubridge_supply(int, popcount##_Ending, (_Type __x), (__x), __gpubridge::__ones(__x)) \
  __gpubridge_supply(int, ffs##_Ending, (_Type __x), (__x), __x == 0 ? 0 : __gpubridge::__ones(__x ^ (__x - 1))) \
  __gpubridge_supply(int, ctz##_Ending, (_Type __x), (__x), __gpubridge::__ones(~__x & (__x - 1))) \
  __gpubridge_supply(int, clz##_Ending, (_Type __x), (__x), __gpubridge::__leading(__x) - int(64 - 8 * sizeof __x))
__gpubridge_each(, unsigned) __gpubridge_each(l, unsigned long) __gpubridge_each(ll, __gpubridge::__word)
__gpubridge_supply(__SIZE_TYPE__, strlen, (const char* __x), (__x), __gpubridge::__length(__x))
__gpubridge_supply(int, memcmp, (const void* __x, const void* __y, __SIZE_TYPE__ __n), (__x, __y, __n),
                   __gpubridge::__compare(__gpubridge::__bytes(__x), __gpubridge::__bytes(__y), __n))
__gpubridge_supply(void*, memchr, (const void* __x, int __wanted, __SIZE_TYPE__ __n), (__x, __wanted, __n),
                   __gpubridge::__find(__gpubridge::__bytes(__x), __wanted, __n))
__gpubridge_supply(void*, memmove, (void* __to, const void* __from, __SIZE_TYPE__ __n), (__to, __from, __n),
                   __gpubridge::__move((unsigned char*)__to, __gpubridge::__bytes(__from), __n))

template <class _First, class _Second, class _Result>
constexpr bool __gpubridge_mul_overflow(_First __x, _Second __y, _Result* __result) noexcept {
  return __builtin_is_constant_evaluated() ? __builtin_mul_overflow(__x, __y, __result)
                                           : __gpubridge::__multiply(__x, __y, __result);
}

#define __builtin_popcount(...) __gpubridge_popcount(__VA_ARGS__)
#define __builtin_popcountl(...) __gpubridge_popcountl(__VA_ARGS__)
#define __builtin_popcountll(...) __gpubridge_popcountll(__VA_ARGS__)
#define __builtin_ffs(...) __gpubridge_ffs(__VA_ARGS__)
#define __builtin_ffsl(...) __gpubridge_ffsl(__VA_ARGS__)
#define __builtin_ffsll(...) __gpubridge_ffsll(__VA_ARGS__)
#define __builtin_ctz(...) __gpubridge_ctz(__VA_ARGS__)
#define __builtin_ctzl(...) __gpubridge_ctzl(__VA_ARGS__)
#define __builtin_ctzll(...) __gpubridge_ctzll(__VA_ARGS__)
#define __builtin_clz(...) __gpubridge_clz(__VA_ARGS__)
#define __builtin_clzl(...) __gpubridge_clzl(__VA_ARGS__)
#define __builtin_clzll(...) __gpubridge_clzll(__VA_ARGS__)
#define __builtin_strlen(...) __gpubridge_strlen(__VA_ARGS__)
#define __builtin_memcmp(...) __gpubridge_memcmp(__VA_ARGS__)
#define __builtin_memchr(...) __gpubridge_memchr(__VA_ARGS__)
#define __builtin_memmove(...) __gpubridge_memmove(__VA_ARGS__)
#define __builtin_mul_overflow(...) __gpubridge_mul_overflow(__VA_ARGS__)
#undef __gpubridge_each
#undef __gpubridge_supply
#endif
#undef __gpubridge_both
