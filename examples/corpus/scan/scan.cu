// The exclusive prefix sum of each 256 integers, by doubling steps in dynamic shared memory.
#include "../host.h"

__global__ void scan(const int* X, int* Y, int n) {
  extern __shared__ int sums[];
  const int tid = threadIdx.x, i = blockIdx.x * blockDim.x + tid;
  const int own = i < n ? X[i] : 0;
  sums[tid] = own;
  for (int offset = 1; offset < blockDim.x; offset *= 2) {
    __syncthreads();  // written
    const int left = tid >= offset ? sums[tid - offset] : 0;
    __syncthreads();  // read
    sums[tid] += left;
  }
  if (i < n) Y[i] = sums[tid] - own;
}

int main() {
  const int n = 1000, threads = 256;
  const int* X = generate<int>(n, [](int) { return 501 + 500 * uniform(); });
  scan<<<ceil_div(n, threads), threads, threads * sizeof(int)>>>(X, allocate<int>(n), n);
  return finish();
}
