// C = A * B^T on Hopper: TMA fills two slots of shared memory in turn, and wgmma multiplies straight from them.
//
// B_SWIZZLE is the swizzle in B's tensor map. wgmma is told that both operands have the 128-byte one.
#include <cudaTypedefs.h>

#include <cstdio>
#include <cstdlib>

#include "hopper.h"

constexpr int kTile = 64, kSlots = 2, kThreads = 128;

__global__ void __launch_bounds__(kThreads)
    wgmma_gemm(const half* A, const half* B, float* C, int M, int N, int K, const __grid_constant__ CUtensorMap a_map,
               const __grid_constant__ CUtensorMap b_map) {
  // A and B are reached through their maps. The plain pointers are here so that the recipe can name them.
  // The swizzle works on address bits, so a tile starts where its pattern does.
  __shared__ alignas(1024) half As[kSlots][kTile * kTile];
  __shared__ alignas(1024) half Bs[kSlots][kTile * kTile];
  __shared__ uint64_t landed[kSlots];
  const int m0 = blockIdx.y * kTile, n0 = blockIdx.x * kTile, steps = K / kTile;

  const auto request = [&](int step) {
    if (threadIdx.x != 0 || step >= steps) return;
    const int slot = step % kSlots;
    barrier_expect(&landed[slot], sizeof As[slot] + sizeof Bs[slot]);
    tma_load(As[slot], &a_map, m0, step * kTile, &landed[slot]);
    tma_load(Bs[slot], &b_map, n0, step * kTile, &landed[slot]);
  };

  if (threadIdx.x < kSlots) barrier_init(&landed[threadIdx.x]);
  __syncthreads();
  for (int step = 0; step < kSlots; step++) request(step);

  float acc[32] = {};
  for (int step = 0; step < steps; step++) {
    const int slot = step % kSlots;
    barrier_wait(&landed[slot], step / kSlots % 2);
    __syncwarp();
    multiply_tiles(acc, As[slot], Bs[slot]);
    __syncthreads();  // The slot is free.
    request(step + kSlots);
  }

  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
  for (int v = 0; v < 32; v++) {
    const size_t row = m0 + warp * 16 + lane / 4 + v / 2 % 2 * 8, col = n0 + v / 4 * 8 + lane % 4 * 2 + v % 2;
    C[row * N + col] = acc[v];
  }
}

static void require(bool ok, const char* what) {
  if (ok) return;
  fprintf(stderr, "hopper_wgmma: %s failed\n", what);
  exit(3);
}

static CUtensorMap tensor_map(half* matrix, int rows, int cols, CUtensorMapSwizzle swizzle) {
  // Asking the runtime for the driver's function saves linking with libcuda.
  void* encode = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault);
  require(encode != nullptr, "finding cuTensorMapEncodeTiled");

  CUtensorMap map;
  const cuuint64_t size[] = {cuuint64_t(cols), cuuint64_t(rows)}, row_bytes[] = {cols * sizeof(half)};
  const cuuint32_t box[] = {kTile, kTile}, every_element[] = {1, 1};
  const CUresult result = reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(encode)(
      &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, matrix, size, row_bytes, box, every_element,
      CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require(result == CUDA_SUCCESS, "cuTensorMapEncodeTiled");
  return map;
}

static half* random_integers(size_t count) {
  static uint32_t state = 1;
  half *host = new half[count], *device;
  for (size_t i = 0; i < count; i++) host[i] = __int2half_rn(int((state = state * 1664525u + 1013904223u) >> 26) - 32);
  require(cudaMalloc(&device, count * sizeof(half)) == cudaSuccess, "cudaMalloc");
  cudaMemcpy(device, host, count * sizeof(half), cudaMemcpyHostToDevice);
  delete[] host;
  return device;
}

int main(int argc, char** argv) {
  const int M = argc == 4 ? atoi(argv[1]) : 0, N = argc == 4 ? atoi(argv[2]) : 0, K = argc == 4 ? atoi(argv[3]) : 0;
  if (M <= 0 || N <= 0 || K <= 0 || M % kTile || N % kTile || K % kTile) {
    fprintf(stderr, "usage: hopper_wgmma M N K, all multiples of %d\n", kTile);
    return 2;
  }
  half* A = random_integers(size_t(M) * K);
  half* B = random_integers(size_t(N) * K);
  float* C;
  cudaMalloc(&C, size_t(M) * N * sizeof(float));
  const CUtensorMap a_map = tensor_map(A, M, K, CU_TENSOR_MAP_SWIZZLE_128B), b_map = tensor_map(B, N, K, B_SWIZZLE);
  wgmma_gemm<<<dim3(N / kTile, M / kTile), kThreads>>>(A, B, C, M, N, K, a_map, b_map);
  cudaDeviceSynchronize();
  const cudaError_t error = cudaGetLastError();
  puts(cudaGetErrorString(error));
  return error != cudaSuccess;
}
