#ifndef __gpubridge_classes_h
#define __gpubridge_classes_h

// The classes that libcu++ lays out otherwise than the host. Declaring them hides libcu++'s, which
// any of its headers may bring along.

#if __cplusplus >= 201402L
#define __gpubridge_constexpr constexpr
#else
#define __gpubridge_constexpr
#endif

// clang-format off
namespace std {
template <class _Value, size_t _Size> struct array;
template <class _Value> struct atomic;
template <class _Part> class complex;
template <class... _Types> class tuple;

template <size_t _Size, size_t _Alignment = 16> struct aligned_storage {
  struct type { alignas(_Alignment) unsigned char __data[_Size]; };
};
template <size_t _Size, size_t _Alignment = 16> using aligned_storage_t = typename aligned_storage<_Size, _Alignment>::type;
} // namespace std
// clang-format on

#endif
