// Hopper's asynchronous instructions: mbarrier, TMA and wgmma.
#pragma once

#include <cuda.h>
#include <cuda_fp16.h>

#include <cstdint>

__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// A phase ends when one thread has arrived and all the bytes that it announced have landed.
__device__ inline void barrier_init(uint64_t* barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void barrier_expect(uint64_t* barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

__device__ inline void barrier_wait(uint64_t* barrier, uint32_t parity) {
  uint32_t done;
  do {
    asm volatile("{ .reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2; "
                 "selp.u32 %0, 1, 0, ended; }"
                 : "=r"(done)
                 : "r"(shared_address(barrier)), "r"(parity)
                 : "memory");
  } while (!done);
}

__device__ inline void tma_load(half* tile, const CUtensorMap* map, int row, int col, uint64_t* barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3}], [%4];"
               :
               : "r"(shared_address(tile)), "l"(map), "r"(col), "r"(row), "r"(shared_address(barrier))
               : "memory");
}

// Describes rows of 128 bytes with the 128-byte swizzle, which repeats every eight rows.
__device__ inline uint64_t matrix_descriptor(const half* first) {
  const uint64_t start = (shared_address(first) & 0x3ffff) / 16;
  const uint64_t leading_offset = 1;  // Unused when k runs along swizzled rows.
  const uint64_t eight_rows = 8 * 128 / 16, swizzle_128_bytes = 1;
  return start | leading_offset << 16 | eight_rows << 32 | swizzle_128_bytes << 62;
}

// Stops the compiler from moving a use of the accumulators into the time when wgmma owns them.
__device__ inline void pin(float (&d)[32]) {
#pragma unroll
  for (int v = 0; v < 32; v++) asm volatile("" : "+f"(d[v])::"memory");
}

#define FOUR_FROM(v) "+f"(d[v]), "+f"(d[v + 1]), "+f"(d[v + 2]), "+f"(d[v + 3])

// d += a * b^T for two 64 x 64 tiles in shared memory, by the four warps of a warpgroup.
__device__ inline void multiply_tiles(float (&d)[32], const half* a, const half* b) {
  pin(d);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int k = 0; k < 64; k += 16) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
                 "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
                 "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, 1, 1, 1, 0, 0;"
                 : FOUR_FROM(0), FOUR_FROM(4), FOUR_FROM(8), FOUR_FROM(12), FOUR_FROM(16), FOUR_FROM(20), FOUR_FROM(24),
                   FOUR_FROM(28)
                 : "l"(matrix_descriptor(a + k)), "l"(matrix_descriptor(b + k))
                 : "memory");
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(d);
}
