// The self-test's program, for nvcc, hipcc and the CPU back end. Its argument picks what runs; S: comments name lines.
// Each variable is used after the line where it is read, or a GPU's compiler would let it die before.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#else
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#endif

#include <cstring>

constexpr int kThreads = 96, kCount = 2 * kThreads;  // A block is three waves of 32, or one and a half of 64.

__device__ int bias;

__global__ void known(const float* in, float* out, int n, float factor) {
  __shared__ float left[kThreads];
  __shared__ float right[kThreads];
  __shared__ int unwritten[8];
  const int tid = threadIdx.x, i = blockIdx.x * kThreads + tid;
  float* to_left = left;
  float* to_right = right;
  int* to_unwritten = unwritten;
  float scaled = in[i] * factor;
  int pair[2] = {tid, -tid};
  int v40 = 7 * tid;
  left[tid] = in[i];
  right[tid] = scaled;
  __syncthreads();
#ifdef __HIP_DEVICE_COMPILE__
  asm volatile("v_mov_b32 v40, %0" : : "v"(v40) : "v40");
#endif
  float sum = scaled;  // S:full
  sum += to_left[kThreads - 1 - tid] - to_right[tid];  // S:next
  for (int turn = 0; turn < tid % 3; turn++) {
    sum += turn;  // S:loop
  }
  if (n < 0) to_unwritten[tid % 8] = v40 + pair[tid % 2];
  out[i] = sum + scaled + bias + (n < 0 ? to_unwritten[0] : 0);
}

__global__ void wild(float* out, long long index) {
  if (blockIdx.x == 1) out[index] = 1;  // S:wild
}

__global__ void spin(volatile float* flag) {
  while (*flag == 0) {}
}

int main(int, char** argv) {
  const auto wants = [&](const char* name) { return strcmp(argv[1], name) == 0; };
  static float values[kCount];
  for (int i = 0; i < kCount; i++) values[i] = i;
  float *in, *out;
  (void)GPU(Malloc)(&in, sizeof values);
  (void)GPU(Malloc)(&out, sizeof values);
  (void)GPU(Memcpy)(in, values, sizeof values, GPU(MemcpyHostToDevice));
  (void)GPU(Memset)(out, 0, sizeof values);
  if (wants("known")) known<<<2, kThreads>>>(in, out, kCount, 2.5f);
  if (wants("wild")) wild<<<2, 32>>>(out, 1ll << 42);
  if (wants("spin")) spin<<<1, 1>>>(out);
  if (wants("bad-call")) (void)GPU(Memcpy)(nullptr, values, sizeof values, GPU(MemcpyHostToDevice));
  (void)GPU(DeviceSynchronize)();
}
