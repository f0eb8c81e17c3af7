// Everyday CUDA whose meaning could depend on the compiler. Each idiom gives its line, its type and
// the bits of its value.
// clang-format off
// Before any include, as nvcc has these without one.
#ifndef M_PI
#define M_PI 3.14159f
#endif
#if defined(__linux__) && (defined(__x86_64__) || defined(__aarch64__))
using address = unsigned long;
#else
using address = unsigned;
#endif

#define COMPILER_VERSION (__GNUC__ * 100 + __GNUC_MINOR__)
#if defined(_WIN32) || \
    (defined(__gnu_linux__) && defined(__ELF__) && defined(__GLIBC__) && COMPILER_VERSION >= 408)
using system_word = long;
#else
using system_word = short;
#endif
#if __WORDSIZE == 64 && __LONG_MAX__ > __INT_MAX__ && __SIZE_WIDTH__ == 64 && LONG_BIT == 64 && \
    __DBL_MANT_DIG__ == 53 && __PDP_ENDIAN != __BYTE_ORDER
using machine_word = long;
#else
using machine_word = int;
#endif
#if __has_include(<vector>) && __has_include(<unistd.h>) && __has_include(<cuda_fp16.h>)
constexpr bool is_hosted = true;
#else
constexpr bool is_hosted = false;
#endif
#if defined(__GXX_ABI_VERSION) && __GXX_ABI_VERSION >= 1002 && __GXX_WEAK__
constexpr bool has_gnu_abi = true;
#else
constexpr bool has_gnu_abi = false;
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <tuple>
#include <type_traits>
#include <variant>

template <class T> constexpr int type_code = 0;
template <> constexpr int type_code<bool> = 1;
template <> constexpr int type_code<char> = 2;
template <> constexpr int type_code<signed char> = 3;
template <> constexpr int type_code<unsigned char> = 4;
template <> constexpr int type_code<short> = 5;
template <> constexpr int type_code<unsigned short> = 6;
template <> constexpr int type_code<int> = 7;
template <> constexpr int type_code<unsigned> = 8;
template <> constexpr int type_code<long> = 9;
template <> constexpr int type_code<unsigned long> = 10;
template <> constexpr int type_code<long long> = 11;
template <> constexpr int type_code<unsigned long long> = 12;
template <> constexpr int type_code<float> = 13;
template <> constexpr int type_code<double> = 14;

template <class T> __device__ void note(long*& out, int line, T value) {
  *out++ = line;
  *out++ = type_code<T>;
  memcpy(out++, &value, sizeof value);
}

#define IDIOM(...) note(out, __LINE__, (__VA_ARGS__))

// Which overload each mix of arguments picks: a digit for its type, or 0 where there is none.
template <class T> __device__ T any();
template <class T> struct picked { static constexpr long code = type_code<T>; };
#define EACH_TYPE(pick, ...)                                                                       \
  (decltype(pick<__VA_ARGS__ bool>(0))::code | decltype(pick<__VA_ARGS__ short>(0))::code << 4 |   \
   decltype(pick<__VA_ARGS__ int>(0))::code << 8 |                                                 \
   decltype(pick<__VA_ARGS__ unsigned>(0))::code << 12 |                                           \
   decltype(pick<__VA_ARGS__ int64_t>(0))::code << 16 |                                            \
   decltype(pick<__VA_ARGS__ size_t>(0))::code << 20 |                                             \
   decltype(pick<__VA_ARGS__ long long>(0))::code << 24 |                                          \
   decltype(pick<__VA_ARGS__ float>(0))::code << 28 |                                              \
   decltype(pick<__VA_ARGS__ double>(0))::code << 32)
#define PICKER(name)                                                                               \
  template <class... A> __device__ picked<decltype(name(any<A>()...))> pick_##name(int);           \
  template <class... A> __device__ picked<void> pick_##name(long);
