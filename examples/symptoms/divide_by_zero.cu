// The second of three launches divides by an element that is zero.
#include "symptom.h"

__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}

__global__ void invert(float* y, int n, float shift) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 1 / (y[i] - shift);
}

int main(int argc, char** argv) {
  const bool fixed = is_fixed(argc, argv);
  const int n = 1000;
  float *x = on_device(counting<float>(n)), *y;
  cudaMalloc(&y, n * sizeof(float));
  twice<<<4, 256>>>(x, y, n);
  invert<<<4, 256>>>(y, n, fixed ? 0 : 100);  // finds: non-finite
  twice<<<4, 256>>>(y, x, n);
  print_last(x, n);
}
