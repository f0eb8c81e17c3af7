// What takes a GPU of sm_90 or later.

#include <cooperative_groups.h>
#include <cuda.h>

/// Each block gives what the next block of its cluster has in its shared memory.
__device__ void read_neighbour(unsigned* out) {
  __shared__ unsigned own;
  const auto cluster = cooperative_groups::this_cluster();
  own = 100 + blockIdx.x;
  cluster.sync();
  out[blockIdx.x] =
      *cluster.map_shared_rank(&own, (cluster.block_rank() + 1) % cluster.num_blocks());
  cluster.sync();
}

extern "C" __global__ void in_any_cluster(unsigned* out) {
  read_neighbour(out);
}

extern "C" __global__ void __cluster_dims__(2, 1, 1) in_pairs(unsigned* out) {
  read_neighbour(out);
}

/// One block of 128 threads copies a tile of 8 rows and 16 columns.
extern "C" __global__ void load_tile(const __grid_constant__ CUtensorMap map, int column, int row,
                                     unsigned* out) {
  __shared__ alignas(128) unsigned tile[128];
  __shared__ alignas(8) unsigned long long barrier;
  const auto tile_at = static_cast<unsigned>(__cvta_generic_to_shared(tile));
  const auto barrier_at = static_cast<unsigned>(__cvta_generic_to_shared(&barrier));
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier_at) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 512;" ::"r"(barrier_at)
                 : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" ::"r"(tile_at),
                 "l"(&map), "r"(column), "r"(row), "r"(barrier_at)
                 : "memory");
  }
  for (unsigned has_arrived = 0; has_arrived == 0;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                 " selp.u32 %0, 1, 0, p; }"
                 : "=r"(has_arrived)
                 : "r"(barrier_at)
                 : "memory");
  }
  out[threadIdx.x] = tile[threadIdx.x];
}
