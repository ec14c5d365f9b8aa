// Mistakes whose effect looks like that of another.
#include "buffers.h"

__global__ void move(float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }
__global__ void histogram(const int* x, int* bins) { atomicAdd(&bins[x[threadIdx.x] % 8], 1); }
__global__ void quantise(char* codes, float* scales) {
  codes[blockIdx.x * 32 + threadIdx.x] = threadIdx.x;
  scales[blockIdx.x] = 2;
}
__global__ void dequantise(const char* codes, const float* scales, float* y) {
  y[threadIdx.x] = codes[threadIdx.x] * scales[threadIdx.x / 32];
}
__global__ void fill(float* y) { y[threadIdx.x] = 1; }
__global__ void largest(const int* x, int* top) {
  if (threadIdx.x % 2) atomicMax(top, x[threadIdx.x]);
}

int main() {
  const int n = 64;
  float* y = allocated<float>(n);
  move<<<1, n>>>(allocated<float>(n), y);  // finds: unset-input
  copy_back(y, n);

  int* bins = allocated<int>(16);
  histogram<<<1, n>>>(counting<int>(n), bins);  // finds: unset-input
  copy_back(bins, 16);

  int* top = allocated<int>(1);
  largest<<<1, n>>>(counting<int>(n), top);  // finds: unset-input
  copy_back(top, 1);

  char* codes = allocated<char>(n);
  float* scales = allocated<float>(2);
  quantise<<<1, 32>>>(codes, scales);  // finds: partly-written
  dequantise<<<1, n>>>(codes, scales, y);  // finds: unset-input
  copy_back(codes, n);

  float *first, *second;
  cudaMallocManaged(&first, n * sizeof(float));
  cudaMallocManaged(&second, n * sizeof(float));
  fill<<<1, n>>>(second);  // finds: read-too-early
  const float result = second[0];
  cudaFree(first);
  cudaFree(second);
  return result != 1;
}
