// What every kernel's main needs: repeatable inputs, and a last word on errors.
#pragma once

#include <cuda_runtime.h>
#include <stdio.h>

// From -1 up to 1.
inline float uniform() {
  static unsigned long long state = 1;
  state = state * 6364136223846793005ull + 1442695040888963407ull;
  return float(state >> 40) / (1 << 23) - 1;
}

template <typename T>
T* allocate(int count) {
  T* device;
  cudaMalloc(&device, count * sizeof(T));
  return device;
}

// A device array whose element i is value_at(i).
template <typename T, typename Function>
T* generate(int count, Function value_at) {
  T* host = new T[count];
  for (int i = 0; i < count; i++) host[i] = T(value_at(i));
  T* device = allocate<T>(count);
  cudaMemcpy(device, host, count * sizeof(T), cudaMemcpyHostToDevice);
  delete[] host;
  return device;
}

template <typename T>
T* random_array(int count, float scale = 1) {
  return generate<T>(count, [=](int) { return scale * uniform(); });
}

inline int ceil_div(int a, int b) { return (a + b - 1) / b; }

inline int finish() {
  cudaDeviceSynchronize();
  const cudaError_t error = cudaGetLastError();
  puts(cudaGetErrorString(error));
  return error != cudaSuccess;
}
