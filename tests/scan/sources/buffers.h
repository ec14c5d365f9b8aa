#pragma once

#include <vector>

template <class T> T* allocated(int n) {
  T* pointer;
  cudaMalloc(&pointer, n * sizeof(T));
  return pointer;
}

// 0, 1, 2 and so on.
template <class T> T* counting(int n) {
  std::vector<T> values(n);
  for (int i = 0; i < n; i++) values[i] = T(i);
  T* copy = allocated<T>(n);
  cudaMemcpy(copy, values.data(), n * sizeof(T), cudaMemcpyHostToDevice);
  return copy;
}

template <class T> T* zeros(int n) {
  T* pointer = allocated<T>(n);
  cudaMemset(pointer, 0, n * sizeof(T));
  return pointer;
}

template <class T> void copy_back(const T* device, int n) {
  std::vector<T> values(n);
  cudaMemcpy(values.data(), device, n * sizeof(T), cudaMemcpyDeviceToHost);
}
