"""A tiled matrix product as a CuPy RawKernel. With --bug, B's tile is loaded with A's pitch."""

import sys

import cupy as cp
import numpy as np

SOURCE = r"""
extern "C" __global__ void matmul(const float* A, const float* B, float* C, int M, int N, int K) {
  __shared__ float As[8][8], Bs[8][8];
  const int x = threadIdx.x, y = threadIdx.y;
  const int row = blockIdx.y * 8 + y, column = blockIdx.x * 8 + x;
  float sum = 0;
  for (int k0 = 0; k0 < K; k0 += 8) {
    As[y][x] = A[row * K + k0 + x];
    Bs[y][x] = B[(k0 + y) * (BUG ? K : N) + column];
    __syncthreads();
    for (int k = 0; k < 8; k++) sum += As[y][k] * Bs[k][x];
    __syncthreads();
  }
  C[row * N + column] = sum;
}
"""

M, N, K = 16, 40, 24
random = np.random.default_rng(0)
a, b = random.random((M, K), np.float32), random.random((K, N), np.float32)
A, B, C = cp.asarray(a), cp.asarray(b), cp.empty((M, N), cp.float32)
matmul = cp.RawKernel(SOURCE, "matmul", options=(f"-DBUG={int('--bug' in sys.argv)}",))
matmul((N // 8, M // 8), (8, 8), (A, B, C, np.int32(M), np.int32(N), np.int32(K)))
print("largest error:", np.abs(C.get() - a @ b).max())
