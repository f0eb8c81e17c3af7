#include "gpu/compiler/toolchain/platform.hpp"

#include <algorithm>
#include <array>
#include <climits>

#include <endian.h>

// The define with the value that it has in this file.
#define GPUBRIDGE_TEXT(value) #value
#define GPUBRIDGE_SAME(name) #name "=" GPUBRIDGE_TEXT(name)

namespace gpubridge::gpu::compiler {

namespace {

// clang-format off
constexpr auto layout = std::to_array<std::string_view>({
    GPUBRIDGE_SAME(__BYTE_ORDER__), GPUBRIDGE_SAME(__FLOAT_WORD_ORDER__),
    GPUBRIDGE_SAME(__ORDER_LITTLE_ENDIAN__), GPUBRIDGE_SAME(__ORDER_BIG_ENDIAN__),
    GPUBRIDGE_SAME(__ORDER_PDP_ENDIAN__), GPUBRIDGE_SAME(__BYTE_ORDER),
    GPUBRIDGE_SAME(__LITTLE_ENDIAN), GPUBRIDGE_SAME(__BIG_ENDIAN), GPUBRIDGE_SAME(__PDP_ENDIAN),
    GPUBRIDGE_SAME(__CHAR_BIT__), GPUBRIDGE_SAME(__WORDSIZE), GPUBRIDGE_SAME(_LP64),
    GPUBRIDGE_SAME(__BIGGEST_ALIGNMENT__), GPUBRIDGE_SAME(__SIZEOF_SHORT__),
    GPUBRIDGE_SAME(__SIZEOF_INT__), GPUBRIDGE_SAME(__SIZEOF_LONG__),
    GPUBRIDGE_SAME(__SIZEOF_LONG_LONG__), GPUBRIDGE_SAME(__SIZEOF_INT128__),
    GPUBRIDGE_SAME(__SIZEOF_FLOAT__), GPUBRIDGE_SAME(__SIZEOF_DOUBLE__),
    GPUBRIDGE_SAME(__SIZEOF_LONG_DOUBLE__), GPUBRIDGE_SAME(__SIZEOF_POINTER__),
    GPUBRIDGE_SAME(__SIZEOF_PTRDIFF_T__), GPUBRIDGE_SAME(__SIZEOF_SIZE_T__),
    GPUBRIDGE_SAME(__SIZEOF_WCHAR_T__), GPUBRIDGE_SAME(__SIZEOF_WINT_T__),
    GPUBRIDGE_SAME(__SCHAR_MAX__), GPUBRIDGE_SAME(__SHRT_MAX__), GPUBRIDGE_SAME(__INT_MAX__),
    GPUBRIDGE_SAME(__LONG_MAX__), GPUBRIDGE_SAME(__LONG_LONG_MAX__), GPUBRIDGE_SAME(__WCHAR_MAX__),
    GPUBRIDGE_SAME(__SIZE_MAX__), GPUBRIDGE_SAME(__PTRDIFF_MAX__), GPUBRIDGE_SAME(__INTPTR_MAX__),
    GPUBRIDGE_SAME(__UINTPTR_MAX__), GPUBRIDGE_SAME(__INTMAX_MAX__),
    GPUBRIDGE_SAME(__UINTMAX_MAX__), GPUBRIDGE_SAME(__INT8_MAX__), GPUBRIDGE_SAME(__UINT8_MAX__),
    GPUBRIDGE_SAME(__INT16_MAX__), GPUBRIDGE_SAME(__UINT16_MAX__), GPUBRIDGE_SAME(__INT32_MAX__),
    GPUBRIDGE_SAME(__UINT32_MAX__), GPUBRIDGE_SAME(__INT64_MAX__), GPUBRIDGE_SAME(__UINT64_MAX__),
    GPUBRIDGE_SAME(__SHRT_WIDTH__), GPUBRIDGE_SAME(__INT_WIDTH__), GPUBRIDGE_SAME(__LONG_WIDTH__),
    GPUBRIDGE_SAME(__SIZE_WIDTH__), GPUBRIDGE_SAME(__PTRDIFF_WIDTH__),
    GPUBRIDGE_SAME(__INTPTR_WIDTH__), GPUBRIDGE_SAME(__SIZE_TYPE__),
    GPUBRIDGE_SAME(__PTRDIFF_TYPE__), GPUBRIDGE_SAME(__INTPTR_TYPE__),
    GPUBRIDGE_SAME(__UINTPTR_TYPE__), GPUBRIDGE_SAME(__INT8_TYPE__), GPUBRIDGE_SAME(__UINT8_TYPE__),
    GPUBRIDGE_SAME(__INT16_TYPE__), GPUBRIDGE_SAME(__UINT16_TYPE__), GPUBRIDGE_SAME(__INT32_TYPE__),
    GPUBRIDGE_SAME(__UINT32_TYPE__), GPUBRIDGE_SAME(__INT64_TYPE__),
    GPUBRIDGE_SAME(__UINT64_TYPE__), GPUBRIDGE_SAME(__FLT_RADIX__),
    GPUBRIDGE_SAME(__FLT_MANT_DIG__), GPUBRIDGE_SAME(__FLT_DIG__), GPUBRIDGE_SAME(__FLT_MIN_EXP__),
    GPUBRIDGE_SAME(__FLT_MAX_EXP__), GPUBRIDGE_SAME(__DBL_MANT_DIG__), GPUBRIDGE_SAME(__DBL_DIG__),
    GPUBRIDGE_SAME(__DBL_MIN_EXP__), GPUBRIDGE_SAME(__DBL_MAX_EXP__), GPUBRIDGE_SAME(__FLT_MIN__),
    GPUBRIDGE_SAME(__FLT_MAX__), GPUBRIDGE_SAME(__FLT_EPSILON__), "__DBL_MIN__=0x1p-1022",
    "__DBL_MAX__=0x1.fffffffffffffp1023", "__DBL_EPSILON__=0x1p-52", "__FLT_EVAL_METHOD__=0"});

constexpr auto system = std::to_array<std::string_view>({
    "__linux__", "__linux", "linux", "__gnu_linux__", "__unix__", "__unix", "unix", "__ELF__",
    "_GNU_SOURCE", "_DEFAULT_SOURCE", "_POSIX_SOURCE", "_POSIX_C_SOURCE=200809L",
    "_XOPEN_SOURCE=700", "__STDC_IEC_559__", "__STDC_UTF_16__", "__STDC_UTF_32__",
    "__STDCPP_THREADS__", "__FINITE_MATH_ONLY__=0", "BYTE_ORDER=1234", "LITTLE_ENDIAN=1234",
    "BIG_ENDIAN=4321", "PDP_ENDIAN=3412", "LONG_BIT=64", "WORD_BIT=32",
    "SSIZE_MAX=0x7fffffffffffffffL", "PATH_MAX=4096", "BUFSIZ=8192", "EOF=(-1)",
    "CLOCKS_PER_SEC=1000000L", "CHAR_WIDTH=8", "SHRT_WIDTH=16", "INT_WIDTH=32", "UINT_WIDTH=32",
    "LONG_WIDTH=64", "ULONG_WIDTH=64", "LLONG_WIDTH=64", "ULLONG_WIDTH=64", "__GLIBC__=2",
    "__GLIBC_MINOR__=36",
#ifdef __x86_64__
    "__x86_64__", "__x86_64", "__amd64__", "__amd64", "__MMX__", "__SSE__", "__SSE2__",
#else
    "__aarch64__", "__ARM_NEON",
#endif
});

constexpr auto compiler = std::to_array<std::string_view>({
    "__NVCC__", "__CUDACC_RELAXED_CONSTEXPR__", "__CUDACC_EXTENDED_LAMBDA__", "__GNUC__=12",
    "__GNUG__=12", "__GNUC_MINOR__=2", "__GNUC_PATCHLEVEL__=0", "__GXX_EXPERIMENTAL_CXX0X__",
    "__GLIBCXX__=20220819", "_GLIBCXX_RELEASE=12", "__GXX_ABI_VERSION=1017", "__GXX_WEAK__",
    "__STDCPP_DEFAULT_NEW_ALIGNMENT__=16"});

constexpr auto headers = std::to_array<std::string_view>({
    "any", "barrier", "bitset", "cctype", "cerrno", "cfenv", "charconv", "chrono", "clocale",
    "compare", "condition_variable", "csetjmp", "csignal", "cstdarg", "ctime", "ctype.h", "cwchar",
    "deque", "dlfcn.h", "endian.h", "errno.h", "exception", "execution", "fcntl.h", "fenv.h",
    "filesystem", "forward_list", "fstream", "future", "iomanip", "ios", "iosfwd", "iostream",
    "istream", "latch", "list", "locale", "map", "memory", "memory_resource", "mutex", "ostream",
    "pthread.h", "queue", "random", "ranges", "regex", "semaphore", "set", "shared_mutex",
    "signal.h", "source_location", "sstream", "stack", "stdarg.h", "stdexcept", "streambuf",
    "string", "string_view", "sys/mman.h", "sys/stat.h", "sys/time.h", "sys/types.h",
    "system_error", "thread", "time.h", "typeindex", "typeinfo", "unistd.h", "unordered_map",
    "unordered_set", "valarray", "vector", "version", "wchar.h"});
// clang-format on

} // namespace

std::span<const std::string_view> layout_defines() {
  return layout;
}

std::span<const std::string_view> system_defines() {
  return system;
}

std::span<const std::string_view> compiler_defines() {
  return compiler;
}

bool is_system_header(std::string_view name) {
  return std::ranges::count(headers, name) != 0;
}

} // namespace gpubridge::gpu::compiler
