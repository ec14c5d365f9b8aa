// The grid's size is rounded down, so the last elements have no thread.
#include "symptom.h"

__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}

int main(int argc, char** argv) {
  const bool fixed = is_fixed(argc, argv);
  const int n = 1000;
  float *x = on_device(counting<float>(n)), *y;
  cudaMalloc(&y, n * sizeof(float));
  const int blocks = fixed ? (n + 255) / 256 : n / 256;
  twice<<<blocks, 256>>>(x, y, n);  // finds: partly-written
  print_last(y, n);
}
