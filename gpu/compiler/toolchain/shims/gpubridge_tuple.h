#ifndef __gpubridge_tuple_h
#define __gpubridge_tuple_h

// libcu++ lays a tuple out from its first element, and the host from its last, with each element in
// the padding that the later ones leave. This class has the host's layout.

#include <cuda/std/tuple>
#include <functional>
#include <gpubridge_array.h>

// clang-format off
#define __gpubridge_forward(_Name) static_cast<decltype(_Name)&&>(_Name)

namespace std {

struct __from_values {};

template <class _Type> struct __takes_no_room : ::cuda::std::integral_constant<bool, __is_empty(_Type) && !__is_final(_Type)> {};
template <class _First, class... _Rest> struct __takes_no_room<tuple<_First, _Rest...>> : ::cuda::std::false_type {};

template <size_t _Index, class _Type, bool = __takes_no_room<_Type>::value>
struct __tuple_leaf {
  constexpr __tuple_leaf() : __value() {}
  template <class _Given>
  constexpr __tuple_leaf(__from_values, _Given&& __given) : __value(__gpubridge_forward(__given)) {}
  static constexpr _Type& __of(const __tuple_leaf& __leaf) { return const_cast<__tuple_leaf&>(__leaf).__value; }
  _Type __value;
};

template <size_t _Index, class _Type>
struct __tuple_leaf<_Index, _Type, true> : _Type {
  constexpr __tuple_leaf() : _Type() {}
  template <class _Given>
  constexpr __tuple_leaf(__from_values, _Given&& __given) : _Type(__gpubridge_forward(__given)) {}
  static constexpr _Type& __of(const __tuple_leaf& __leaf) { return const_cast<__tuple_leaf&>(__leaf); }
};

template <size_t _Index, class... _Types>
struct __tuple_rest {
  constexpr __tuple_rest() {}
  constexpr __tuple_rest(__from_values) {}
};

template <size_t _Index, class _First, class... _Rest>
struct __tuple_rest<_Index, _First, _Rest...> : __tuple_rest<_Index + 1, _Rest...>, __tuple_leaf<_Index, _First> {
  constexpr __tuple_rest() {}
  template <class _Given, class... _More>
  constexpr __tuple_rest(__from_values __tag, _Given&& __given, _More&&... __more)
      : __tuple_rest<_Index + 1, _Rest...>(__tag, __gpubridge_forward(__more)...),
        __tuple_leaf<_Index, _First>(__tag, __gpubridge_forward(__given)) {}
};

// An empty base at the end could not share its address with that of a nested tuple.
template <size_t _Index, class _Last>
struct __tuple_rest<_Index, _Last> : __tuple_leaf<_Index, _Last> {
  constexpr __tuple_rest() {}
  template <class _Given>
  constexpr __tuple_rest(__from_values __tag, _Given&& __given) : __tuple_leaf<_Index, _Last>(__tag, __gpubridge_forward(__given)) {}
};

template <size_t _Index, class _First, class... _Rest>
constexpr _First& __tuple_at(const __tuple_rest<_Index, _First, _Rest...>& __rest) {
  return __tuple_leaf<_Index, _First>::__of(__rest);
}

template <size_t _Index, class... _Types>
using __type_at = typename ::cuda::std::tuple_element<_Index, ::cuda::std::tuple<_Types...>>::type;

template <class _Type> constexpr size_t __index_among() { return 0; }
template <class _Type, class _First, class... _Rest> constexpr size_t __index_among() {
  return ::cuda::std::is_same<_Type, _First>::value ? 0 : 1 + ::std::__index_among<_Type, _Rest...>();
}

#define __gpubridge_each(_Const, _Reference) \
  template <size_t _Index, class... _Types> \
  constexpr _Const __type_at<_Index, _Types...> _Reference get(_Const tuple<_Types...> _Reference __all) noexcept { \
    return static_cast<_Const __type_at<_Index, _Types...> _Reference>(::std::__tuple_at<_Index>(__all.__elements())); \
  } \
  template <class _Type, class... _Types> \
  constexpr _Const _Type _Reference get(_Const tuple<_Types...> _Reference __all) noexcept { \
    return ::std::get<::std::__index_among<_Type, _Types...>()>(__gpubridge_forward(__all)); \
  }
__gpubridge_each(, &) __gpubridge_each(const, &) __gpubridge_each(, &&) __gpubridge_each(const, &&)
#undef __gpubridge_each
using ::cuda::std::get;

template <class _Type> struct __is_tuple_or_pair : ::cuda::std::false_type {};
template <class... _Types> struct __is_tuple_or_pair<tuple<_Types...>> : ::cuda::std::true_type {};
template <class... _Types> struct __is_tuple_or_pair<::cuda::std::tuple<_Types...>> : ::cuda::std::true_type {};
template <class _First, class _Second> struct __is_tuple_or_pair<::cuda::std::pair<_First, _Second>> : ::cuda::std::true_type {};

template <class _Tuple>
using __indices_of = ::cuda::std::make_index_sequence<::cuda::std::tuple_size<::cuda::std::decay_t<_Tuple>>::value>;

template <class... _Types>
class tuple : __tuple_rest<0, _Types...> {
  using __base = __tuple_rest<0, _Types...>;
  using __indices = ::cuda::std::make_index_sequence<sizeof...(_Types)>;

