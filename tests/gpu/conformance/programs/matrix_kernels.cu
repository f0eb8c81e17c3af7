#include <mma.h>

using namespace nvcuda;

// D = A * B + C, with a warp for each tile of D. All four are square. C and D lie in opposite
// orders, and C as A does.
template <int M, int N, int K, class Factor, class OrderOfA, class OrderOfB, class Stored,
          class Sum>
__device__ void multiply(const Stored* a, const Stored* b, const Sum* c, Sum* d, int size,
                         int packed = 1) {
  const int warp = blockIdx.x * blockDim.y + threadIdx.y;
  const int row = warp / (size / N) * M;
  const int column = warp % (size / N) * N;
  if (row >= size) {
    return;
  }
  const auto at = [&](bool in_rows, int i, int j) { return in_rows ? i * size + j : j * size + i; };
  const bool a_in_rows = OrderOfA::in_rows;
  wmma::fragment<wmma::matrix_a, M, N, K, Factor, typename OrderOfA::order> left;
  wmma::fragment<wmma::matrix_b, M, N, K, Factor, typename OrderOfB::order> right;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> sum, added;
  wmma::fill_fragment(sum, 0);
  for (int k = 0; k < size; k += K) {
    wmma::load_matrix_sync(left, a + at(a_in_rows, row, k) / packed, size);
    wmma::load_matrix_sync(right, b + at(OrderOfB::in_rows, k, column) / packed, size);
    if constexpr (K == 128) {
      wmma::bmma_sync(sum, left, right, sum, wmma::experimental::bmmaBitOpAND);
    } else {
      wmma::mma_sync(sum, left, right, sum);
    }
  }
  wmma::load_matrix_sync(added, c + at(a_in_rows, row, column), size,
                         a_in_rows ? wmma::mem_row_major : wmma::mem_col_major);
  for (int i = 0; i < sum.num_elements; ++i) {
    sum.x[i] += added.x[i];
  }
  wmma::store_matrix_sync(d + at(!a_in_rows, row, column), sum, size,
                          a_in_rows ? wmma::mem_col_major : wmma::mem_row_major);
}

struct row {
  using order = wmma::row_major;
  static constexpr bool in_rows = true;
};

struct col {
  using order = wmma::col_major;
  static constexpr bool in_rows = false;
};

using f16 = half;
using bf16 = __nv_bfloat16;
using tf32 = wmma::precision::tf32;
using f32 = float;
using f64 = double;
using s8 = signed char;
using u8 = unsigned char;
using s32 = int;
using s4 = wmma::experimental::precision::s4;
using b1 = wmma::experimental::precision::b1;

#define PRODUCT(FACTOR, SUM, M, N, K, A, B, STORED, PACKED)                                        \
  extern "C" __global__ void FACTOR##_##SUM##_m##M##_##A##_##B(const STORED* a, const STORED* b,   \
                                                               const SUM* c, SUM* d, int size) {   \
    multiply<M, N, K, FACTOR, A, B>(a, b, c, d, size, PACKED);                                     \
  }

PRODUCT(f16, f32, 16, 16, 16, row, col, f16, 1)
PRODUCT(f16, f16, 32, 8, 16, col, row, f16, 1)
PRODUCT(f16, f32, 8, 32, 16, col, col, f16, 1)
PRODUCT(bf16, f32, 16, 16, 16, row, row, bf16, 1)
PRODUCT(bf16, f32, 8, 32, 16, col, row, bf16, 1)
PRODUCT(tf32, f32, 16, 16, 8, col, row, f32, 1)
PRODUCT(f64, f64, 8, 8, 4, col, row, f64, 1)
PRODUCT(s8, s32, 16, 16, 16, row, col, s8, 1)
PRODUCT(u8, s32, 32, 8, 16, row, row, u8, 1)
PRODUCT(s4, s32, 8, 8, 32, row, col, u8, 2)
PRODUCT(b1, s32, 8, 8, 128, row, col, u8, 8)

__device__ unsigned in_shared(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// The usual shape of a product on Ampere: two stages of asynchronous copies, then `ldmatrix` and
// `mma`. A block of two warps makes 32 by 16 elements of D = A * B, all of which lie in rows.
extern "C" __global__ void staged_product(const half* a, const half* b, float* d, int size) {
  __shared__ __align__(16) half left[2][32][24], right[2][16][24];
  const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
  const auto fetch = [&](int stage, int k) {
    const int line = thread / 2, start = thread % 2 * 8;
    asm volatile(
        "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(in_shared(&left[stage][line][start])),
        "l"(a + (blockIdx.y * 32 + line) * size + k + start));
    asm volatile("{ .reg .pred p; setp.lt.s32 p, %2, 16;"
                 "@p cp.async.ca.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(
                     in_shared(&right[stage][line % 16][start])),
                 "l"(b + (k + line) * size + blockIdx.x * 16 + start), "r"(line));
  };
  float sum[2][4] = {};
  fetch(0, 0);
  for (int k = 0, stage = 0; k < size; k += 16, stage ^= 1) {
    asm volatile("cp.async.commit_group; cp.async.wait_group 0;" ::: "memory");
    __syncthreads();
    if (k + 16 < size) {
      fetch(stage ^ 1, k + 16);
    }
    unsigned x[4], y[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(in_shared(&left[stage][warp * 16 + lane % 16][lane / 16 * 8])));
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(y[0]), "=r"(y[1]), "=r"(y[2]), "=r"(y[3])
                 : "l"(&right[stage][lane % 16][lane / 16 * 8]));
    for (int n = 0; n < 2; ++n) {
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3},"
                   "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+f"(sum[n][0]), "+f"(sum[n][1]), "+f"(sum[n][2]), "+f"(sum[n][3])
                   : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[2 * n]), "r"(y[2 * n + 1]));
    }
  }
  for (int i = 0; i < 8; ++i) {
    d[(blockIdx.y * 32 + warp * 16 + lane / 4 + i / 2 % 2 * 8) * size + blockIdx.x * 16 +
      i / 4 * 8 + lane % 4 * 2 + i % 2] = sum[i / 4][i % 4];
  }
}
