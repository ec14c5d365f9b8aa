"""A tiled matrix product in Numba CUDA. With --bug, B's tile load leaves out the last column."""

import sys

import numpy as np

np.row_stack = np.vstack  # numba-cuda still uses this name, which NumPy 2.5 dropped.

from numba import cuda, float32  # noqa: E402

BUG = "--bug" in sys.argv


@cuda.jit
def matmul(A, B, C):
    As = cuda.shared.array((8, 8), float32)
    Bs = cuda.shared.array((8, 8), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    edge = B.shape[1] - 1 if BUG else B.shape[1]
    total = float32(0)
    for k0 in range(0, A.shape[1], 8):
        As[y, x] = A[row, k0 + x]
        Bs[y, x] = B[k0 + y, column] if column < edge else float32(0)
        cuda.syncthreads()
        for k in range(8):
            total += As[y, k] * Bs[k, x]
        cuda.syncthreads()
    C[row, column] = total


M, N, K = 16, 40, 24
random = np.random.default_rng(0)
a, b = random.random((M, K), np.float32), random.random((K, N), np.float32)
A, B, C = cuda.to_device(a), cuda.to_device(b), cuda.device_array((M, N), np.float32)
matmul[(N // 8, M // 8), (8, 8)](A, B, C)
print("largest error:", np.abs(C.copy_to_host() - a @ b).max())
