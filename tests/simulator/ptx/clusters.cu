// Two kernels for clusters. -DKERNEL_<name> picks one.

#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda/ptx>

namespace ptx = cuda::ptx;

#if defined(KERNEL_multicast)
// A pipeline as CUTLASS builds it. Each of two blocks loads half of every tile for both, and its two consumer warps
// free a stage in both. Block b sums the tiles times b + 1, and each cluster has its own 32 columns.
constexpr int kStages = 2, kTiles = 5, kRows = 8, kColumns = 32, kConsumers = 2;

extern "C" __global__ void __cluster_dims__(2, 1, 1) multicast(const __grid_constant__ CUtensorMap x, float* out) {
  __shared__ alignas(128) float tiles[kStages][kRows][kColumns];
  __shared__ uint64_t full[kStages], empty[kStages];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, rank = ptx::get_sreg_cluster_ctarank();
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < kStages; ++stage) {
      ptx::mbarrier_init(&full[stage], 1);
      ptx::mbarrier_init(&empty[stage], 2 * kConsumers);
    }
  }
  ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");

  if (warp == kConsumers) {
    // The last rounds load nothing: they keep the block alive for the other's arrivals.
#pragma unroll 1
    for (int i = 0; lane == 0 && i < kTiles + kStages; ++i) {
      const int stage = i % kStages;
      while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, &empty[stage], (i / kStages + 1) % 2))
        continue;
      if (i >= kTiles) continue;
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full[stage],
                                     sizeof tiles[0]);
      const int corner[] = {static_cast<int>(ptx::get_sreg_clusterid_x()) * kColumns, i * kRows + rank * kRows / 2};
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tiles[stage][rank * kRows / 2], &x, corner,
                                &full[stage], uint16_t{3});
    }
    return;
  }

  float sum = 0;
#pragma unroll 1
  for (int i = 0; i < kTiles; ++i) {
    const int stage = i % kStages;
    while (!ptx::mbarrier_try_wait_parity(&full[stage], i / kStages % 2)) continue;
    for (int row = warp; row < kRows; row += kConsumers) sum += tiles[stage][row][lane];
    ptx::fence_proxy_async(ptx::space_shared);
    __syncwarp();
    if (lane >= 2) continue;
    asm volatile(
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(
            static_cast<unsigned>(__cvta_generic_to_shared(&empty[stage]))),
        "r"(lane)
        : "memory");
  }
  out[blockIdx.x * 32 * kConsumers + threadIdx.x] = sum * (blockIdx.x + 1);
}

#elif defined(KERNEL_neighbours)
// Each block of four reads the next one's shared memory, and all add to the first one's.
extern "C" __global__ void __cluster_dims__(4, 1, 1) neighbours(const int* x, int* out, int* sums) {
  __shared__ int tile[64], sum;
  const auto cluster = cooperative_groups::this_cluster();
  const unsigned i = blockIdx.x * 64 + threadIdx.x, rank = cluster.block_rank();
  tile[threadIdx.x] = x[i];
  if (threadIdx.x == 0) sum = 0;
  cluster.sync();
  out[i] = cluster.map_shared_rank(tile, (rank + 1) % cluster.num_blocks())[63 - threadIdx.x];
  atomicAdd(cluster.map_shared_rank(&sum, 0), x[i]);
  cluster.sync();
  if (rank == 0 && threadIdx.x == 0) sums[blockIdx.x / 4] = sum;
}
#endif
