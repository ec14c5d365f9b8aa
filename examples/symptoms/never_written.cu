// A count of zero keeps every thread from writing.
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
  twice<<<4, 256>>>(x, y, fixed ? n : n / 1024);  // finds: never-written
  print_last(y, n);
}
