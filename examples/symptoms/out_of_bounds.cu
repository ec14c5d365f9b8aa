// The stride of a plane in place of an element's reads far outside the input.
#include "symptom.h"

__global__ void gather(const float* x, float* y, int n, int stride) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = 2 * x[i * stride];  // finds: out-of-bounds
}

int main(int argc, char** argv) {
  const bool fixed = is_fixed(argc, argv);
  const int n = 1000;
  float *x = on_device(counting<float>(n)), *y;
  cudaMalloc(&y, n * sizeof(float));
  gather<<<4, 256>>>(x, y, n, fixed ? 1 : n * n);
  print_last(y, n);
}
