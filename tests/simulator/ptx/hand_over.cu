// Two warps fill a buffer with every form of stmatrix. A third copies it to `out` and adds it to `sum`. It learns that
// the buffer is full from a named barrier in odd rounds and from an mbarrier in even ones, and frees it the same way.

#include <cuda/ptx>
#include <cuda_bf16.h>

namespace ptx = cuda::ptx;

constexpr int kRounds = 3, kWriters = 2, kTiles = 14, kThreads = 32 * (kWriters + 1);
constexpr int kElements = kWriters * kTiles * 64;

// Stores r[0] to r[6] as seven tiles. Lane l gives row l of them, counted from each instruction's first tile.
#define STORE_SEVEN(TRANS, rows, r)                                                                                  \
  asm volatile("stmatrix.sync.aligned.m8n8.x1" TRANS ".shared.b16 [%0], {%1};" ::"r"(rows), "r"((r)[0]) : "memory"); \
  asm volatile("stmatrix.sync.aligned.m8n8.x2" TRANS ".shared.b16 [%0+128], {%1, %2};" ::"r"(rows), "r"((r)[1]),     \
               "r"((r)[2])                                                                                           \
               : "memory");                                                                                          \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" TRANS ".shared.b16 [%0+384], {%1, %2, %3, %4};" ::"r"(rows),          \
               "r"((r)[3]), "r"((r)[4]), "r"((r)[5]), "r"((r)[6])                                                    \
               : "memory")

extern "C" __global__ void hand_over(const unsigned* x, __nv_bfloat16* out, __nv_bfloat16* sum) {
  __shared__ alignas(128) __nv_bfloat16 buffer[kElements];
  __shared__ uint64_t full, empty;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(&full, 32 * kWriters);
    ptx::mbarrier_init(&empty, 1);
  }
  __syncthreads();

#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    const int first = (blockIdx.x * kRounds + round) * kElements;
    const bool named = round % 2 == 1;
    if (warp < kWriters) {
      unsigned r[kTiles];
      for (int i = 0; i < kTiles; ++i) r[i] = x[first / 2 + (warp * kTiles + i) * 32 + lane];
      const unsigned rows = __cvta_generic_to_shared(buffer + warp * kTiles * 64 + lane * 8);
      STORE_SEVEN("", rows, r);
      STORE_SEVEN(".trans", rows + 7 * 128, r + 7);
      ptx::fence_proxy_async(ptx::space_shared);
      if (named) {
        asm volatile("bar.arrive 1, %0;" ::"n"(kThreads) : "memory");
        asm volatile("bar.sync 2, %0;" ::"n"(kThreads) : "memory");
      } else {
        ptx::mbarrier_arrive(&full);
        while (!ptx::mbarrier_try_wait_parity(&empty, round / 2 % 2)) continue;
      }
      continue;
    }
    if (named) asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
    if (lane == 0) {
      while (!named && !ptx::mbarrier_try_wait_parity(&full, round / 2 % 2)) continue;
      ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out + first, buffer, sizeof buffer);
      ptx::cp_reduce_async_bulk(ptx::space_global, ptx::space_shared, ptx::op_add, sum + round * kElements, buffer,
                                sizeof buffer);
      ptx::cp_async_bulk_commit_group();
      ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
      if (!named) ptx::mbarrier_arrive(&empty);
    }
    __syncwarp();
    if (named) asm volatile("bar.arrive 2, %0;" ::"n"(kThreads) : "memory");
  }
}
