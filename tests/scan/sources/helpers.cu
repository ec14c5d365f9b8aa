// Its barriers are in device functions, its window is in dynamic shared memory, and `in` is a keyword in Python.
#include "buffers.h"

__device__ float block_sum(float value, float* scratch) {
  scratch[threadIdx.x] = value;
  __syncthreads();
  float total = 0;
  for (int i = 0; i < 32; i++) total += scratch[i];
  return total;
}

__device__ void load(float* to, const float* from, int first, int count, int n) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) to[i] = first + i >= 0 && first + i < n ? from[first + i] : 0;
  __syncthreads();
}

__global__ void smooth(const float* in, float* out, int n, int radius) {
  extern __shared__ float window[];
  __shared__ float partial[32];
  load(window, in, blockIdx.x * 32 - radius, blockDim.x + 2 * radius, n);
  float sum = 0;
  for (int k = 0; k <= 2 * radius; k++) sum += window[threadIdx.x + k];
  out[blockIdx.x] = block_sum(sum, partial);
}

int main() { smooth<<<2, 32, 36 * sizeof(float)>>>(counting<float>(64), allocated<float>(2), 64, 2); }
