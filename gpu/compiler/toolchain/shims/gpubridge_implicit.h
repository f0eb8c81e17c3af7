#include <algorithm>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda/std/type_traits>

// CUB 2.5 needs this for warps whose size is no power of two.
namespace std {
using ::cuda::std::is_pointer;
}

typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
