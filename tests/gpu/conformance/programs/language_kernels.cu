// Each thread writes one word, which the test works out on the host.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void

constexpr unsigned all_lanes = 0xffffffffU;

__device__ unsigned thread_number() {
  return (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

KERNEL shuffle_in_both_arms(unsigned* out) {
  unsigned own = threadIdx.x;
  for (unsigned turn = 0; turn < 3; ++turn) {
    if (threadIdx.x % 2 == 0) {
      asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // even" : "=r"(own) : "r"(own + 100));
    } else {
      asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // odd" : "=r"(own) : "r"(own * 2));
    }
  }
  out[threadIdx.x] = own;
}

KERNEL shuffle_in_segments(unsigned* out) {
  const unsigned own = thread_number();
  out[own] = __shfl_up_sync(all_lanes, own, 3, 8) << 16 |
             __shfl_sync(all_lanes, own, own * 5, 16) << 8 | __shfl_down_sync(all_lanes, own, 2, 4);
}

KERNEL vote_in_groups(unsigned* out) {
  const unsigned lane = threadIdx.x;
  if (lane >= 24) {
    return;
  }
  const unsigned group = __match_any_sync(0xffffff, lane % 3);
  out[lane] = __ballot_sync(group, lane < 12) | __all_sync(group, lane != 4) << 24 |
              __any_sync(group, lane == 5) << 25;
}

KERNEL count_at_barrier(unsigned* out) {
  if (threadIdx.x >= 70) {
    return;
  }
  out[threadIdx.x] = __syncthreads_count(threadIdx.x % 3 == 0) * 100 +
                     (__syncthreads_and(threadIdx.x < 69) != 0) * 10 +
                     (__syncthreads_or(threadIdx.x == 69) != 0);
}

KERNEL take_lock(unsigned* lock, volatile unsigned* total) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  __threadfence();
  *total = *total + thread_number();
  __threadfence();
  atomicExch(lock, 0);
}

KERNEL wait_for_later_warp(unsigned* out) {
  __shared__ volatile unsigned turn;
  turn = blockDim.x - 1;
  __syncthreads();
  while (turn != threadIdx.x) {
  }
  out[threadIdx.x] = threadIdx.x + 1 < blockDim.x ? out[threadIdx.x + 1] + 2 : 0;
  __threadfence_block();
  turn = threadIdx.x - 1;
}

KERNEL wait_for_earlier_block(volatile unsigned* out) {
  unsigned before = 0;
  while (blockIdx.x > 0 && (before = out[blockIdx.x - 1]) == 0) {
  }
  out[blockIdx.x] = before + 3;
}

KERNEL use_each_atomic(unsigned* out, double* sum) {
  __shared__ unsigned count;
  count = 0;
  __syncthreads();
  const unsigned own = threadIdx.x;
  atomicAdd(&count, own);
  atomicMin(reinterpret_cast<int*>(out + 1), 5 - int(own));
  atomicMax(out + 2, own * 7 % 64);
  atomicOr(out + 3, 1U << own % 20);
  atomicXor(out + 4, own + 1);
  atomicInc(out + 5, 9);
  atomicDec(out + 6, 9);
  atomicAdd(sum, 0.25);
  __syncthreads();
  out[0] = count;
}

template <class T>
__device__ unsigned through_local_array(unsigned own, unsigned place) {
  T table[37];
  for (unsigned i = 0; i < 37; ++i) {
    table[(i + own) % 37] = T(i * 3);
  }
  table[place] += 1;
  return unsigned(table[own * 5 % 37] + table[place]);
}

KERNEL index_local_arrays(unsigned* out, unsigned place) {
  const unsigned own = thread_number();
  out[own] = through_local_array<unsigned char>(own, place) << 20 |
             through_local_array<unsigned>(own, place) << 10 |
             through_local_array<double>(own, place);
}

struct parts {
  char small;
  double large;
  short list[3];
};

__device__ __noinline__ parts add_to(unsigned* anywhere, parts given) {
  *anywhere += given.small + given.list[2];
  given.large += *anywhere;
  return given;
}

KERNEL call_with_any_pointer(unsigned* out) {
  __shared__ unsigned shared[64];
  const unsigned own = threadIdx.x;
  unsigned local = 1000;
  shared[own] = 2000;
  out[own] = 3000;
  unsigned* const chosen = own % 3 == 0 ? &local : own % 3 == 1 ? shared + own : out + own;
  const parts back = add_to(chosen, {1, 0.5, {0, 0, short(own)}});
  out[own] = unsigned(back.large * 2) + *chosen + __isShared(chosen);
}

__constant__ short primes[2][3] = {{2, 3, 5}, {7, -11}};
__device__ unsigned base = 100;
__device__ unsigned* base_pointer = &base;

KERNEL read_variables(unsigned* out) {
  out[threadIdx.x] = *base_pointer + primes[threadIdx.x / 3][threadIdx.x % 3];
}

// All lanes of the first warps store, and only some of the last.
template <class T>
__device__ void copy_both_ways(const T* in, T* straight, T* reversed, unsigned count) {
  const unsigned own = thread_number();
  if (own < count) {
    straight[own] = in[own];
    reversed[count - 1 - own] = in[own];
  }
}

#define COPY(type)                                                                                 \
  KERNEL copy_##type(const type* in, type* straight, type* reversed, unsigned count) {             \
    copy_both_ways(in, straight, reversed, count);                                                 \
  }

