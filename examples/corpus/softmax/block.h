#pragma once

#include "../warp.h"

// Reduces over the block. Every thread gets the result.
template <int THREADS, typename Combine>
__device__ float block_reduce(float value, Combine combine) {
  __shared__ float of_warp[THREADS / 32];
  value = warp_reduce(value, combine);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  float result = of_warp[0];
  for (int w = 1; w < THREADS / 32; w++) result = combine(result, of_warp[w]);
  return result;
}
