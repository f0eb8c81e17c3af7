// Reduces each 256 KiB tile of an array to one partial result, a block a tile.
//
// Each warp takes a contiguous eighth of the tile, and each of its lanes loads 16 bytes a turn. So
// the order in which values meet depends only on their place in the tile, never on the device or
// the grid. It includes no header, which keeps a new map's compile short.

// Most kernels leave some of this unused, which would bury an expression's own errors in warnings.
#pragma nv_diag_suppress declared_but_not_referenced

namespace gpubridge {

constexpr unsigned tile_bytes = 256 * 1024;
constexpr unsigned block_threads = 256;
constexpr unsigned warp_lanes = 32;
constexpr unsigned block_warps = block_threads / warp_lanes;
[[maybe_unused]] constexpr unsigned all_lanes = 0xffffffffU;

using i64 = long long;
using u64 = unsigned long long;

// These two have their counterparts in partial.hpp.
enum class number_kind : unsigned short {
  boolean,
  signed_integer,
  unsigned_integer,
  floating,
  complex
};

struct partial {
  u64 bits;
  u64 more_bits;
  unsigned index;
  number_kind kind;
  unsigned short size_bytes;
};

template <class T, class = void>
constexpr number_kind kind_of = T(0.5) != T(0) ? number_kind::floating
                                : T(-1) < T(0) ? number_kind::signed_integer
                                               : number_kind::unsigned_integer;
template <>
constexpr number_kind kind_of<bool> = number_kind::boolean;
template <class T>
constexpr number_kind kind_of<T, decltype(void(T().imag()))> = number_kind::complex;

template <class T>
__device__ auto widen(T value) {
  if constexpr (kind_of<T> == number_kind::floating) {
    return static_cast<double>(value);
  } else if constexpr (kind_of<T> == number_kind::unsigned_integer) {
    return static_cast<u64>(value);
  } else {
    return static_cast<i64>(value);
  }
}

__device__ inline u64 bits_of(double value) {
  return __double_as_longlong(value);
}

template <class Integer>
__device__ u64 bits_of(Integer value) {
  return value;
}

// The element types that are stored as something else.
struct stored_bool {
  unsigned char byte;
};

struct stored_half {
  unsigned short bits;
};

struct stored_bfloat16 {
  unsigned short bits;
};

__device__ inline bool value_of(stored_bool stored) {
  return stored.byte != 0;
}

__device__ inline float value_of(stored_half stored) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(stored.bits));
  return value;
}

__device__ inline float value_of(stored_bfloat16 stored) {
  return __uint_as_float(unsigned{stored.bits} << 16U);
}

template <class T>
__device__ T value_of(T stored) {
  return stored;
}

struct summing_reals {
  double value;

  template <class T>
  __device__ void add(T next, unsigned /*index*/) {
    merge({static_cast<double>(next)});
  }

  /// Unlike +, it is never fused with a map's product.
  __device__ void merge(summing_reals other) { value = __dadd_rn(value, other.value); }

  __device__ summing_reals from_lane_above(unsigned distance) const {
    return {__shfl_down_sync(all_lanes, value, distance)};
  }

  __device__ partial outcome() const { return {bits_of(value)}; }
};

struct summing_complex {
  summing_reals real;
  summing_reals imaginary;

  template <class T>
  __device__ void add(T next, unsigned /*index*/) {
    merge({{next.real()}, {next.imag()}});
  }

  __device__ void merge(summing_complex other) {
    real.merge(other.real);
    imaginary.merge(other.imaginary);
  }

  __device__ summing_complex from_lane_above(unsigned distance) const {
    return {real.from_lane_above(distance), imaginary.from_lane_above(distance)};
  }

  __device__ partial outcome() const { return {bits_of(real.value), bits_of(imaginary.value)}; }
};

/// An exact sum in 128 bits, with no carry to follow: the sum of the values' upper halves says
/// how often the sum of the whole values has wrapped.
template <class T>
struct summing_integers {
  static constexpr bool can_wrap = sizeof(T) == sizeof(u64);

  u64 wrapped;
  i64 of_upper_halves;

  __device__ void add(T next, unsigned /*index*/) {
    merge({static_cast<u64>(next), static_cast<i64>(widen(next) >> 32U)});
  }

  __device__ void merge(summing_integers other) {
    wrapped += other.wrapped;
    of_upper_halves += can_wrap ? other.of_upper_halves : 0;
  }

  __device__ summing_integers from_lane_above(unsigned distance) const {
    return {__shfl_down_sync(all_lanes, wrapped, distance),
            can_wrap ? __shfl_down_sync(all_lanes, of_upper_halves, distance) : 0};
  }

  __device__ partial outcome() const {
    const i64 upper = can_wrap ? of_upper_halves : static_cast<i64>(wrapped) >> 32U;
    const u64 of_lower_halves = wrapped - (static_cast<u64>(upper) << 32U);
    return {wrapped, static_cast<u64>((upper + static_cast<i64>(of_lower_halves >> 32U)) >> 32U)};
  }
};

/// The first of the least or the greatest values so far. A NaN beats every number.
template <class T, bool Greatest>
struct choosing {
  T value;
  unsigned index;

  /// Every thread starts from the tile's first value, which spares it an "empty" state.
  __device__ static choosing start(T first) { return {first, 0}; }

  __device__ static bool beats(T challenger, T holder) {
    return !(Greatest ? challenger <= holder : challenger >= holder) & (holder == holder);
  }

  /// A thread's indices only grow.
  __device__ void add(T next, unsigned next_index) {
    const bool wins = beats(next, value);
    value = wins ? next : value;
    index = wins ? next_index : index;
  }

