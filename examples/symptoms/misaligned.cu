// A float4 is loaded from an address that is not a multiple of 16.
#include "symptom.h"

__global__ void copy_fours(const float* x, float* y) {
  reinterpret_cast<float4*>(y)[threadIdx.x] = reinterpret_cast<const float4*>(x)[threadIdx.x];  // finds: misaligned
}

int main(int argc, char** argv) {
  const bool fixed = is_fixed(argc, argv);
  const int n = 1000;
  float *x = on_device(counting<float>(n)), *y;
  cudaMalloc(&y, 512 * sizeof(float));
  const int header = fixed ? 4 : 1;
  copy_fours<<<1, 128>>>(x + header, y);
  print_last(y, 512);
}
