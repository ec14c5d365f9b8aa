// Softmax of each row, a block to a row.
#include <math.h>

#include "../host.h"
#include "block.h"

constexpr int THREADS = 128;

__global__ void softmax(const float* X, float* Y, int rows, int cols) {
  const float* x = X + blockIdx.x * cols;
  float* y = Y + blockIdx.x * cols;

  float my_max = -INFINITY;
  for (int c = threadIdx.x; c < cols; c += THREADS) my_max = fmaxf(my_max, x[c]);
  const float row_max = block_reduce<THREADS>(my_max, Max());

  float my_sum = 0;
  for (int c = threadIdx.x; c < cols; c += THREADS) my_sum += expf(x[c] - row_max);
  const float row_sum = block_reduce<THREADS>(my_sum, Sum());

  for (int c = threadIdx.x; c < cols; c += THREADS) y[c] = expf(x[c] - row_max) / row_sum;
}

int main() {
  const int rows = 12, cols = 300;
  // Logits far from zero, on both sides.
  const float* X = generate<float>(rows * cols, [=](int i) { return (i / cols % 2 ? -110 : 90) + 4 * uniform(); });
  softmax<<<rows, THREADS>>>(X, allocate<float>(rows * cols), rows, cols);
  return finish();
}
