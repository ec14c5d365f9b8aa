// A correct program that reuses buffers, leaves gaps in its outputs and writes NaN.
#include <cmath>

#include "buffers.h"

__global__ void fill(float* y) { y[threadIdx.x] = 1.5f; }
__global__ void move(const float4* x, float4* y) { y[threadIdx.x] = x[threadIdx.x]; }
__global__ void shift(const float* x, const float* bias, float* y, bool has_bias) {
  y[threadIdx.x] = x[threadIdx.x] + (has_bias ? bias[threadIdx.x] : 0);
}
__global__ void trailing_mean(const float* x, float* y) {
  y[threadIdx.x] = threadIdx.x ? (x[threadIdx.x] + x[threadIdx.x - 1]) / 2 : NAN;
}
__global__ void compact(const float* x, float* kept, int* count) {
  if (x[threadIdx.x] > 20) kept[atomicAdd(count, 1)] = x[threadIdx.x];
}
__global__ void pad(float* padded, int width, int pitch) { padded[blockIdx.x * pitch + threadIdx.x] = width; }
__global__ void place(float4* points) { points[threadIdx.x].x = 1; }
__global__ void per_block(float* sums) { sums[blockIdx.x] = 1; }
__global__ void scatter(const int* index, float* scattered) {
  if (index[threadIdx.x] % 3 == 0) scattered[index[threadIdx.x]] = 1;
}
__global__ void bordered(float* interior, int n) {
  if (threadIdx.x > 0 && threadIdx.x < n - 1) interior[threadIdx.x] = 1;
}
__global__ void stencil(float* inner, int n) { inner[(blockIdx.x + 1) * n + threadIdx.x + 1] = 1; }
__global__ void lower(float* triangle, int n) {
  if (threadIdx.x <= blockIdx.x) triangle[blockIdx.x * n + threadIdx.x] = 1;
}

int main() {
  const int n = 32;
  float* x = counting<float>(n);
  fill<<<1, n>>>((float*)counting<int>(n));
  move<<<1, n / 4>>>((float4*)counting<int>(n), allocated<float4>(n / 4));
  shift<<<1, n>>>(x, allocated<float>(n), allocated<float>(n), false);
  trailing_mean<<<1, n>>>(x, allocated<float>(n));

  float* y = allocated<float>(n);
  compact<<<1, n>>>(x, y, zeros<int>(1));
  copy_back(y, n);
  pad<<<2, 12>>>(y = allocated<float>(n), 12, 16);
  copy_back(y, n);
  float4* points = allocated<float4>(n);
  place<<<1, n>>>(points);
  copy_back(points, n);
  bordered<<<1, n>>>(y = allocated<float>(n), n);
  copy_back(y, n);
  per_block<<<3, n>>>(y = allocated<float>(n));
  copy_back(y, n);
  scatter<<<1, n>>>(counting<int>(n), y = allocated<float>(n));
  copy_back(y, n);
  stencil<<<8, 8>>>(y = allocated<float>(100), 10);
  copy_back(y, 100);
  lower<<<10, 10>>>(y = allocated<float>(100), 10);
  copy_back(y, 100);
}
