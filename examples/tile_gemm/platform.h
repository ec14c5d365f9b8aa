// The few names that differ between CUDA and HIP.
#pragma once

#ifdef USE_HIP
#include <hip/hip_runtime.h>

#include <hip/hip_fp16.h>
#define GPU(name) hip##name
constexpr int kWarpSize = 64;
#else
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define GPU(name) cuda##name
constexpr int kWarpSize = 32;
#endif

__device__ inline int lane_id() { return threadIdx.x % kWarpSize; }
__device__ inline int warp_id() { return threadIdx.x / kWarpSize; }

template <typename T>
__device__ inline T shuffle(T value, int from_lane) {
#ifdef USE_HIP
  return __shfl(value, from_lane);
#else
  return __shfl_sync(0xffffffff, value, from_lane);
#endif
}

// With SCHEDULE, the compiler may not move memory instructions across this point.
__device__ inline void schedule_fence() {
#ifdef SCHEDULE
  asm volatile("" ::: "memory");
#endif
}
