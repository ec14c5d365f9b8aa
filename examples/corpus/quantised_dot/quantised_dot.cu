// y = W * x with 4-bit weights (two to a byte, low first, zero at 8) and 8-bit activations, rescaled in fixed point.
#include <stdint.h>

#include "../host.h"
#include "../warp.h"

constexpr int K = 256, PER_LANE = K / 32;

__global__ void quantised_dot(const uint8_t* W, const int8_t* x, int* y, int rows, int multiplier) {
  const int lane = threadIdx.x % 32, row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  int weights[PER_LANE];
  int8_t inputs[PER_LANE];
  for (int v = 0; v < PER_LANE; v++) {
    const int k = lane * PER_LANE + v;
    const uint8_t pair = W[row * (K / 2) + k / 2];
    weights[v] = (k % 2 ? pair >> 4 : pair & 15) - 8;
    inputs[v] = x[k];
  }
  int mine = 0;
  for (int v = 0; v < PER_LANE; v++) mine += weights[v] * inputs[v];
  const int dot = warp_reduce(mine, Sum());
  const int scaled = int64_t(dot) * multiplier >> 31;
  if (lane == 0) y[row] = scaled;
}

int main() {
  const int rows = 16;
  const uint8_t* W = generate<uint8_t>(rows * K / 2, [](int) { return 128 + 127.9f * uniform(); });
  const int8_t* x = random_array<int8_t>(K, 127);
  quantised_dot<<<rows / 4, 128>>>(W, x, allocate<int>(rows), rows, 1518500250);
  return finish();
}