  template <class... _Given> static auto __takes(int)
      -> ::cuda::std::conjunction<::cuda::std::is_constructible<_Types, _Given>...>;
  template <class... _Given> static ::cuda::std::false_type __takes(long);

  template <class _Other, size_t... _Index> static auto __takes_parts(::cuda::std::index_sequence<_Index...>)
      -> decltype(__takes<decltype(::std::get<_Index>(::cuda::std::declval<_Other>()))...>(0));

  template <class _Other, class _Plain = ::cuda::std::decay_t<_Other>,
            class = ::cuda::std::enable_if_t<__is_tuple_or_pair<_Plain>::value && !::cuda::std::is_same<_Plain, tuple>::value>>
  static auto __converts() -> ::cuda::std::enable_if_t<
      decltype(__takes_parts<_Other>(__indices_of<_Other>()))::value &&
      !::cuda::std::disjunction<::cuda::std::integral_constant<bool, sizeof...(_Types) == 1 && ::cuda::std::is_constructible<_Types, _Other>::value>...>::value>;

  template <class _Other, size_t... _Index>
  constexpr tuple(::cuda::std::index_sequence<_Index...>, __from_values __tag, _Other&& __other)
      : __base(__tag, ::std::get<_Index>(__gpubridge_forward(__other))...) {}

  template <class _Other, size_t... _Index>
  __gpubridge_constexpr tuple& __assign(_Other&& __other, ::cuda::std::index_sequence<_Index...>) {
    static_assert(sizeof...(_Index) == sizeof...(_Types), "the tuples differ in size");
    const int __each[] = {0, (void(::std::get<_Index>(*this) = ::std::get<_Index>(__gpubridge_forward(__other))), 0)...};
    return (void)__each, *this;
  }

  template <size_t... _Index>
  __gpubridge_constexpr void __swap(tuple& __other, ::cuda::std::index_sequence<_Index...>) {
    using ::cuda::std::swap;
    const int __each[] = {0, (swap(::std::get<_Index>(*this), ::std::get<_Index>(__other)), 0)...};
    (void)__each;
  }

public:
  constexpr tuple() {}
  tuple(const tuple&) = default;
  tuple(tuple&&) = default;

  template <bool _HasAny = sizeof...(_Types) != 0, ::cuda::std::enable_if_t<_HasAny, int> = 0>
  constexpr tuple(const _Types&... __given) : __base(__from_values(), __given...) {}

  template <class... _Given, ::cuda::std::enable_if_t<
      sizeof...(_Given) == sizeof...(_Types) &&
      !::cuda::std::conjunction<::cuda::std::is_same<::cuda::std::decay_t<_Given>, tuple>...>::value, int> = 0,
      ::cuda::std::enable_if_t<decltype(__takes<_Given...>(0))::value, int> = 0>
  constexpr tuple(_Given&&... __given) : __base(__from_values(), __gpubridge_forward(__given)...) {}

  template <class _Other, class = decltype(__converts<_Other>())>
  constexpr tuple(_Other&& __other) : tuple(__indices(), __from_values(), __gpubridge_forward(__other)) {}

  __gpubridge_constexpr tuple& operator=(const tuple& __other) { return __assign(__other, __indices()); }

  template <class _Other, ::cuda::std::enable_if_t<__is_tuple_or_pair<::cuda::std::decay_t<_Other>>::value, int> = 0>
  __gpubridge_constexpr tuple& operator=(_Other&& __other) {
    return __assign(__gpubridge_forward(__other), __indices_of<_Other>());
  }

