// What the programs here share. Each has one bug, which the argument `fixed` takes out.
// A comment `finds: KIND` marks the line that `gpudbg scan` names.
#pragma once

#include <cstdio>
#include <cstring>
#include <vector>

inline bool is_fixed(int argc, char** argv) { return argc > 1 && !strcmp(argv[1], "fixed"); }

// 1, 2, 3 and so on.
template <class T> std::vector<T> counting(int n) {
  std::vector<T> values(n);
  for (int i = 0; i < n; i++) values[i] = T(i + 1);
  return values;
}

template <class T> T* on_device(const std::vector<T>& values) {
  T* copy;
  cudaMalloc(&copy, values.size() * sizeof(T));
  cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return copy;
}

template <class T> void print_last(const T* device, int n) {
  std::vector<T> values(n);
  cudaMemcpy(values.data(), device, n * sizeof(T), cudaMemcpyDeviceToHost);
  printf("the last value is %g\n", double(values.back()));
}