  __device__ void merge(choosing other) {
    if (beats(other.value, value) | (!beats(value, other.value) & (other.index < index))) {
      *this = other;
    }
  }

  __device__ choosing from_lane_above(unsigned distance) const {
    return {static_cast<T>(__shfl_down_sync(all_lanes, +value, distance)),
            __shfl_down_sync(all_lanes, index, distance)};
  }

  __device__ partial outcome() const { return {bits_of(widen(value)), 0, index}; }
};

enum class operation { sum, sum_as_double, least, greatest };

template <operation Op, class T>
__device__ auto start_from(T first) {
  if constexpr (kind_of<T> == number_kind::complex) {
    static_assert(Op == operation::sum || Op == operation::sum_as_double,
                  "complex numbers have no order; take abs or real of them");
    return summing_complex{};
  } else if constexpr (Op == operation::least || Op == operation::greatest) {
    return choosing < T, Op == operation::greatest > ::start(first);
  } else if constexpr (Op == operation::sum_as_double || kind_of<T> == number_kind::floating) {
    return summing_reals{};
  } else {
    return summing_integers<T>{};
  }
}

template <class State>
__device__ State reduce_block(State own) {
  for (unsigned distance = warp_lanes / 2; distance > 0; distance /= 2) {
    own.merge(own.from_lane_above(distance));
  }
  __shared__ State of_warps[block_warps];
  if (threadIdx.x % warp_lanes == 0) {
    of_warps[threadIdx.x / warp_lanes] = own;
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    for (unsigned warp = 1; warp < block_warps; ++warp) {
      own.merge(of_warps[warp]);
    }
  }
  return own;
}

template <operation Op, class Stored, class Map>
__device__ void reduce_tile(const Stored* __restrict__ data, u64 count, partial* out, Map map) {
  constexpr unsigned per_load = 16 / sizeof(Stored);
  constexpr unsigned per_tile = tile_bytes / sizeof(Stored);
  constexpr unsigned per_warp = per_tile / block_warps;
  constexpr unsigned per_turn = per_load * warp_lanes;
  union wide_load {
    uint4 words;
    Stored items[per_load];
  };
  using mapped = decltype(map(value_of(Stored{})));

  const Stored* tile = data + u64{blockIdx.x} * per_tile;
  const u64 present = count - u64{blockIdx.x} * per_tile;
  const unsigned start = threadIdx.x / warp_lanes * per_warp + threadIdx.x % warp_lanes * per_load;
  auto own = start_from<Op>(present > 0 ? map(value_of(tile[0])) : mapped{});
  if (present >= per_tile) {
    const auto* loads = reinterpret_cast<const uint4*>(tile + start);
#pragma unroll 4
    for (unsigned turn = 0; turn < per_warp / per_turn; ++turn) {
      const wide_load loaded{loads[turn * warp_lanes]};
#pragma unroll
      for (unsigned item = 0; item < per_load; ++item) {
        own.add(map(value_of(loaded.items[item])), start + turn * per_turn + item);
      }
    }
  } else {
#pragma unroll 1
    for (unsigned step = 0; step < per_warp / warp_lanes; ++step) {
      const unsigned index = start + step / per_load * per_turn + step % per_load;
      if (index >= present) {
        break;
      }
      own.add(map(value_of(tile[index])), index);
    }
  }
  own = reduce_block(own);
  if (threadIdx.x == 0) {
    const partial found = own.outcome();
    out[blockIdx.x] = {found.bits, found.more_bits, found.index, kind_of<mapped>, sizeof(mapped)};
  }
}

/// What a map sees as `x`. As in a kernel, an integer narrower than `int` becomes a signed one.
template <class T>
__device__ auto as_x(T value) {
  if constexpr (kind_of<T> == number_kind::floating || kind_of<T> == number_kind::complex) {
    return value;
  } else {
    return widen(+value);
  }
}

/// Its name is the error message. An assertion would also fire after any other error in the map.
template <class T, class = decltype(T(1) * T(1))>
__device__ T map_must_give_a_number(T value) {
  return value;
}

} // namespace gpubridge

/// An application's expression stands here. Its `x` is wider than its literals, for which CUDA's
/// own overloads are ambiguous.
namespace gpubridge_expression {

template <class A, class B>
__device__ auto min(A a, B b) {
  return ::min(decltype(a + b)(a), decltype(a + b)(b));
}

template <class A, class B>
__device__ auto max(A a, B b) {
  return ::max(decltype(a + b)(a), decltype(a + b)(b));
}

using ::abs;

template <class = void>
__device__ unsigned long long abs(unsigned long long value) {
  return value;
}

/// `std::complex` takes only a number of its own part's type, which would refuse `x * 2`.
template <class Complex, class Number, class Part = decltype(Complex().imag())>
struct mixed {
  using part = Part;
};

template <class Complex, class Part>
struct mixed<Complex, Part, Part> {};

#define GPUBRIDGE_MIXED(op)                                                                        \
  template <class Z, class N, class Part = typename mixed<Z, N>::part,                             \
            class = decltype(Part(N()))>                                                           \
  __device__ Z operator op(Z z, N n) {                                                             \
    return z op Part(n);                                                                           \
  }                                                                                                \
  template <class Z, class N, class Part = typename mixed<Z, N>::part,                             \
            class = decltype(Part(N()))>                                                           \
  __device__ Z operator op(N n, Z z) {                                                             \
    return Part(n) op z;                                                                           \
  }
GPUBRIDGE_MIXED(+)
GPUBRIDGE_MIXED(-)
GPUBRIDGE_MIXED(*)
GPUBRIDGE_MIXED(/)
#undef GPUBRIDGE_MIXED

} // namespace gpubridge_expression
