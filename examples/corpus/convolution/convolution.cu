// A 5 x 5 filter over an image, with no padding, times a gain for each output row. It runs on a stream.
#include "../host.h"

constexpr int SIDE = 5, TAPS = SIDE * SIDE;

__global__ void convolution(const float* image, const float* filter, const float* gain, float* out, int H, int W) {
  __shared__ float taps[SIDE][SIDE];
  const int tid = threadIdx.y * blockDim.x + threadIdx.x;
  if (tid < TAPS) taps[tid / SIDE][tid % SIDE] = filter[tid];
  __syncthreads();

  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= W || y >= H) return;
  float sum = 0;
  for (int r = 0; r < SIDE; r++)
    for (int c = 0; c < SIDE; c++) sum += taps[r][c] * image[(y + r) * (W + SIDE - 1) + x + c];
  out[y * W + x] = sum * gain[y];
}

int main() {
  const int H = 20, W = 40;
  const float* image = random_array<float>((H + SIDE - 1) * (W + SIDE - 1));
  float* gain = generate<float>(H, [](int) { return 1; });
  float* filter = allocate<float>(TAPS);
  float* out = allocate<float>(H * W);
  float host_filter[TAPS];
  for (int i = 0; i < TAPS; i++) host_filter[i] = (i * 7 % TAPS + 1) / 32.0;

  cudaStream_t stream;
  cudaStreamCreate(&stream);
  const dim3 grid(ceil_div(W, 16), ceil_div(H, 8));
  cudaMemcpyAsync(filter, host_filter, TAPS * sizeof(float), cudaMemcpyHostToDevice, stream);
  convolution<<<grid, dim3(16, 8), 0, stream>>>(image, filter, gain, out, H, W);
  return finish();
}
