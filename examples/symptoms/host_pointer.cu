// The kernel is given the host's array in place of its copy.
#include "symptom.h"

__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}

int main(int argc, char** argv) {
  const bool fixed = is_fixed(argc, argv);
  const int n = 1000;
  const std::vector<float> input = counting<float>(n);
  float *x = on_device(input), *y;
  cudaMalloc(&y, n * sizeof(float));
  twice<<<4, 256>>>(fixed ? x : input.data(), y, n);  // finds: host-pointer
  print_last(y, n);
}
