// A block has more threads than any GPU allows, and nothing checks the launch.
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
  twice<<<1, fixed ? 1024 : 2048>>>(x, y, n);  // finds: failed-launch
  print_last(y, n);
}
