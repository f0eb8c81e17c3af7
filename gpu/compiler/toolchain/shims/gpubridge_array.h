#ifndef __gpubridge_array_h
#define __gpubridge_array_h

// libcu++ gives an array of no elements the size of one. This class has the host's layout.

#include <cuda/std/array>
#include <gpubridge_classes.h>
#include <iterator>
#include <type_traits>
#include <utility>

// clang-format off
namespace std {

#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 2 // Later, libcu++ declares them.
template <class _Tuple> struct tuple_size;
template <size_t _Index, class _Tuple> struct tuple_element;
#endif

template <class _Value, size_t _Size> struct __array_storage { typedef _Value type[_Size]; };
template <class _Value> struct __array_storage<_Value, 0> {
  struct type { constexpr operator _Value*() const { return nullptr; } };
};

template <class _Value, size_t _Size>
struct array {
  using value_type = _Value;
  using size_type = size_t;
  using difference_type = ptrdiff_t;
  using reference = _Value&;
  using const_reference = const _Value&;
  using pointer = _Value*;
  using const_pointer = const _Value*;
  using iterator = _Value*;
  using const_iterator = const _Value*;
  using reverse_iterator = ::cuda::std::reverse_iterator<iterator>;
  using const_reverse_iterator = ::cuda::std::reverse_iterator<const_iterator>;

  typename __array_storage<_Value, _Size>::type __values;

  constexpr size_t size() const noexcept { return _Size; }
  constexpr size_t max_size() const noexcept { return _Size; }
  constexpr bool empty() const noexcept { return _Size == 0; }

#define __gpubridge_each(_Head, _Result, _Value) \
  __gpubridge_constexpr _Result _Head { return _Result(_Value); } \
  constexpr const_##_Result _Head const { return const_##_Result(_Value); }
  __gpubridge_each(data(), pointer, __values)
  __gpubridge_each(begin(), iterator, data())
  __gpubridge_each(end(), iterator, data() + _Size)
  __gpubridge_each(rbegin(), reverse_iterator, end())
  __gpubridge_each(rend(), reverse_iterator, begin())
  __gpubridge_each(operator[](size_t __index), reference, data()[__index])
  __gpubridge_each(at(size_t __index), reference, data()[__index + 1 <= _Size ? __index : (__trap(), 0)])
  __gpubridge_each(front(), reference, *data())
  __gpubridge_each(back(), reference, *(end() - 1))
#undef __gpubridge_each

  constexpr const_iterator cbegin() const { return begin(); }
  constexpr const_iterator cend() const { return end(); }
  constexpr const_reverse_iterator crbegin() const { return rbegin(); }
  constexpr const_reverse_iterator crend() const { return rend(); }

  __gpubridge_constexpr void fill(const _Value& __value) {
    for (_Value& __each : *this) __each = __value;
  }

  __gpubridge_constexpr void swap(array& __other) {
    using ::cuda::std::swap;
    for (size_t __i = 0; __i != _Size; ++__i) swap((*this)[__i], __other[__i]);
  }

  __gpubridge_constexpr operator ::cuda::std::array<_Value, _Size>() const {
    ::cuda::std::array<_Value, _Size> __same{};
    for (size_t __i = 0; __i != _Size; ++__i) __same[__i] = (*this)[__i];
    return __same;
  }

  // To a span of this extent.
#define __gpubridge_each(_Const) \
  template <template <class, size_t> class _Span, class _Seen, ::cuda::std::enable_if_t< \
      _Span<_Seen, _Size>::extent == _Size && ::cuda::std::is_convertible<_Const _Value(*)[], _Seen(*)[]>::value, int> = 0> \
  __gpubridge_constexpr operator _Span<_Seen, _Size>() _Const { return _Span<_Seen, _Size>(data(), _Size); }
  __gpubridge_each() __gpubridge_each(const)
#undef __gpubridge_each

  friend __gpubridge_constexpr bool operator==(const array& __x, const array& __y) {
    for (size_t __i = 0; __i != _Size; ++__i) if (!(__x[__i] == __y[__i])) return false;
    return true;
  }

  friend __gpubridge_constexpr bool operator<(const array& __x, const array& __y) {
    for (size_t __i = 0; __i != _Size; ++__i) {
      if (__x[__i] < __y[__i]) return true;
      if (__y[__i] < __x[__i]) return false;
    }
    return false;
  }

  friend constexpr bool operator!=(const array& __x, const array& __y) { return !(__x == __y); }
  friend constexpr bool operator>(const array& __x, const array& __y) { return __y < __x; }
  friend constexpr bool operator<=(const array& __x, const array& __y) { return !(__y < __x); }
  friend constexpr bool operator>=(const array& __x, const array& __y) { return !(__x < __y); }
};

#define __gpubridge_each(_Const, _Reference) \
  template <size_t _Index, class _Value, size_t _Size> \
  constexpr _Const _Value _Reference get(_Const array<_Value, _Size> _Reference __all) noexcept { \
    static_assert(_Index < _Size, "the index is outside the array"); \
    return static_cast<_Const _Value _Reference>(__all.__values[_Index]); \
  }
__gpubridge_each(, &) __gpubridge_each(const, &) __gpubridge_each(, &&) __gpubridge_each(const, &&)
#undef __gpubridge_each

// An unqualified call finds these through its argument.
using ::cuda::std::begin; using ::cuda::std::end; using ::cuda::std::get; using ::cuda::std::swap;

#if __cplusplus >= 201703L
template <class _Value, class... _Rest> array(_Value, _Rest...) -> array<_Value, 1 + sizeof...(_Rest)>;

template <class _Value, size_t... _Index>
constexpr array<::cuda::std::remove_cv_t<_Value>, sizeof...(_Index)>
__array_of(_Value* __values, ::cuda::std::index_sequence<_Index...>) { return {{__values[_Index]...}}; }

template <class _Value, size_t _Size> constexpr auto to_array(const _Value (&__values)[_Size]) {
  return ::std::__array_of(__values, ::cuda::std::make_index_sequence<_Size>());
}
#endif

} // namespace std

#define __gpubridge_each(_Const) \
  template <class _Value, size_t _Size> struct tuple_size<_Const ::std::array<_Value, _Size>> \
      : ::cuda::std::integral_constant<size_t, _Size> {}; \
  template <size_t _Index, class _Value, size_t _Size> \
  struct tuple_element<_Index, _Const ::std::array<_Value, _Size>> { typedef _Const _Value type; };
namespace std { __gpubridge_each() __gpubridge_each(const) }
namespace cuda { namespace std { __gpubridge_each() } }
#undef __gpubridge_each
// clang-format on

#endif
