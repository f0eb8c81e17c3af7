// What a reduction knows of some values: its state. `State{}` has seen none. `add` takes the next
// value and its index, `merge` takes a state of other values, and `result` is what an array holds.
//
// A formula gives the value at an index, and names the type in which it is `stored`.

namespace gpubridge {

template <bool Holds, class A, class B>
struct choice {
  using type = A;
};

template <class A, class B>
struct choice<false, A, B> {
  using type = B;
};

template <bool Holds, class A, class B>
using either = typename choice<Holds, A, B>::type;

template <class Part>
struct stored_complex {
  Part parts[2];
};

/// As in `dtype`.
template <class T>
constexpr u64 type_code = (kind_of<T> == number_kind::floating           ? 9
                           : kind_of<T> == number_kind::unsigned_integer ? 6
                                                                         : 2) +
                          (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
template <>
constexpr u64 type_code<bool> = 1;
template <>
constexpr u64 type_code<stored_bool> = 1;
template <>
constexpr u64 type_code<stored_half> = 10;
template <>
constexpr u64 type_code<stored_bfloat16> = 13;
template <>
constexpr u64 type_code<stored_complex<float>> = 14;
template <>
constexpr u64 type_code<stored_complex<double>> = 15;

// These have their counterparts in wanted.cpp.
constexpr u64 sum_has_wrapped = 1;
[[maybe_unused]] constexpr u64 all_are_nan = 2;

/// Where results go: those of each statistic `stride` bytes after those of the one before. The
/// `status` has the flaws, and then the type of each. Without one, `out` takes states.
struct sink {
  void* out;
  u64 stride;
  u64* status;

  template <class T>
  __device__ void put(unsigned section, u64 place, const T& value) const {
    reinterpret_cast<T*>(static_cast<char*>(out) + section * stride)[place] = value;
  }
};

template <class Stored, class T>
__device__ Stored stored_as(T value) {
  Stored made;
  store(made, value);
  return made;
}

__device__ inline double not_a_number() {
  return __longlong_as_double(0x7ff8000000000000LL);
}

template <class T>
__device__ auto real_part(T value) {
  if constexpr (kind_of<T> == number_kind::complex) {
    return value.real();
  } else {
    return value;
  }
}

/// The values of a formula. A result that `IsAlone` is wide, and any other as in NumPy.
template <class Formula, bool IsAlone>
struct numbers {
  using value = decltype(static_cast<const Formula*>(nullptr)->at(0));
  static constexpr bool is_complex = kind_of<value> == number_kind::complex;
  static constexpr bool is_integer = !is_complex && kind_of<value> != number_kind::floating;

  using stored = typename Formula::stored;
  using real = either<IsAlone || is_integer, double,
                      either<is_complex, decltype(real_part(value())), stored>>;
  using index = either<IsAlone, u64, i64>;
};

template <bool SkipsNan, class T>
__device__ bool is_taken(T value) {
  return !SkipsNan || value == value;
}

/// Unlike +, its addition is never fused with a formula's product.
template <class Numbers, bool SkipsNan>
struct float_sum {
  double parts[Numbers::is_complex ? 2 : 1];

  __device__ void add(typename Numbers::value next, u64 /*index*/) {
    const bool takes = is_taken<SkipsNan>(next);
    parts[0] = __dadd_rn(parts[0], takes ? static_cast<double>(real_part(next)) : 0.0);
    if constexpr (Numbers::is_complex) {
      parts[1] = __dadd_rn(parts[1], takes ? static_cast<double>(next.imag()) : 0.0);
    }
  }

  __device__ void merge(const float_sum& other) {
    parts[0] = __dadd_rn(parts[0], other.parts[0]);
    if constexpr (Numbers::is_complex) {
      parts[1] = __dadd_rn(parts[1], other.parts[1]);
    }
  }

  __device__ auto over(double divisor) const {
    using real = typename Numbers::real;
    if constexpr (Numbers::is_complex) {
      return stored_complex<real>{{real(parts[0] / divisor), real(parts[1] / divisor)}};
    } else {
      return stored_as<real>(parts[0] / divisor);
    }
  }

  __device__ auto result(u64& /*flaws*/) const { return over(1); }
};

/// Exact, in 128 bits.
template <class Numbers>
struct integer_sum {
  using wide = decltype(widen(typename Numbers::value()));

  u64 lower;
  i64 upper;

  __device__ static i64 sign_of(wide value) { return value < 0 ? -1 : 0; }

  __device__ void add(wide next, u64 /*index*/) { merge({static_cast<u64>(next), sign_of(next)}); }

  __device__ void merge(const integer_sum& other) {
    lower += other.lower;
    upper += other.upper + (lower < other.lower ? 1 : 0);
  }

  __device__ wide result(u64& flaws) const {
    flaws |= upper != sign_of(lower) ? sum_has_wrapped : 0;
    return lower;
  }
};

template <class Numbers, bool SkipsNan>
using sum_state = either<Numbers::is_integer, integer_sum<Numbers>, float_sum<Numbers, SkipsNan>>;

template <class Numbers, bool SkipsNan>
struct mean_state {
  float_sum<Numbers, SkipsNan> sum;
  u64 count;

  __device__ void add(typename Numbers::value next, u64 index) {
    sum.add(next, index);
    count += is_taken<SkipsNan>(next);
  }

  __device__ void merge(const mean_state& other) {
    sum.merge(other.sum);
    count += other.count;
  }

  __device__ auto result(u64& /*flaws*/) const { return sum.over(static_cast<double>(count)); }
};

template <class Numbers, bool SkipsNan, bool Greatest, bool GivesIndex>
struct extreme_state {
  using value_type = typename Numbers::value;
  using order = choosing<value_type, Greatest>;
  static_assert(!Numbers::is_complex, "complex numbers have no order; take abs or real of them");

  value_type value;
  /// One more than its index where that is wanted. It is 0 while there is no value.
  alignas(8) either<GivesIndex, u64, unsigned> place;

  __device__ void add(value_type next, u64 index) {
    const bool wins = ((place == 0) | order::beats(next, value)) & is_taken<SkipsNan>(next);
    value = wins ? next : value;
    place = wins ? (GivesIndex ? index + 1 : 1) : place;
  }

  __device__ void merge(const extreme_state& other) {
    const bool is_better = order::beats(other.value, value) |
                           (!order::beats(value, other.value) & (other.place < place));
    if ((other.place != 0) & ((place == 0) | is_better)) {
      *this = other;
    }
  }

  __device__ auto result(u64& flaws) const {
    if constexpr (GivesIndex) {
      flaws |= place == 0 ? all_are_nan : 0;
      return static_cast<typename Numbers::index>(place - 1);
    } else if constexpr (Numbers::is_integer) {
      return stored_as<typename Numbers::stored>(value);
    } else {
      return stored_as<typename Numbers::stored>(place == 0 ? not_a_number() : value);
    }
  }
};

/// The sums of the distances from `origin`, and of their squares. The origin is the first value,
/// and after a merge the mean, so that a large mean costs no digits.
struct distances {
  double origin;
  double sum;
  double squares;

  __device__ void add(double next, double count) {
    origin = count == 0 ? next : origin;
    const double distance = next - origin;
    sum += distance;
    squares += distance * distance;
  }

  /// The squares around the mean.
  __device__ double spread(double count) const {
    const double around = squares - sum * (sum / count);
    return isinf(squares) && isfinite(sum) ? squares : around < 0 ? 0 : around;
  }

  /// Neither is empty.
  __device__ void merge(double count, const distances& other, double other_count) {
    const double both = count + other_count;
    const double gap = (other.origin - origin) + (other.sum / other_count - sum / count);
    const double shift = sum / count + gap * (other_count / both);
    const double around =
        spread(count) + other.spread(other_count) + gap * gap * count * (other_count / both);
    const double mean = origin + shift;
    const double rest = shift - (mean - origin);
    *this = {mean, rest * both, around + rest * rest * both};
  }
};

template <class Numbers, bool SkipsNan, bool TakesRoot>
struct variance_state {
  double count;
  distances parts[Numbers::is_complex ? 2 : 1];

  __device__ void add(typename Numbers::value next, u64 /*index*/) {
    if (is_taken<SkipsNan>(next)) {
      parts[0].add(static_cast<double>(real_part(next)), count);
      if constexpr (Numbers::is_complex) {
        parts[1].add(next.imag(), count);
      }
      count += 1;
    }
  }

  __device__ void merge(const variance_state& other) {
    if (count == 0) {
      *this = other;
    } else if (other.count != 0) {
      parts[0].merge(count, other.parts[0], other.count);
      if constexpr (Numbers::is_complex) {
        parts[1].merge(count, other.parts[1], other.count);
      }
      count += other.count;
    }
  }

  __device__ auto result(u64& /*flaws*/) const {
    double spread = parts[0].spread(count);
    if constexpr (Numbers::is_complex) {
      spread += parts[1].spread(count);
    }
    return stored_as<typename Numbers::real>(TakesRoot ? sqrt(spread / count) : spread / count);
  }
};

enum class counted { nonzero, every, any, all };

template <class Numbers, counted What>
struct count_state {
  u64 count;

  __device__ void add(typename Numbers::value next, u64 /*index*/) {
    const bool is_zero = next == typename Numbers::value();
    count += What == counted::every || is_zero == (What == counted::all);
  }

  __device__ void merge(const count_state& other) { count += other.count; }

  __device__ auto result(u64& /*flaws*/) const {
    if constexpr (What == counted::any || What == counted::all) {
      return (count != 0) == (What == counted::any);
    } else {
      return static_cast<i64>(count);
    }
  }
};

/// The states of all the statistics of one pass.
template <class First, class... Rest>
struct several {
  several<First> first;
  several<Rest...> rest;

  template <class T>
  __device__ void add(T next, u64 index) {
    first.add(next, index);
    rest.add(next, index);
  }

  __device__ void merge(const several& other) {
    first.merge(other.first);
    rest.merge(other.rest);
  }

  __device__ void finish(const sink& to, u64 place, unsigned section = 0) const {
    first.finish(to, place, section);
    rest.finish(to, place, section + 1);
  }

  __device__ static void name_types(u64* codes) {
    several<First>::name_types(codes);
    several<Rest...>::name_types(codes + 1);
  }
};

template <class Only>
struct several<Only> : Only {
  __device__ void finish(const sink& to, u64 place, unsigned section = 0) const {
    u64 flaws = 0;
    to.put(section, place, Only::result(flaws));
    if (flaws != 0) {
      atomicOr(to.status, flaws);
    }
  }

  __device__ static void name_types(u64* codes) {
    *codes = type_code<decltype(Only().result(*codes))>;
  }
};

/// A number that sorts as the value does, with NaN last and one zero. It is as wide as the value.
template <class T>
__device__ u64 ordered(T value) {
  static_assert(kind_of<T> != number_kind::complex,
                "complex numbers have no order; take abs or real of them");
  constexpr u64 top = u64{1} << (8 * sizeof(T) - 1);
  if constexpr (kind_of<T> == number_kind::floating) {
    using word = either<sizeof(T) == 4, unsigned, u64>;
    const word bits = value == 0 ? 0 : with_bits_of<word>(value);
    return value != value ? ~word{0} : (bits & word(top)) != 0 ? ~bits : bits | word(top);
  } else {
    return static_cast<u64>(value) + (kind_of<T> == number_kind::signed_integer ? top : 0);
  }
}

template <class T>
__device__ T from_ordered(u64 key) {
  constexpr u64 top = u64{1} << (8 * sizeof(T) - 1);
  if constexpr (kind_of<T> == number_kind::floating) {
    using word = either<sizeof(T) == 4, unsigned, u64>;
    return with_bits_of<T>(static_cast<word>((key & top) != 0 ? key ^ top : ~key));
  } else {
    return static_cast<T>(key - (kind_of<T> == number_kind::signed_integer ? top : 0));
  }
}

/// The state for quantiles by key. Its records are never merged, but sorted by value too.
struct sorted_value {
  u64 key;

  template <class T>
  __device__ void add(T next, u64 /*index*/) {
    key = ordered(next);
  }
};

/// It has its counterpart in wanted.cpp.
struct quantile {
  double fraction;
  unsigned skips_nan;
  unsigned is_median;

  __device__ bool is_nan(u64 numbers, u64 nans) const {
    return numbers == 0 || (nans != 0 && skips_nan == 0);
  }

  /// Among so many values in rising order.
  __device__ double place(u64 numbers) const { return static_cast<double>(numbers - 1) * fraction; }

  /// For the values before and after `place`, as NumPy rounds it.
  __device__ double between(double low, double high, double place) const {
    const double part = place - floor(place);
    if (part == 0 || low == high) {
      return low;
    }
    if (is_median != 0 || isinf(low) || isinf(high)) {
      return (low + high) / 2;
    }
    return part < 0.5 ? low + (high - low) * part : high - (high - low) * (1 - part);
  }
};

} // namespace gpubridge