  __gpubridge_constexpr void swap(tuple& __other) { __swap(__other, __indices()); }
  constexpr const __base& __elements() const { return *this; }
};

template <class... _Types>
__gpubridge_constexpr void swap(tuple<_Types...>& __x, tuple<_Types...>& __y) { __x.swap(__y); }

template <class _Type> struct __unwrapped { typedef _Type type; };
template <class _Type> struct __unwrapped<::cuda::std::reference_wrapper<_Type>> { typedef _Type& type; };

template <class _Given> using __kept_as = typename __unwrapped<::cuda::std::decay_t<_Given>>::type;

// With a first parameter of their own, these win over libcu++'s, which an argument may bring in.
#define __gpubridge_each(_Name, _Reference, _FirstKept, _RestKept) \
  constexpr tuple<> _Name() { return {}; } \
  template <class _First, class... _Rest> \
  constexpr tuple<_FirstKept, _RestKept...> _Name(_First _Reference __first, _Rest _Reference... __rest) { \
    return {__gpubridge_forward(__first), __gpubridge_forward(__rest)...}; \
  }
__gpubridge_each(make_tuple, &&, __kept_as<_First>, __kept_as<_Rest>)
__gpubridge_each(tie, &, _First&, _Rest&)
__gpubridge_each(forward_as_tuple, &&, _First&&, _Rest&&)
#undef __gpubridge_each

template <class... _Types, size_t... _Index>
constexpr ::cuda::std::tuple<const _Types&...> __for_cuda(const tuple<_Types...>& __all, ::cuda::std::index_sequence<_Index...>) {
  return ::cuda::std::tuple<const _Types&...>(::std::get<_Index>(__all)...);
}

#define __gpubridge_each(_Sign) \
  template <class... _First, class... _Second> \
  constexpr bool operator _Sign(const tuple<_First...>& __x, const tuple<_Second...>& __y) { \
    return ::std::__for_cuda(__x, ::cuda::std::index_sequence_for<_First...>()) _Sign \
           ::std::__for_cuda(__y, ::cuda::std::index_sequence_for<_Second...>()); \
  }
__gpubridge_each(==) __gpubridge_each(!=) __gpubridge_each(<) __gpubridge_each(>)
__gpubridge_each(<=) __gpubridge_each(>=)
#undef __gpubridge_each

#if __cplusplus >= 201703L
template <class... _Types> tuple(_Types...) -> tuple<_Types...>;
template <class _First, class _Second> tuple(::cuda::std::pair<_First, _Second>) -> tuple<_First, _Second>;

template <class _Function, class _Tuple, size_t... _Index>
constexpr decltype(auto) __apply_to(_Function&& __function, _Tuple&& __all, ::cuda::std::index_sequence<_Index...>) {
  return ::cuda::std::invoke(__gpubridge_forward(__function), ::std::get<_Index>(__gpubridge_forward(__all))...);
}

template <class _Function, class _Tuple>
constexpr decltype(auto) apply(_Function&& __function, _Tuple&& __all) {
  return ::std::__apply_to(__gpubridge_forward(__function), __gpubridge_forward(__all), __indices_of<_Tuple>());
}

template <class _Type, class _Tuple> constexpr _Type make_from_tuple(_Tuple&& __all) {
  return ::std::apply([](auto&&... __each) { return _Type(__gpubridge_forward(__each)...); }, __gpubridge_forward(__all));
}
#endif

#if __cplusplus >= 201402L
template <class... _Types, class _Next, size_t... _Index, size_t... _More>
constexpr auto __joined(tuple<_Types...>&& __all, _Next&& __next, ::cuda::std::index_sequence<_Index...>, ::cuda::std::index_sequence<_More...>) {
  return tuple<_Types..., typename ::cuda::std::tuple_element<_More, ::cuda::std::decay_t<_Next>>::type...>(
      ::std::get<_Index>(__gpubridge_forward(__all))..., ::std::get<_More>(__gpubridge_forward(__next))...);
}

template <class _Tuple> constexpr _Tuple __cat(_Tuple __all) { return __all; }
template <class _Tuple, class _Next, class... _Rest> constexpr auto __cat(_Tuple __all, _Next&& __next, _Rest&&... __rest) {
  return __cat(::std::__joined(__gpubridge_forward(__all), __gpubridge_forward(__next), __indices_of<_Tuple>(), __indices_of<_Next>()),
               __gpubridge_forward(__rest)...);
}

constexpr tuple<> tuple_cat() { return {}; }
template <class _First, class... _Rest> constexpr auto tuple_cat(_First&& __first, _Rest&&... __rest) {
  return ::std::__cat(tuple<>(), __gpubridge_forward(__first), __gpubridge_forward(__rest)...);
}
#endif

} // namespace std

#define __gpubridge_each(_Const) \
  template <class... _Types> struct tuple_size<_Const ::std::tuple<_Types...>> \
      : ::cuda::std::integral_constant<size_t, sizeof...(_Types)> {}; \
  template <size_t _Index, class... _Types> struct tuple_element<_Index, _Const ::std::tuple<_Types...>> { \
    typedef _Const ::std::__type_at<_Index, _Types...> type; \
  };
namespace std { __gpubridge_each() __gpubridge_each(const) }
namespace cuda { namespace std { __gpubridge_each() } }
#undef __gpubridge_each
#undef __gpubridge_forward
// clang-format on

#endif
