// The sum of an array: a grid-stride loop, a tree in shared memory, the last warp, and one atomic a block.
#include "../host.h"

constexpr int THREADS = 256;

__global__ void reduce(const float* X, float* total, int n) {
  __shared__ float partial[THREADS];
  const int tid = threadIdx.x;
  float sum = 0;
  for (int i = blockIdx.x * THREADS + tid; i < n; i += gridDim.x * THREADS) sum += X[i];
  partial[tid] = sum;

  for (int width = THREADS / 2; width >= 32; width /= 2) {
    __syncthreads();
    if (tid < width) partial[tid] += partial[tid + width];
  }
  if (tid >= 32) return;

#pragma unroll
  for (int offset = 16; offset > 0; offset /= 2) {
    __syncwarp();
    const float other = partial[tid + offset];
    __syncwarp();
    partial[tid] += other;
  }
  if (tid == 0) {
    const float block_sum = partial[0];
    atomicAdd(total, block_sum);
  }
}

int main() {
  const int n = 5000;
  const float* X = generate<float>(n, [](int) { return 1 + uniform(); });
  float* total = allocate<float>(1);
  cudaMemset(total, 0, sizeof(float));
  reduce<<<4, THREADS>>>(X, total, n);  // Warm-up.
  cudaMemset(total, 0, sizeof(float));  // Again.
  reduce<<<4, THREADS>>>(X, total, n);
  return finish();
}
