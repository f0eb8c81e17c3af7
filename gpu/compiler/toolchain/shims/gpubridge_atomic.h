#ifndef __gpubridge_atomic_h
#define __gpubridge_atomic_h

// libcu++ widens an atomic of fewer than four bytes, and adds a lock to one of more than eight.
// These classes have the host's layout.

#include <cuda/std/atomic>
#include <gpubridge_classes.h>
#include <type_traits>

// clang-format off
#ifndef ATOMIC_FLAG_INIT
#define ATOMIC_FLAG_INIT {false}
#endif

namespace std {

// Its operations change the word that it lies in. All of them are sequentially consistent.
template <class _Value>
struct __atomic_bytes {
  using value_type = _Value;
  using __order = ::cuda::std::memory_order;

  __atomic_bytes() = default;
  constexpr __atomic_bytes(_Value __given) noexcept : __value(__given) {}
  __atomic_bytes(const __atomic_bytes&) = delete;
  __atomic_bytes& operator=(const __atomic_bytes&) = delete;

  // Gives the value from before.
  template <class _Change> _Value __update(_Change __change) const volatile {
    static_assert(sizeof(_Value) < 3, "the device has no atomic operations of this size");
    const size_t __offset = size_t(&__value) % 4;
    unsigned* const __word = (unsigned*)((const volatile char*)&__value - __offset);
    __threadfence_system();
    for (unsigned __seen = *(volatile unsigned*)__word;;) {
      _Value __old;
      memcpy(&__old, (char*)&__seen + __offset, sizeof(_Value));
      const _Value __new = __change(__old);
      unsigned __wanted = __seen;
      memcpy((char*)&__wanted + __offset, &__new, sizeof(_Value));
      const unsigned __found = atomicCAS_system(__word, __seen, __wanted);
      if (__found == __seen) return __threadfence_system(), __old;
      __seen = __found;
    }
  }

  bool is_lock_free() const volatile { return sizeof(_Value) < 3; }
  _Value load(__order = {}) const volatile { return __update([](_Value __x) { return __x; }); }
  _Value exchange(_Value __y, __order = {}) volatile { return __update([=](_Value) { return __y; }); }
  void store(_Value __y, __order = {}) volatile { exchange(__y); }
  operator _Value() const volatile { return load(); }
  _Value operator=(_Value __y) volatile { return store(__y), __y; }

  bool compare_exchange_strong(_Value& __expected, _Value __y, __order = {}, __order = {}) volatile {
    bool __is_same = false;
    __expected = __update([&](_Value __x) {
      unsigned __first = 0, __second = 0;
      memcpy(&__first, &__x, sizeof(_Value));
      memcpy(&__second, &__expected, sizeof(_Value));
      return (__is_same = __first == __second) ? __y : __x;
    });
    return __is_same;
  }

  bool compare_exchange_weak(_Value& __expected, _Value __y, __order = {}, __order = {}) volatile {
    return compare_exchange_strong(__expected, __y);
  }

#define __gpubridge_each(_Name, _Sign) \
  _Value _Name(_Value __y, __order = {}) volatile { return __update([=](_Value __x) { return _Value(__x _Sign __y); }); } \
  _Value operator _Sign##=(_Value __y) volatile { return _Value(_Name(__y) _Sign __y); }
  __gpubridge_each(fetch_add, +) __gpubridge_each(fetch_sub, -) __gpubridge_each(fetch_and, &)
  __gpubridge_each(fetch_or, |) __gpubridge_each(fetch_xor, ^)
#undef __gpubridge_each

  _Value operator++() volatile { return *this += 1; }
  _Value operator--() volatile { return *this -= 1; }
  _Value operator++(int) volatile { return fetch_add(1); }
  _Value operator--(int) volatile { return fetch_sub(1); }

  alignas(sizeof(_Value) == 2 || sizeof(_Value) == 16 ? sizeof(_Value) : 1) alignas(_Value) _Value __value;
};

template <class _Value>
using __atomic_for = ::cuda::std::conditional_t<sizeof(_Value) == 4 || sizeof(_Value) == 8,
                                                ::cuda::std::atomic<_Value>, __atomic_bytes<_Value>>;

template <class _Value>
struct atomic : __atomic_for<_Value> {
  atomic() = default;
  constexpr atomic(_Value __given) noexcept : __atomic_for<_Value>(__given) {}
  atomic& operator=(const atomic&) = delete;
  _Value operator=(_Value __given) { return this->store(__given), __given; }
  _Value operator=(_Value __given) volatile { return this->store(__given), __given; }
};

struct atomic_flag {
  atomic_flag() = default;
  constexpr atomic_flag(bool __given) noexcept : __is_set(__given) {}
  bool test(::cuda::std::memory_order = {}) const volatile { return __is_set.load(); }
  bool test_and_set(::cuda::std::memory_order = {}) volatile { return __is_set.exchange(true); }
  void clear(::cuda::std::memory_order = {}) volatile { __is_set.store(false); }

  __atomic_bytes<bool> __is_set;
};

using atomic_bool = atomic<bool>; using atomic_char = atomic<char>;
using atomic_schar = atomic<signed char>; using atomic_uchar = atomic<unsigned char>;
using atomic_short = atomic<short>; using atomic_ushort = atomic<unsigned short>;
using atomic_int = atomic<int>; using atomic_uint = atomic<unsigned>;
using atomic_long = atomic<long>; using atomic_ulong = atomic<unsigned long>;
using atomic_llong = atomic<long long>; using atomic_ullong = atomic<unsigned long long>;
using atomic_char16_t = atomic<char16_t>; using atomic_size_t = atomic<size_t>;

#define __gpubridge_each(_Name) using atomic_##_Name##_t = atomic<::cuda::std::_Name##_t>; \
                                using atomic_u##_Name##_t = atomic<::cuda::std::u##_Name##_t>;
__gpubridge_each(int8) __gpubridge_each(int16) __gpubridge_each(int32) __gpubridge_each(int64)
__gpubridge_each(int_least8) __gpubridge_each(int_least16) __gpubridge_each(int_fast8)
#undef __gpubridge_each

} // namespace std
// clang-format on

#endif
