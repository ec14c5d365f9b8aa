// y = A * x, with A streamed through a three-stage cp.async pipeline. Needs sm_80 or later.
//
// PENDING is how many groups of copies may still be in flight when a tile is used: kStages - 1 is right.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

constexpr int kStages = 3, kRows = 16, kStepK = 64, kThreads = 128;
constexpr int kThreadsPerRow = kThreads / kRows, kValues = kStepK / kThreadsPerRow;

using Tile = float[kRows][kStepK];

// Starts the copy of one tile, 16 bytes at a time.
__device__ inline void copy_async(Tile& tile, const float* corner, int pitch) {
#pragma unroll
  for (int first = 0; first < kRows * kStepK; first += kThreads * 4) {
    const int offset = first + threadIdx.x * 4, row = offset / kStepK, col = offset % kStepK;
    const uint32_t to = __cvta_generic_to_shared(&tile[row][col]);
    const size_t from = __cvta_generic_to_global(corner + row * pitch + col);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  }
}

__device__ inline void commit_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
__device__ inline void wait_group() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

__global__ void gemv(const float* A, const float* x, float* y, int M, int K) {
  __shared__ alignas(16) Tile tiles[kStages];
  const float* rows = A + size_t(blockIdx.x) * kRows * K;
  const int row = threadIdx.x / kThreadsPerRow, col = threadIdx.x % kThreadsPerRow * kValues;
  const int steps = K / kStepK;

  for (int step = 0; step < kStages - 1; step++) {
    if (step < steps) copy_async(tiles[step], rows + step * kStepK, K);
    commit_group();
  }
  float sum = 0;
  for (int step = 0; step < steps; step++) {
    const int ahead = step + kStages - 1, slot = step % kStages;
    if (ahead < steps) copy_async(tiles[ahead % kStages], rows + ahead * kStepK, K);
    commit_group();  // Even an empty group counts, which keeps the wait the same to the end.
    wait_group<PENDING>();
    __syncthreads();

    float a[kValues];
    for (int v = 0; v < kValues; v++) a[v] = tiles[slot][row][col + v];
    __syncthreads();  // The slot is free.
    for (int v = 0; v < kValues; v++) sum += a[v] * x[step * kStepK + col + v];
  }
  for (int offset = kThreadsPerRow / 2; offset > 0; offset /= 2) sum += __shfl_xor_sync(0xffffffff, sum, offset);
  if (col == 0) y[blockIdx.x * kRows + row] = sum;
}

static float* random_integers(size_t count) {
  static uint32_t state = 1;
  float *host = new float[count], *device;
  for (size_t i = 0; i < count; i++) host[i] = int((state = state * 1664525u + 1013904223u) >> 26) - 32;
  cudaMalloc(&device, count * sizeof(float));
  cudaMemcpy(device, host, count * sizeof(float), cudaMemcpyHostToDevice);
  delete[] host;
  return device;
}

// In a real program, other kernels would have pushed A out of the L2 cache. Copies that hit it may land in time by luck.
static void flush_l2() {
  const size_t bytes = 256 << 20;
  void* scratch;
  cudaMalloc(&scratch, bytes);
  cudaMemset(scratch, 1, bytes);
}

int main(int argc, char** argv) {
  const int M = argc == 3 ? atoi(argv[1]) : 0, K = argc == 3 ? atoi(argv[2]) : 0;
  if (M <= 0 || K <= 0 || M % kRows || K % kStepK) {
    fprintf(stderr, "usage: cp_async M K, with M a multiple of %d and K of %d\n", kRows, kStepK);
    return 2;
  }
  const float* A = random_integers(size_t(M) * K);
  const float* x = random_integers(K);
  float* y;
  cudaMalloc(&y, M * sizeof(float));
  flush_l2();
  gemv<<<M / kRows, kThreads>>>(A, x, y, M, K);
  cudaDeviceSynchronize();
  const cudaError_t error = cudaGetLastError();
  puts(cudaGetErrorString(error));
  return error != cudaSuccess;
}
