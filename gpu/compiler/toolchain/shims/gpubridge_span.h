#ifndef __gpubridge_span_h
#define __gpubridge_span_h

// A span of an array has that array's extent.

#include <gpubridge_classes.h>

// clang-format off
#if __cplusplus >= 201703L && defined(_LIBCUDACXX_BEGIN_NAMESPACE_STD)
_LIBCUDACXX_BEGIN_NAMESPACE_STD
template <class _Value, size_t _Size> span(::std::array<_Value, _Size>&) -> span<_Value, _Size>;
template <class _Value, size_t _Size> span(const ::std::array<_Value, _Size>&) -> span<const _Value, _Size>;
_LIBCUDACXX_END_NAMESPACE_STD
#endif
// clang-format on

#endif
