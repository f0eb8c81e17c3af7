#pragma once

// The numbers that a type consists of, for its description and for CBOR. It includes no library, as
// that would take longer to compile than all the rest.

#include "gpubridge/swarm_abi.hpp"

namespace gpubridge::swarm_detail {

using namespace swarm_abi;

template <bool Condition, class Then, class Else>
struct pick {
  using type = Then;
};

template <class Then, class Else>
struct pick<false, Then, Else> {
  using type = Else;
};

template <class One, class Other>
constexpr bool is_same = false;
template <class T>
constexpr bool is_same<T, T> = true;

template <class T, class... Candidates>
constexpr bool is_one_of = (is_same<T, Candidates> || ...);

template <class T>
constexpr bool is_integer =
    is_one_of<T, char, signed char, short, int, long, long long, u8, u16, u32, unsigned long, u64>;

template <class T>
constexpr u32 number_type_of() {
  if constexpr (__is_enum(T)) {
    return number_type_of<__underlying_type(T)>();
  } else if constexpr (is_integer<T>) {
    const u32 narrowest = static_cast<T>(-1) < static_cast<T>(1) ? i8 : u8_type;
    return narrowest + (sizeof(T) == 8 ? 3 : sizeof(T) / 2);
  } else if constexpr (is_same<T, bool>) {
    return boolean;
  } else if constexpr (is_same<T, float>) {
    return f32;
  } else {
    return is_same<T, double> ? f64 : opaque;
  }
}

template <class T>
constexpr bool is_pointer = false;
template <class T>
constexpr bool is_pointer<T*> = true;

template <class T>
constexpr u32 array_length = 0;
template <class T, decltype(sizeof 0) Length>
constexpr u32 array_length<T[Length]> = Length;

/// As `std::array`.
template <class T, class = void>
constexpr bool is_container = false;
template <class T>
constexpr bool is_container<T, decltype(void(sizeof(typename T::const_iterator)),
                                        void(static_cast<const T*>(nullptr)->data()))> =
    __is_aggregate(T);

/// Whether a `T` can be initialised with `Count` pairs of braces, each of which is one member.
template <class T, u32 Count, class = void>
struct with_members {
  static constexpr bool fits = false;
};

#define GPUBRIDGE_DETAIL_1(f) f(m1)
#define GPUBRIDGE_DETAIL_2(f) GPUBRIDGE_DETAIL_1(f), f(m2)
#define GPUBRIDGE_DETAIL_3(f) GPUBRIDGE_DETAIL_2(f), f(m3)
#define GPUBRIDGE_DETAIL_4(f) GPUBRIDGE_DETAIL_3(f), f(m4)
#define GPUBRIDGE_DETAIL_5(f) GPUBRIDGE_DETAIL_4(f), f(m5)
#define GPUBRIDGE_DETAIL_6(f) GPUBRIDGE_DETAIL_5(f), f(m6)
#define GPUBRIDGE_DETAIL_7(f) GPUBRIDGE_DETAIL_6(f), f(m7)
#define GPUBRIDGE_DETAIL_8(f) GPUBRIDGE_DETAIL_7(f), f(m8)
#define GPUBRIDGE_DETAIL_9(f) GPUBRIDGE_DETAIL_8(f), f(m9)
#define GPUBRIDGE_DETAIL_10(f) GPUBRIDGE_DETAIL_9(f), f(m10)
#define GPUBRIDGE_DETAIL_11(f) GPUBRIDGE_DETAIL_10(f), f(m11)
#define GPUBRIDGE_DETAIL_12(f) GPUBRIDGE_DETAIL_11(f), f(m12)
#define GPUBRIDGE_DETAIL_13(f) GPUBRIDGE_DETAIL_12(f), f(m13)
#define GPUBRIDGE_DETAIL_14(f) GPUBRIDGE_DETAIL_13(f), f(m14)
#define GPUBRIDGE_DETAIL_15(f) GPUBRIDGE_DETAIL_14(f), f(m15)
#define GPUBRIDGE_DETAIL_16(f) GPUBRIDGE_DETAIL_15(f), f(m16)
#define GPUBRIDGE_DETAIL_17(f) GPUBRIDGE_DETAIL_16(f), f(m17)
#define GPUBRIDGE_DETAIL_18(f) GPUBRIDGE_DETAIL_17(f), f(m18)
#define GPUBRIDGE_DETAIL_19(f) GPUBRIDGE_DETAIL_18(f), f(m19)
#define GPUBRIDGE_DETAIL_20(f) GPUBRIDGE_DETAIL_19(f), f(m20)
#define GPUBRIDGE_DETAIL_21(f) GPUBRIDGE_DETAIL_20(f), f(m21)
#define GPUBRIDGE_DETAIL_22(f) GPUBRIDGE_DETAIL_21(f), f(m22)
#define GPUBRIDGE_DETAIL_23(f) GPUBRIDGE_DETAIL_22(f), f(m23)
#define GPUBRIDGE_DETAIL_24(f) GPUBRIDGE_DETAIL_23(f), f(m24)
#define GPUBRIDGE_DETAIL_25(f) GPUBRIDGE_DETAIL_24(f), f(m25)
#define GPUBRIDGE_DETAIL_26(f) GPUBRIDGE_DETAIL_25(f), f(m26)
#define GPUBRIDGE_DETAIL_27(f) GPUBRIDGE_DETAIL_26(f), f(m27)
#define GPUBRIDGE_DETAIL_28(f) GPUBRIDGE_DETAIL_27(f), f(m28)
#define GPUBRIDGE_DETAIL_29(f) GPUBRIDGE_DETAIL_28(f), f(m29)
#define GPUBRIDGE_DETAIL_30(f) GPUBRIDGE_DETAIL_29(f), f(m30)
#define GPUBRIDGE_DETAIL_31(f) GPUBRIDGE_DETAIL_30(f), f(m31)
#define GPUBRIDGE_DETAIL_32(f) GPUBRIDGE_DETAIL_31(f), f(m32)
#define GPUBRIDGE_DETAIL_33(f) GPUBRIDGE_DETAIL_32(f), f(m33)
#define GPUBRIDGE_DETAIL_BRACES(name)                                                              \
  {                                                                                                \
  }
#define GPUBRIDGE_DETAIL_NAME(name) name
#define GPUBRIDGE_DETAIL_MEMBERS(count)                                                            \
  template <class T>                                                                               \
  struct with_members<T, count,                                                                    \
                      decltype(void(T{GPUBRIDGE_DETAIL_##count(GPUBRIDGE_DETAIL_BRACES)}))> {      \
    static constexpr bool fits = true;                                                             \
    template <class Visitor>                                                                       \
    __device__ static void show(const T& value, Visitor& visitor) {                                \
      const auto& [GPUBRIDGE_DETAIL_##count(GPUBRIDGE_DETAIL_NAME)] = value;                       \
      visitor.on_members(GPUBRIDGE_DETAIL_##count(GPUBRIDGE_DETAIL_NAME));                         \
    }                                                                                              \
  }

GPUBRIDGE_DETAIL_MEMBERS(1);
GPUBRIDGE_DETAIL_MEMBERS(2);
GPUBRIDGE_DETAIL_MEMBERS(3);
GPUBRIDGE_DETAIL_MEMBERS(4);
GPUBRIDGE_DETAIL_MEMBERS(5);
GPUBRIDGE_DETAIL_MEMBERS(6);
GPUBRIDGE_DETAIL_MEMBERS(7);
GPUBRIDGE_DETAIL_MEMBERS(8);
GPUBRIDGE_DETAIL_MEMBERS(9);
GPUBRIDGE_DETAIL_MEMBERS(10);
GPUBRIDGE_DETAIL_MEMBERS(11);
GPUBRIDGE_DETAIL_MEMBERS(12);
GPUBRIDGE_DETAIL_MEMBERS(13);
GPUBRIDGE_DETAIL_MEMBERS(14);
GPUBRIDGE_DETAIL_MEMBERS(15);
GPUBRIDGE_DETAIL_MEMBERS(16);
GPUBRIDGE_DETAIL_MEMBERS(17);
GPUBRIDGE_DETAIL_MEMBERS(18);
GPUBRIDGE_DETAIL_MEMBERS(19);
GPUBRIDGE_DETAIL_MEMBERS(20);
GPUBRIDGE_DETAIL_MEMBERS(21);
GPUBRIDGE_DETAIL_MEMBERS(22);
GPUBRIDGE_DETAIL_MEMBERS(23);
GPUBRIDGE_DETAIL_MEMBERS(24);
GPUBRIDGE_DETAIL_MEMBERS(25);
GPUBRIDGE_DETAIL_MEMBERS(26);
GPUBRIDGE_DETAIL_MEMBERS(27);
GPUBRIDGE_DETAIL_MEMBERS(28);
GPUBRIDGE_DETAIL_MEMBERS(29);
GPUBRIDGE_DETAIL_MEMBERS(30);
GPUBRIDGE_DETAIL_MEMBERS(31);
GPUBRIDGE_DETAIL_MEMBERS(32);
GPUBRIDGE_DETAIL_MEMBERS(33);

constexpr u32 max_members = 32;

template <class Derived>
struct any_base {
  template <class Base,
            class = typename pick<__is_base_of(Base, Derived) && !is_same<Base, Derived>,
                                  pick<true, void, void>, any_base>::type::type>
  __device__ operator Base() const;
};

template <class T, class = void>
constexpr bool has_base = false;
template <class T>
constexpr bool has_base<T, decltype(void(T{any_base<T>()}))> = true;

/// 0 for a type whose members cannot be seen.
template <class T, u32 Count = 0>
constexpr u32 member_count() {
  if constexpr (!__is_class(T) || Count > max_members) {
    return 0;
  } else if constexpr (!__is_aggregate(T)) {
    return 0;
  } else if constexpr (with_members<T, Count + 1>::fits) {
    return member_count<T, Count + 1>();
  } else {
    return has_base<T> ? 0 : Count;
  }
}

/// Calls the visitor's `on_number`, `on_array`, `on_members` or `on_other`.
template <class T, class Visitor>
__device__ void show(const T& value, Visitor& visitor) {
  static_assert(!is_pointer<T>,
                "gpubridge: a swarm's state, messages and answers cannot hold a "
                "pointer, which would mean nothing after a save or on another node");
  if constexpr (array_length<T> != 0) {
    visitor.on_array(&value[0], array_length<T>);
  } else if constexpr (is_container<T>) {
    visitor.on_array(value.data(), value.size());
  } else if constexpr (number_type_of<T>() != opaque) {
    visitor.on_number(value);
  } else if constexpr (member_count<T>() != 0) {
    with_members<T, member_count<T>()>::show(value, visitor);
  } else {
    visitor.on_other(value);
  }
}

struct layout_writer {
  template <class T>
  __device__ void on_number(const T& value) {
    add(number_type_of<T>(), &value, sizeof(T), 1);
  }

  template <class T>
  __device__ void on_other(const T& value) {
    add(opaque, &value, 1, sizeof(T));
  }

  template <class T>
  __device__ void on_array(const T* first, u32 length) {
#pragma unroll 1
    for (u32 index = 0; index < length; ++index) {
      show(first[index], *this);
    }
  }

  template <class... Members>
  __device__ void on_members(const Members&... members) {
    (show(members, *this), ...);
  }

  __device__ __noinline__ void add(u32 type, const void* place, u32 size_bytes, u32 count) {
    const u64 offset = reinterpret_cast<u64>(place) - reinterpret_cast<u64>(object);
    member_run* const last = out.members + out.runs - 1;
    if (offset >= out.size_bytes) { // A copy of a bit field.
      is_lost = true;
    } else if (out.runs != 0 && last->type == type &&
               last->offset_bytes + last->count * size_bytes == offset) {
      last->count += count;
    } else if (out.runs < max_member_runs) {
      out.members[out.runs++] = {type, static_cast<u32>(offset), count};
    } else {
      is_lost = true;
    }
  }

  type_description& out;
  const void* object;
  bool is_lost = false;
};

/// `zeros` has room for a `T`, and `out` is zeros too.
template <class T>
__device__ void describe(type_description& out, const void* zeros) {
  if constexpr (!is_same<T, void>) {
    out.size_bytes = sizeof(T);
    layout_writer writer{out, zeros};
    show(*static_cast<const T*>(zeros), writer);
    if (writer.is_lost) {
      out.runs = 1;
      out.members[0] = {opaque, 0, sizeof(T)};
    }
  }
}

/// A struct becomes an array of its members. With no `out`, it only counts the bytes.
struct cbor_writer {
  template <class T>
  __device__ void on_number(const T& value) {
    if constexpr (__is_enum(T)) {
      on_number(static_cast<__underlying_type(T)>(value));
    } else if constexpr (is_same<T, bool>) {
      put(value ? 0xf5 : 0xf4, 0, 0);
    } else if constexpr (is_same<T, float>) {
      put(0xfa, __float_as_uint(value), 4);
    } else if constexpr (is_same<T, double>) {
      put(0xfb, __double_as_longlong(value), 8);
    } else {
      const bool is_negative = value < static_cast<T>(1) && value != 0;
      const u32 width = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
      put((is_negative ? 0x38 : 0x18) + width, is_negative ? ~value : value, sizeof(T));
    }
  }

  template <class T>
  __device__ void on_other(const T&) {
    static_assert(sizeof(T) == 0, "gpubridge: only numbers, arrays and plain structs of up to 32 "
                                  "members can be published");
  }

  template <class T>
  __device__ void on_array(const T* first, u32 length) {
    put(0x99, length, 2);
    for (u32 index = 0; index < length; ++index) {
      show(first[index], *this);
    }
  }

  template <class... Members>
  __device__ void on_members(const Members&... members) {
    put(0x98, sizeof...(Members), 1);
    (show(members, *this), ...);
  }

  __device__ void put(u32 initial, u64 bits, u32 bytes) {
    if (out != nullptr) {
      out[size_bytes] = initial;
      for (u32 index = 0; index < bytes; ++index) {
        out[size_bytes + 1 + index] = bits >> (8 * (bytes - 1 - index));
      }
    }
    size_bytes += 1 + bytes;
  }

  u8* out = nullptr;
  u32 size_bytes = 0;
};

} // namespace gpubridge::swarm_detail
