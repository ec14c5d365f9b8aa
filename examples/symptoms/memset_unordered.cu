// The counts are cleared on one stream and added to on another.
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
  cudaStream_t clearing, adding;
  cudaStreamCreate(&clearing);
  cudaStreamCreate(&adding);
  cudaMemsetAsync(counts, 0, bins * sizeof(int), fixed ? adding : clearing);  // finds: memset-unordered
  histogram<<<4, 256, 0, adding>>>(keys, counts, n, bins);
  print_last(counts, bins);
}