#define OF_ONE(name) IDIOM(EACH_TYPE(pick_##name));
#define OF_TWO(name)                                                                               \
  IDIOM(EACH_TYPE(pick_##name, int, )); IDIOM(EACH_TYPE(pick_##name, unsigned, ));                 \
  IDIOM(EACH_TYPE(pick_##name, int64_t, )); IDIOM(EACH_TYPE(pick_##name, float, ));                \
  IDIOM(EACH_TYPE(pick_##name, double, ));
#define UNARY(X)                                                                                   \
  X(abs) X(acos) X(acosh) X(asin) X(asinh) X(atan) X(atanh) X(cbrt) X(ceil) X(cos) X(cosh) X(erf)  \
  X(erfc) X(exp) X(exp10) X(exp2) X(expm1) X(fabs) X(floor) X(ilogb) X(isfinite) X(isinf) X(isnan) \
  X(lgamma) X(llrint) X(llround) X(log) X(log10) X(log1p) X(log2) X(logb) X(lrint) X(lround)       \
  X(nearbyint) X(rint) X(round) X(rsqrt) X(signbit) X(sin) X(sinh) X(sqrt) X(tan) X(tanh)          \
  X(tgamma) X(trunc)
#define BINARY(X)                                                                                  \
  X(atan2) X(copysign) X(fdim) X(fmax) X(fmin) X(fmod) X(hypot) X(ldexp) X(max) X(min)             \
  X(nextafter) X(pow) X(remainder) X(scalbln) X(scalbn)
UNARY(PICKER)
BINARY(PICKER)

// What libraries write so that the fixed-width types reach CUDA's atomics.
__device__ inline int64_t atomicMin(int64_t* at, int64_t value) {
  return atomicMin(reinterpret_cast<long long*>(at), static_cast<long long>(value));
}

struct padded { char tag; int64_t count; };
#define PACKED std::tuple
namespace library = std;
using tiny = char;
template <class T> constexpr long layout_of = sizeof(T) * 100 + alignof(T);
template <class T> __device__ long bits_of(const T& value) {
  long bits = 0;
  memcpy(&bits, &value, sizeof value < sizeof bits ? sizeof value : sizeof bits);
  return bits;
}
struct tight { char tag; int count; } __attribute__((packed));
typedef struct { float x, y, z; struct { char c = '}'; } in; char d; } __align__(16) __attribute__((unused)) point;
struct nothing {};
struct three { char bytes[3]; };
struct two_ints { int x, y; };
__device__ int64_t least = 9;

// It is launched with 9 and 1.1f.
__global__ void idioms(long* out, int n, float x) {
  IDIOM(std::sqrt(n));
  IDIOM(pow(x, 2));
  IDIOM(fmax(0, x));
  IDIOM((atomicMin(&least, -int64_t(n)), least));
  IDIOM(std::isnormal(x));
  IDIOM(M_PI);

  UNARY(OF_ONE)
  BINARY(OF_TWO)
  IDIOM(pow(n, 2)); IDIOM(std::pow(2, x)); IDIOM(pow(x, 0.5)); IDIOM(pow(x, x));
  IDIOM(atan2(n, x)); IDIOM(fma(n, x, x)); IDIOM(std::log2(n)); IDIOM(ceil(n / 2));
  IDIOM(max(n, 0)); IDIOM(max(n, 1U)); IDIOM(min(x, 0.5)); IDIOM(max(int64_t(n), INT64_C(3)));
  IDIOM(std::max(n, 3)); IDIOM(std::min({n, 4, 7})); IDIOM(std::clamp(x, 0.f, 1.f));
  IDIOM(abs(-n)); IDIOM(std::abs(-x)); IDIOM(abs(-int64_t(n)));
  IDIOM(std::isnan(x)); IDIOM(signbit(-x)); IDIOM(isinf(x * INFINITY)); IDIOM(isnan(NAN));
  IDIOM(isgreater(x, 1)); IDIOM(std::isunordered(x, NAN)); IDIOM(std::fpclassify(x * 1e-40f));
  IDIOM(std::fpclassify(x * INFINITY) == FP_INFINITE); IDIOM(std::isnormal(x * 1e-300));
  IDIOM(int8_t(n)); IDIOM(uint16_t(n)); IDIOM(int64_t(n)); IDIOM(std::uint64_t(n));
  IDIOM(intptr_t(n)); IDIOM(uintmax_t(n)); IDIOM(int_fast16_t(n)); IDIOM(uint_fast32_t(n));
  IDIOM(int_least64_t(n)); IDIOM(size_t(n)); IDIOM(ptrdiff_t(n)); IDIOM(address(n));
  IDIOM(INT8_MIN); IDIOM(UINT32_MAX); IDIOM(INT64_MIN); IDIOM(UINT64_MAX); IDIOM(SIZE_MAX);
  IDIOM(INT_FAST32_MAX); IDIOM(UINT8_C(1)); IDIOM(UINT32_C(1)); IDIOM(UINT64_C(1) << 40);
  IDIOM(INT_MIN); IDIOM(UINT_MAX); IDIOM(LONG_MAX); IDIOM(ULONG_MAX); IDIOM(ULLONG_MAX);
  IDIOM(CHAR_MIN); IDIOM(RAND_MAX); IDIOM(FLT_MAX); IDIOM(DBL_EPSILON); IDIOM(-INFINITY);
  IDIOM(HUGE_VAL); IDIOM(std::numeric_limits<int64_t>::max());
  IDIOM(sizeof(char[offsetof(padded, count)]));
  IDIOM(long((__int128(n) << 70) >> 68));
  IDIOM(system_word(n)); IDIOM(machine_word(n)); IDIOM(is_hosted); IDIOM((__SIZE_TYPE__)n);
  IDIOM(__INT_MAX__); IDIOM(__FLT_MAX__); IDIOM(__DBL_EPSILON__); IDIOM(__WORDSIZE);

  IDIOM(bits_of(PACKED<int, float>(n, x))); IDIOM(bits_of(library::make_tuple('a', 'b', short(n))));
  IDIOM(layout_of<PACKED<char, char, double>>); IDIOM(layout_of<PACKED<char, int, nothing>>);
  IDIOM(layout_of<PACKED<char, PACKED<char, int>, short>>); IDIOM(layout_of<PACKED<>>);
  IDIOM(layout_of<PACKED<int, PACKED<int, int>>>); IDIOM(layout_of<PACKED<PACKED<PACKED<int>>>>);
  IDIOM(layout_of<PACKED<PACKED<>, int>>); IDIOM(layout_of<PACKED<PACKED<nothing>, int>>);
  IDIOM(layout_of<PACKED<nothing, nothing, char>>); IDIOM(layout_of<PACKED<PACKED<>, PACKED<>>>);
  IDIOM(layout_of<PACKED<char, PACKED<nothing, int>, nothing>>); IDIOM(layout_of<PACKED<char, std::pair<int, char>>>);
  IDIOM(bits_of(PACKED<short, PACKED<char, char>, int>(1, {2, 3}, n)));
  IDIOM(layout_of<std::aligned_storage_t<4>>); IDIOM(layout_of<std::aligned_storage<5, 2>::type>);
  IDIOM(layout_of<std::max_align_t>); IDIOM(layout_of<max_align_t>); IDIOM(has_gnu_abi);
  IDIOM(layout_of<std::optional<short>>); IDIOM(layout_of<std::optional<nothing>>);
  IDIOM(layout_of<std::variant<char, short>>); IDIOM(layout_of<std::variant<char, three>>);
  IDIOM(layout_of<std::pair<nothing, int>>); IDIOM(layout_of<PACKED<char, std::optional<int>>>);
  IDIOM(layout_of<tight>); IDIOM(layout_of<point>); IDIOM(sizeof(NULL));
  IDIOM(layout_of<std::array<double, 0>>); IDIOM(layout_of<std::array<short, 3>>);
  IDIOM(layout_of<library::atomic<tiny>>); IDIOM(layout_of<library::atomic_short>);
  IDIOM(layout_of<library::atomic_flag>); IDIOM(layout_of<std::atomic<three>>);
  IDIOM(layout_of<std::atomic<two_ints>>); IDIOM(layout_of<std::atomic<padded>>);
  const auto [whole, part] = std::tuple_cat(std::tuple(n), std::make_pair(x, 0) < std::pair(x, 1) ? std::tuple(x) : std::tuple(0.f));
  IDIOM(whole); IDIOM(part); IDIOM(std::tie(n, x) < std::make_tuple(9, 2.0));
  IDIOM(std::apply([](auto a, auto b) { return a - b; }, std::array{n, 2}));
  IDIOM(std::get<float>(PACKED<int, float>(std::pair(x, n)))); IDIOM(std::tuple_size_v<PACKED<int, int>>);
  IDIOM(std::array{1, n}.back()); IDIOM(std::get<1>(std::array{1, n}));

  IDIOM(bits_of("é\u00e9€")); IDIOM(bits_of(u8"é")); IDIOM(bits_of(L"é")); IDIOM(bits_of(u"€😀"));
  IDIOM(int(U'é')); IDIOM(bits_of(uR"(é\u)")); IDIOM(bits_of("\\u00e9")); IDIOM(1'000 + sizeof(L"é"));
}
