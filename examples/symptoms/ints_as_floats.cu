// An array of int is copied into a buffer of float.
#include "symptom.h"

__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}

int main(int argc, char** argv) {
  const bool fixed = is_fixed(argc, argv);
  const int n = 1000;
  const std::vector<int> pixels = counting<int>(n);
  const std::vector<float> converted(pixels.begin(), pixels.end());
  float *x, *y;
  cudaMalloc(&x, n * sizeof(float));
  cudaMalloc(&y, n * sizeof(float));
  cudaMemcpy(x, fixed ? (void*)converted.data() : (void*)pixels.data(), n * sizeof(float), cudaMemcpyHostToDevice);
  twice<<<4, 256>>>(x, y, n);  // finds: wrong-type
  print_last(y, n);
}
