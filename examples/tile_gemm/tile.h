// Tiles, and the moves between them. A tile in registers is spread over the block's threads, and its type says how.
#pragma once

#include "mma.h"

constexpr int kBlockRows = 64;  // A block computes 64 x 64 of C,
constexpr int kWarpRows = 32;   // each of its 2 x 2 warps 32 x 32 of that,
constexpr int kStepK = 16;      // in steps of 16 along K.
constexpr int kThreads = 4 * kWarpSize;
constexpr int kRepeatM = kWarpRows / Mma::kM, kRepeatN = kWarpRows / Mma::kN;

__device__ inline int warp_m() { return warp_id() / 2; }
__device__ inline int warp_n() { return warp_id() % 2; }

// Distributions: at(v) is the place in the block's tile of this thread's v-th value.

// Neighbouring threads hold neighbouring runs of a row, so global loads coalesce.
struct CopyDistribution {
  static constexpr int kValues = kBlockRows * kStepK / kThreads;
  __device__ static Coord at(int v) {
    const int offset = threadIdx.x * kValues + v;
    return {offset / kStepK, offset % kStepK};
  }
};

// Each warp holds the 32 rows that it multiplies: A's go by its row of warps, B's by its column.
enum class Operand { A, B };

template <Operand Which>
struct OperandDistribution {
  static constexpr int kValues = kWarpRows * kStepK / kWarpSize;
  __device__ static Coord at(int v) {
    const int first_row = (Which == Operand::A ? warp_m() : warp_n()) * kWarpRows;
    const Coord in_quad = Mma::operand(lane_id(), v % kQuad);
    return {first_row + v / kQuad * kRowsPerQuad + in_quad.row, in_quad.col};
  }
};

// One result fragment after another, along N first.
struct ResultDistribution {
  static constexpr int kValues = kRepeatM * kRepeatN * kCValues;
  __device__ static Coord at(int v) {
    const int fragment = v / kCValues;
    const Coord in_fragment = Mma::result(lane_id(), v % kCValues);
    return {warp_m() * kWarpRows + fragment / kRepeatN * Mma::kM + in_fragment.row,
            warp_n() * kWarpRows + fragment % kRepeatN * Mma::kN + in_fragment.col};
  }
};

template <typename T, int Size>
struct alignas(sizeof(T) * Size < 16 ? sizeof(T) * Size : 16) ThreadBuffer {
  T data[Size];
};

template <typename T, typename Distribution>
struct Tile {
  ThreadBuffer<T, Distribution::kValues> thread_buf;
};

using CopyTile = Tile<half, CopyDistribution>;
using ATile = Tile<half, OperandDistribution<Operand::A>>;
using BTile = Tile<half, OperandDistribution<Operand::B>>;
using CTile = Tile<float, ResultDistribution>;

// A warp's operands, in the order in which the matrix instruction takes them.
using AFragments = ThreadBuffer<half, kRepeatM * kAValues>;
using BFragments = ThreadBuffer<half, kRepeatN * kBValues>;

// A tile in shared memory (AMD calls it LDS).
struct alignas(16) LdsTile {
  half data[kBlockRows * kStepK];

  // Rows r and r + 4 fall in the same banks, so every other group of four rows swaps its halves: Sw<1,3,3>.
  __device__ static int offset(Coord at) {
    const int plain = at.row * kStepK + at.col;
    return plain ^ (plain >> 3 & 8);
  }
};

// Copies one thread's run of a CopyTile.
__device__ inline void copy_run(half* to, const half* from) {
#ifdef VECTORIZE
  using Vector = ThreadBuffer<half, CopyDistribution::kValues>;
  *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(from);
#else
  for (int v = 0; v < CopyDistribution::kValues; v++) to[v] = from[v];
#endif
}

// Global memory to registers. `rows` is the block's first row.
__device__ inline void load_tile(CopyTile& tile, const half* rows, int pitch, int step) {
  const Coord first = CopyDistribution::at(0);
  copy_run(tile.thread_buf.data, rows + first.row * pitch + step * kStepK + first.col);
}

// Registers to LDS.
__device__ inline void store_tile(LdsTile& lds, const CopyTile& tile) {
  copy_run(lds.data + LdsTile::offset(CopyDistribution::at(0)), tile.thread_buf.data);
}

// LDS to registers. The tile's type alone decides which thread gets what.
template <typename Distribution>
__device__ inline void read_tile(Tile<half, Distribution>& tile, const LdsTile& lds) {
#pragma unroll
  for (int v = 0; v < Distribution::kValues; v++) {
    tile.thread_buf.data[v] = lds.data[LdsTile::offset(Distribution::at(v))];
  }
}

// Tile registers to the instruction's registers. Nothing moves between threads.
template <typename OperandTile>
__device__ inline void slice_a(AFragments& fragments, const OperandTile& tile) {
#pragma unroll
  for (int v = 0; v < kRepeatM * kAValues; v++) {
    const int slot = Mma::a_slot(v % kAValues / kQuad, v % kQuad);
    fragments.data[v / kAValues * kAValues + slot] = tile.thread_buf.data[v];
  }
}

template <typename OperandTile>
__device__ inline void slice_b(BFragments& fragments, const OperandTile& tile) {
  fragments = tile.thread_buf;
}

__device__ inline void multiply(CTile& c, const AFragments& a, const BFragments& b) {
#pragma unroll
  for (int i = 0; i < kRepeatM * kRepeatN; i++) {
    const int m = i / kRepeatN;
    int n = i % kRepeatN;
#ifdef SERPENTINE
    if (m % 2) n = kRepeatN - 1 - n;  // Turning round at the end of a row reuses B's fragment.
#endif
    mma(c.thread_buf.data + (m * kRepeatN + n) * kCValues, a.data + m * kAValues, b.data + n * kBValues);
  }
}

// Registers to global memory. `corner` is the block's first element.
__device__ inline void write_tile(float* corner, int pitch, const CTile& tile) {
#pragma unroll
  for (int v = 0; v < ResultDistribution::kValues; v++) {
    const Coord at = ResultDistribution::at(v);
    corner[at.row * pitch + at.col] = tile.thread_buf.data[v];
  }
}
