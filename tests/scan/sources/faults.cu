// The argument names what goes wrong.
#include <cmath>
#include <string>

#include "buffers.h"

__global__ void stage(float* y, const float* unused) {
  extern __shared__ float tile[];
  tile[threadIdx.x] = 1;
  y[threadIdx.x] = tile[threadIdx.x];
}
__global__ void append(float* y, int* count) {
  if (threadIdx.x % 2) y[atomicAdd(count, 1)] = 1;
}
__global__ void unguarded(float* y, int n) { y[threadIdx.x] = n; }
__global__ void fill_infinity(float* y) { y[threadIdx.x] = INFINITY; }
__global__ void divide(float* y, float by) { y[threadIdx.x] = (y[threadIdx.x] + 1) / by; }
__global__ void starts_inlined(float* y, int* count) { y[atomicAdd(count, 1)] = 1; }

int main(int, char** argv) {
  const std::string mistake = argv[1];
  if (mistake == "shared") stage<<<1, 32, 32>>>(allocated<float>(32), nullptr);
  if (mistake == "count") append<<<1, 32>>>(allocated<float>(32), allocated<int>(1));
  if (mistake == "guard") unguarded<<<1, 32>>>(allocated<float>(30), 30);
  if (mistake == "in place") divide<<<1, 32>>>(counting<float>(32), 0);
  if (mistake == "nothing") {
    fill_infinity<<<1, 32>>>(allocated<float>(32));
    starts_inlined<<<1, 32>>>(allocated<float>(32), zeros<int>(1));
  }
}