COPY(char)
COPY(uchar4)
COPY(short2)
COPY(float2)
COPY(float3)
COPY(uint4)
COPY(double2)

KERNEL sum_in_last_block(unsigned* total, volatile unsigned* parts, unsigned* finished) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    parts[blockIdx.x] = blockIdx.x + 1;
    __threadfence();
    is_last = atomicInc(finished, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  for (unsigned i = threadIdx.x; is_last && i < gridDim.x; i += blockDim.x) {
    atomicAdd(total, parts[i]);
  }
}

KERNEL enter_loop_twice(unsigned* out) {
  unsigned hash = 0;
  unsigned left = threadIdx.x % 7 + 1;
  if (threadIdx.x % 3 == 0) {
    goto middle;
  }
  hash = threadIdx.x;
  do {
    hash = hash * 3 + 1;
  middle:
    hash ^= left;
  } while (--left > 0);
  out[threadIdx.x] = hash;
}

__device__ unsigned fibonacci(unsigned n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

struct cell {
  unsigned value;
  cell* next;
};

/// Each frame adds a cell to a list that runs through the stack.
__device__ __noinline__ unsigned sum_down(unsigned depth, cell* above) {
  cell own{depth, above};
  if (depth > 0) {
    return sum_down(depth - 1, &own);
  }
  unsigned sum = 0;
  for (const cell* at = &own; at != nullptr; at = at->next) {
    sum += at->value;
  }
  return sum;
}

__device__ __noinline__ bool is_odd(unsigned n);

__device__ __noinline__ bool is_even(unsigned n) {
  return n == 0 || is_odd(n - 1);
}

__device__ __noinline__ bool is_odd(unsigned n) {
  return n != 0 && is_even(n - 1);
}

KERNEL recurse(unsigned* out) {
  const unsigned own = thread_number();
  out[own] = fibonacci(own % 12) * 1000 + sum_down(own % 6, nullptr) * 10 + is_odd(own % 9);
}

__device__ unsigned twice(unsigned x) {
  return 2 * x;
}

__device__ unsigned squared(unsigned x) {
  return x * x;
}

__device__ unsigned (*operations[])(unsigned) = {twice, squared, fibonacci};

struct shape {
  __device__ virtual unsigned area() const = 0;
};

struct square : shape {
  __device__ explicit square(unsigned length) : side(length) {}
  __device__ unsigned area() const override { return side * side; }
  unsigned side;
};

struct strip : shape {
  __device__ explicit strip(unsigned length) : side(length) {}
  __device__ unsigned area() const override { return 3 * side; }
  unsigned side;
};

__device__ __noinline__ unsigned area_of(const shape& any) {
  return any.area();
}

KERNEL call_through_pointers(unsigned* out) {
  const unsigned own = threadIdx.x;
  const square first(own);
  const strip second(own);
  const shape& chosen = own % 2 == 0 ? static_cast<const shape&>(first) : second;
  out[own] = operations[own % 3](own % 3 == 2 ? own % 10 : own) + area_of(chosen) * 10000;
}

__device__ __noinline__ unsigned sum_of_group(unsigned own, unsigned size, unsigned* board) {
  if (size == 1) {
    return own;
  }
  const unsigned of_half = sum_of_group(own, size / 2, board);
  if (size <= 32) {
    return of_half + __shfl_xor_sync(all_lanes, of_half, size / 2);
  }
  board[threadIdx.x] = of_half;
  __syncthreads();
  return of_half + board[threadIdx.x ^ size / 2];
}

KERNEL meet_in_recursion(unsigned* out) {
  __shared__ unsigned board[64];
  out[threadIdx.x] = sum_of_group(threadIdx.x, blockDim.x, board);
}

/// The first two warps each feed one of the last two, through a pair of barriers of their own.
KERNEL hand_over(unsigned* out) {
  __shared__ volatile unsigned slots[64];
  const unsigned own = threadIdx.x % 64;
  const unsigned full = 1 + own / 32 * 2;
  for (unsigned turn = 0; turn < 4; ++turn) {
    if (threadIdx.x < 64) {
      slots[own] = own * (turn + 1) + turn;
      asm volatile("bar.arrive %0, 64; bar.sync %1, 64;" ::"r"(full), "r"(full + 1) : "memory");
    } else {
      asm volatile("bar.sync %0, 64;" ::"r"(full) : "memory");
      out[threadIdx.x] += slots[own];
      asm volatile("bar.arrive %0, 64;" ::"r"(full + 1) : "memory");
    }
  }
}

KERNEL chase_in_step(unsigned* out, const unsigned* links) {
  __shared__ volatile unsigned ends[32];
  unsigned at = threadIdx.x;
  for (unsigned left = links[at]; left > 0; --left) {
    at = links[links[at]];
  }
  ends[threadIdx.x] = at;
  out[threadIdx.x] = ends[threadIdx.x ^ 1];
}

KERNEL make_lists(cell** lists) {
  for (unsigned value = 0; value <= threadIdx.x; ++value) {
    lists[threadIdx.x] = new cell{value, lists[threadIdx.x]};
  }
}

KERNEL sum_lists(unsigned* out, cell** lists) {
  for (cell* at = lists[threadIdx.x]; at != nullptr;) {
    const cell taken = *at;
    delete at;
    out[threadIdx.x] += taken.value;
    at = taken.next;
  }
}

KERNEL use_halves(unsigned* out) {
  __shared__ __half total;
  total = 0;
  __syncthreads();
  atomicAdd(&total, __float2half(0.5F));
  __syncthreads();
  const float own = threadIdx.x;
  const __half2 pair = __hfma2(__floats2half2_rn(0, own), __float2half2_rn(3), __float2half2_rn(1));
  const __nv_bfloat16 most = __hmax(__float2bfloat16(own), __float2bfloat16(20));
  out[threadIdx.x] = __high2float(pair) * 1000 + __bfloat162float(most) + __half2float(total);
}

// The low words of a quotient and a remainder of 128 bits, signed in the odd threads.
KERNEL divide_wide(unsigned* out) {
  const unsigned long long seed = (threadIdx.x / 4 + 1) * 0x9e3779b97f4a7c15ULL;
  const unsigned __int128 a = static_cast<unsigned __int128>(seed) * ~seed << 1U;
  const unsigned __int128 b = (a >> (threadIdx.x / 4 * 2 + 3)) + 1000000007;
  const __int128 signed_a = -static_cast<__int128>(a);
  const __int128 signed_b = static_cast<__int128>(b);
  const unsigned __int128 answers[] = {a / b, static_cast<unsigned __int128>(signed_a / signed_b),
                                       a % b, static_cast<unsigned __int128>(signed_a % signed_b)};
  out[threadIdx.x] = static_cast<unsigned>(answers[threadIdx.x % 4]);
}
