// The input is allocated on the device, but never copied there.
#include "symptom.h"

__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}

int main(int argc, char** argv) {
  const bool fixed = is_fixed(argc, argv);
  const int n = 1000;
  const std::vector<float> input = counting<float>(n);
  float *x, *y;
  cudaMalloc(&x, n * sizeof(float));
  cudaMalloc(&y, n * sizeof(float));
  if (fixed) cudaMemcpy(x, input.data(), n * sizeof(float), cudaMemcpyHostToDevice);
  twice<<<4, 256>>>(x, y, n);  // finds: unset-input
  print_last(y, n);
}
