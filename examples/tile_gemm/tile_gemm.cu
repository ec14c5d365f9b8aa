// C = A * B^T on tensor cores, with one bug. README.md lists the build flags.
//
//   global memory -> registers -> LDS -> tile registers -> warp registers -> accumulators
#include <cstdio>
#include <cstdlib>

#include "tile.h"

#ifdef LAUNCH_BOUNDS
#define BOUNDS __launch_bounds__(kThreads)
#else
#define BOUNDS
#endif

__global__ void BOUNDS tile_gemm(const half* A, const half* B, float* C, int M, int N, int K) {
  __shared__ LdsTile As;
  __shared__ LdsTile Bs;
  const size_t m0 = blockIdx.y * kBlockRows, n0 = blockIdx.x * kBlockRows;
  const half* a_rows = A + m0 * K;
  const half* b_rows = B + n0 * K;
  const int steps = K / kStepK;

  CopyTile a_global, b_global;
  CTile c_tile = {};
#ifdef PREFETCH
  load_tile(a_global, a_rows, K, 0);
  load_tile(b_global, b_rows, K, 0);
#endif

#ifdef UNROLL
#pragma unroll 2
#endif
  for (int step = 0; step < steps; step++) {
#ifndef PREFETCH
    load_tile(a_global, a_rows, K, step);
    load_tile(b_global, b_rows, K, step);
#endif
    store_tile(As, a_global);
    store_tile(Bs, b_global);
    __syncthreads();  // LDS is full.

#if defined(PREFETCH) && defined(SCHEDULE)
    // Each operand's next global load is issued just before its LDS read, so that their latencies overlap.
    ATile a_tile;
    ATile b_tile;
    if (step + 1 < steps) load_tile(a_global, a_rows, K, step + 1);
    read_tile(a_tile, As);
    schedule_fence();
    if (step + 1 < steps) load_tile(b_global, b_rows, K, step + 1);
    read_tile(b_tile, Bs);
#else
#ifdef PREFETCH
    if (step + 1 < steps) {
      load_tile(a_global, a_rows, K, step + 1);
      load_tile(b_global, b_rows, K, step + 1);
    }
#endif
    ATile a_tile;
    BTile b_tile;
    read_tile(a_tile, As);
    read_tile(b_tile, Bs);
#endif
    schedule_fence();

    AFragments a_warp;
    BFragments b_warp;
    slice_a(a_warp, a_tile);
    slice_b(b_warp, b_tile);
    multiply(c_tile, a_warp, b_warp);
    __syncthreads();  // LDS is free.
  }
  write_tile(C + m0 * N + n0, N, c_tile);
}

static void check(GPU(Error_t) error) {
  if (error == GPU(Success)) return;
  fprintf(stderr, "tile_gemm: %s\n", GPU(GetErrorString)(error));
  exit(3);
}

// Integers from -32 to 31: varied enough to tell apart, and small enough that float sums are exact up to K = 16,384.
static half* make_input(size_t count, uint32_t state) {
  half choices[64];
  for (int i = 0; i < 64; i++) choices[i] = __float2half(float(i - 32));
  half* values = new half[count];
  for (size_t i = 0; i < count; i++) {
    state = state * 1664525u + 1013904223u;
    values[i] = choices[state >> 26];
  }
  return values;
}

static half* upload(const half* values, size_t count) {
  half* device;
  check(GPU(Malloc)(&device, count * sizeof(half)));
  check(GPU(Memcpy)(device, values, count * sizeof(half), GPU(MemcpyHostToDevice)));
  return device;
}

static int wrong_samples(const half* a, const half* b, const float* c, size_t M, size_t N, size_t K, int samples) {
  int wrong = 0;
  for (int s = 0; s < samples; s++) {
    const size_t i = rand() % M, j = rand() % N;
    float sum = 0;
    for (size_t k = 0; k < K; k++) sum += __half2float(a[i * K + k]) * __half2float(b[j * K + k]);
    wrong += sum != c[i * N + j];
  }
  return wrong;
}

int main(int argc, char** argv) {
  const int M = argc == 4 ? atoi(argv[1]) : 0, N = argc == 4 ? atoi(argv[2]) : 0, K = argc == 4 ? atoi(argv[3]) : 0;
  if (M <= 0 || N <= 0 || K <= 0 || M % kBlockRows || N % kBlockRows || K % kStepK) {
    fprintf(stderr, "usage: tile_gemm M N K, with M and N multiples of %d and K of %d\n", kBlockRows, kStepK);
    return 2;
  }
  const size_t a_count = size_t(M) * K, b_count = size_t(N) * K, c_count = size_t(M) * N;
  const half* a = make_input(a_count, 1);
  const half* b = make_input(b_count, 2);
  const half* A = upload(a, a_count);
  const half* B = upload(b, b_count);
  float* C;
  check(GPU(Malloc)(&C, c_count * sizeof(float)));

  tile_gemm<<<dim3(N / kBlockRows, M / kBlockRows), kThreads>>>(A, B, C, M, N, K);
  check(GPU(GetLastError)());

  float* c = new float[c_count];
  check(GPU(Memcpy)(c, C, c_count * sizeof(float), GPU(MemcpyDeviceToHost)));
  const int samples = 100, wrong = wrong_samples(a, b, c, M, N, K, samples);
  printf("%d of %d sampled results are wrong\n", wrong, samples);
  return wrong != 0;
}
