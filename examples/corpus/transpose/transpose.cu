// Y = X^T in bfloat16, through a tile whose columns are XORed with the row to spread them over the banks.
#include <cuda_bf16.h>

#include "../host.h"

template <typename T>
__global__ void transpose(const T* X, T* Y, int rows, int cols) {
  __shared__ T staged[32][32];
  const int tx = threadIdx.x, row0 = blockIdx.y * 32, col0 = blockIdx.x * 32;
  for (int r = threadIdx.y; r < 32; r += 8) {
    const bool inside = row0 + r < rows && col0 + tx < cols;
    staged[r][tx ^ r] = inside ? X[(row0 + r) * cols + col0 + tx] : T(0.f);
  }
  __syncthreads();

  T column[4];
  for (int v = 0; v < 4; v++) {
    const int c = threadIdx.y + 8 * v;
    column[v] = staged[tx][c ^ tx];
  }
  if (row0 + tx >= rows) return;
  for (int v = 0; v < 4; v++) {
    const int col = col0 + threadIdx.y + 8 * v;
    if (col < cols) Y[col * rows + row0 + tx] = column[v];
  }
}

int main() {
  const int rows = 100, cols = 70;
  const __nv_bfloat16* X = random_array<__nv_bfloat16>(rows * cols);
  __nv_bfloat16* Y = allocate<__nv_bfloat16>(rows * cols);
  transpose<<<dim3(ceil_div(cols, 32), ceil_div(rows, 32)), dim3(32, 8)>>>(X, Y, rows, cols);
  return finish();
}
