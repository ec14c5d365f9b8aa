// Layer normalisation in half precision, a warp to a row. The last block has warps with no row.
#include <cuda_fp16.h>
#include <math.h>

#include "../host.h"
#include "../warp.h"

namespace norm_ops {

template <typename T, int COLS>
__global__ void layer_norm(const T* X, const float* gamma, const float* beta, T* Y, int rows) {
  constexpr int VALUES = COLS / 32;
  const int lane = threadIdx.x, row = blockIdx.x * blockDim.y + threadIdx.y;
  if (row >= rows) return;

  float x[VALUES], sum = 0;
  for (int v = 0; v < VALUES; v++) x[v] = float(X[row * COLS + v * 32 + lane]);
  for (int v = 0; v < VALUES; v++) sum += x[v];
  const float mean = warp_reduce(sum, Sum()) / COLS;

  float squares = 0;
  for (int v = 0; v < VALUES; v++) squares += (x[v] - mean) * (x[v] - mean);
  const float all_squares = warp_reduce(squares, Sum());
  const float variance = float(all_squares) / COLS;

  for (int v = 0; v < VALUES; v++) x[v] = (x[v] - mean) / sqrtf(variance + 1e-5f);
  for (int v = 0; v < VALUES; v++) {
    const int col = v * 32 + lane;
    Y[row * COLS + col] = T(x[v] * gamma[col] + beta[col]);
  }
}

}  // namespace norm_ops

int main() {
  constexpr int rows = 10, cols = 128;
  // Row 3 is padding: all zeros.
  const half* X = generate<half>(rows * cols, [=](int i) { return i / cols == 3 ? 0.f : 64 * uniform(); });
  const float* gamma = random_array<float>(cols);
  const float* beta = random_array<float>(cols);
  half* Y = allocate<half>(rows * cols);
  norm_ops::layer_norm<half, cols><<<ceil_div(rows, 4), dim3(32, 4)>>>(X, gamma, beta, Y, rows);
  return finish();
}
