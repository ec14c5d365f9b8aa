// The matrix instruction, and which lane holds which element of its operands.
//
// On both vendors an operand is 16 deep in k, four lanes share each of its rows, and each of those lanes holds
// four values of the row: a quad.
#pragma once

#include <cstdint>
#include <cstring>

#include "platform.h"

struct Coord {
  int row, col;
};

constexpr int kQuad = 4;
constexpr int kLanesPerRow = 4;
constexpr int kRowsPerQuad = kWarpSize / kLanesPerRow;  // Rows that a warp covers with one quad in each lane.

#ifdef USE_HIP
struct Mma {  // v_mfma_f32_16x16x16f16
  static constexpr int kM = 16, kN = 16;
  __device__ static Coord operand(int lane, int i) { return {lane % 16, lane / 16 * 4 + i}; }
  __device__ static int lane_with(int row, int part) { return part * 16 + row; }
  __device__ static int a_slot(int /*quad*/, int i) { return i; }
  __device__ static Coord result(int lane, int v) { return {lane / 16 * 4 + v, lane % 16}; }
};
#else
struct Mma {  // mma.sync.aligned.m16n8k16
  static constexpr int kM = 16, kN = 8;
  __device__ static Coord operand(int lane, int i) { return {lane / 4, lane % 4 * 2 + i % 2 + i / 2 * 8}; }
  __device__ static int lane_with(int row, int part) { return row * 4 + part; }
  __device__ static int a_slot(int quad, int i) { return i % 2 + quad * 2 + i / 2 * 4; }
  __device__ static Coord result(int lane, int v) { return {lane / 4 + v / 2 * 8, lane % 4 * 2 + v % 2}; }
};
#endif

constexpr int kAQuads = Mma::kM / kRowsPerQuad;
constexpr int kAValues = kAQuads * kQuad, kBValues = kQuad, kCValues = Mma::kM * Mma::kN / kWarpSize;

// c += a * b^T for one warp. Each lane passes its own fragments.
__device__ inline void mma(float* c, const half* a, const half* b) {
#if defined(GPUDBG_CPU)
  // No matrix unit here: each lane fetches the rows of A and B that its results need.
  for (int v = 0; v < kCValues; v++) {
    const Coord at = Mma::result(lane_id(), v);
    half a_quad[kQuad], b_quad[kQuad];
    for (int i = 0; i < kQuad; i++) a_quad[i] = a[Mma::a_slot(at.row / kRowsPerQuad, i)];
    unsigned long long my_a, my_b;
    memcpy(&my_a, a_quad, sizeof my_a);
    memcpy(&my_b, b, sizeof my_b);
    for (int part = 0; part < kLanesPerRow; part++) {
      const unsigned long long their_a = shuffle(my_a, Mma::lane_with(at.row % kRowsPerQuad, part));
      const unsigned long long their_b = shuffle(my_b, Mma::lane_with(at.col, part));
      memcpy(static_cast<void*>(a_quad), &their_a, sizeof a_quad);
      memcpy(static_cast<void*>(b_quad), &their_b, sizeof b_quad);
      for (int i = 0; i < kQuad; i++) c[v] += __half2float(a_quad[i]) * __half2float(b_quad[i]);
    }
  }
#elif defined(__HIP_DEVICE_COMPILE__)
  using Half4 = _Float16 __attribute__((ext_vector_type(4)));
  using Float4 = float __attribute__((ext_vector_type(4)));
  Half4 a_regs, b_regs;
  __builtin_memcpy(&a_regs, a, sizeof a_regs);
  __builtin_memcpy(&b_regs, b, sizeof b_regs);
  const Float4 sum = __builtin_amdgcn_mfma_f32_16x16x16f16(a_regs, b_regs, Float4{c[0], c[1], c[2], c[3]}, 0, 0, 0);
  for (int v = 0; v < kCValues; v++) c[v] = sum[v];
#elif !defined(USE_HIP)
  uint32_t a_regs[4], b_regs[2];
  memcpy(a_regs, a, sizeof a_regs);
  memcpy(b_regs, b, sizeof b_regs);
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a_regs[0]), "r"(a_regs[1]), "r"(a_regs[2]), "r"(a_regs[3]), "r"(b_regs[0]), "r"(b_regs[1]));
#endif
}
