// Every count should start at 1, but a memset sets bytes.
#include "symptom.h"

__global__ void histogram(const int* keys, int* counts, int n, int bins) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(&counts[keys[i] % bins], 1);
}

int main(int argc, char** argv) {
  const bool fixed = is_fixed(argc, argv);
  const int n = 1000;
  const int bins = 64;
  int *keys = on_device(counting<int>(n)), *counts;
  cudaMalloc(&counts, bins * sizeof(int));
  const std::vector<int> ones(bins, 1);
  if (fixed) cudaMemcpy(counts, ones.data(), bins * sizeof(int), cudaMemcpyHostToDevice);
  else cudaMemset(counts, 1, bins * sizeof(int));  // finds: memset-value
  histogram<<<4, 256>>>(keys, counts, n, bins);
  print_last(counts, bins);
}
