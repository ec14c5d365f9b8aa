// C = A * B through square tiles in shared memory. No size is a multiple of the tile.
#include "../host.h"

template <int TILE>
__global__ void sgemm(const float* A, const float* B, float* C, int M, int N, int K) {
  __shared__ float As[TILE][TILE];
  __shared__ float Bs[TILE][TILE];
  const int tx = threadIdx.x, ty = threadIdx.y;
  const int row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
  float sum = 0;
  for (int t = 0; t < (K + TILE - 1) / TILE; t++) {
    const int ka = t * TILE + tx, kb = t * TILE + ty;
    As[ty][tx] = row < M && ka < K ? A[row * K + ka] : 0;
    Bs[ty][tx] = kb < K && col < N ? B[kb * N + col] : 0;
    __syncthreads();  // loaded
    for (int k = 0; k < TILE; k++) sum += As[ty][k] * Bs[k][tx];
    __syncthreads();  // used
  }
  if (row < M && col < N) C[row * N + col] = sum;
}

int main() {
  const int M = 24, N = 56, K = 44;
  const float* A = random_array<float>(M * K);
  const float* B = random_array<float>(K * N);
  float* C = random_array<float>(M * N);  // A reused buffer.
  const dim3 grid(ceil_div(N, 16), ceil_div(M, 16));
  sgemm<16><<<grid, dim3(16, 16)>>>(A, B, C, M, N, K);
  return finish();
}
