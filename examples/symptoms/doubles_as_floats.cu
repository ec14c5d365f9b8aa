// The host's data is double, and the kernel takes float.
#include "symptom.h"

__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}

int main(int argc, char** argv) {
  const bool fixed = is_fixed(argc, argv);
  const int n = 1000;
  float* x = fixed ? on_device(counting<float>(n)) : (float*)on_device(counting<double>(n));
  float* y;
  cudaMalloc(&y, n * sizeof(float));
  twice<<<4, 256>>>(x, y, n);  // finds: wrong-type
  print_last(y, n);
}
