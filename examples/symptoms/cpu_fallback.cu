// The program asks for a GPU that is not there, and quietly does the work on the CPU.
#include "symptom.h"

__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}

int main(int argc, char** argv) {
  const bool fixed = is_fixed(argc, argv);
  const int n = 1000;
  if (cudaSetDevice(fixed ? 0 : 99) != cudaSuccess) {  // finds: no-launch
    printf("the last value is %g\n", 2 * counting<float>(n).back());
    return 0;
  }
  float *x = on_device(counting<float>(n)), *y;
  cudaMalloc(&y, n * sizeof(float));
  twice<<<4, 256>>>(x, y, n);
  print_last(y, n);
}
