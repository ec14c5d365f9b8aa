// C = A * B from half inputs. The next tiles are fetched while this pair is multiplied, and a thread owns 2 x 2 of C.
#include <cuda_fp16.h>

#include "../host.h"

constexpr int BM = 32, BN = 32, BK = 8;

__device__ void outer_products(float (&acc)[2][2], const float (&a)[BK][BM], const float (&b)[BK][BN], int r, int c) {
  for (int k = 0; k < BK; k++)
    for (int i = 0; i < 2; i++)
      for (int j = 0; j < 2; j++) acc[i][j] += a[k][r + i] * b[k][c + j];
}

__global__ void double_buffer(const half* A, const half* B, float* C, int M, int N, int K) {
  __shared__ float As[2][BK][BM];  // Transposed, so that a thread's rows are neighbours.
  __shared__ float Bs[2][BK][BN];
  const int tid = threadIdx.x, r = tid / 16 * 2, c = tid % 16 * 2, tiles = K / BK;
  const half* a = A + (blockIdx.y * BM + tid / BK) * K + tid % BK;
  const half* b = B + tid / BN * N + blockIdx.x * BN + tid % BN;

  half a_next = a[0], b_next = b[0];
  float acc[2][2] = {};
  for (int t = 0; t < tiles; t++) {
    const int slot = t % 2;
    As[slot][tid % BK][tid / BK] = __half2float(a_next);
    Bs[slot][tid / BN][tid % BN] = __half2float(b_next);
    __syncthreads();
    if (t + 1 < tiles) {
      a_next = a[(t + 1) * BK];
      b_next = b[(t + 1) * BK * N];
    }
    outer_products(acc, As[slot], Bs[slot], r, c);
  }
  float* corner = C + (blockIdx.y * BM + r) * N + blockIdx.x * BN + c;
  for (int i = 0; i < 2; i++)
    for (int j = 0; j < 2; j++) corner[i * N + j] = acc[i][j];
}

int main() {
  const int M = 64, N = 96, K = 40;
  const half* A = random_array<half>(M * K);
  const half* B = random_array<half>(K * N);
  double_buffer<<<dim3(N / BN, M / BM), 256>>>(A, B, allocate<float>(M * N), M, N, K);
  return finish();
}
