// The kernel of torch_matmul.py. It includes none of PyTorch's headers, so it builds in seconds.
__global__ void matmul(const float* A, const float* B, float* C, int M, int N, int K, bool bug) {
  __shared__ float As[8][8], Bs[8][8];
  const int x = threadIdx.x, y = threadIdx.y;
  const int row = blockIdx.y * 8 + y, column = blockIdx.x * 8 + x;
  float sum = 0;
  for (int k0 = 0; k0 < K; k0 += 8) {
    As[y][x] = A[row * K + k0 + x];
    Bs[y][x] = k0 + y < (bug ? K - 1 : K) ? B[(k0 + y) * N + column] : 0;
    __syncthreads();
    for (int k = 0; k < 8; k++) sum += As[y][k] * Bs[k][x];
    __syncthreads();
  }
  C[row * N + column] = sum;
}

extern "C" void launch_matmul(const float* A, const float* B, float* C, int M, int N, int K, bool bug) {
  matmul<<<dim3(N / 8, M / 8), dim3(8, 8)>>>(A, B, C, M, N, K, bug);
}
