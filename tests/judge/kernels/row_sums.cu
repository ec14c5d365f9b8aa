// y = the sums of x's rows, a tile at a time. The argument chooses a mistake, so that one build serves every test.
#include <cuda_runtime.h>

#include <cstdlib>
#include <vector>

enum Mistake { NONE, NO_BARRIER, SHORT_LOOP, STALE_TILE, LAST_ROWS_LOST, CONSTANT_INPUT, WILD_WRITE, ADDS_TO_OUTPUT };
constexpr int ROWS = 32, STEP = 4;

__global__ void row_sums(const float* x, float* y, int rows, int columns, int mistake) {
  __shared__ float tile[ROWS][STEP];
  const int row = blockIdx.x * ROWS + threadIdx.x, mirror = blockIdx.x * ROWS + ROWS - 1 - threadIdx.x;
  float total = 0;
  for (int start = 0; start < columns - STEP * (mistake == SHORT_LOOP); start += STEP) {
    if (!(mistake == STALE_TILE && blockIdx.x == 1 && start == 2 * STEP))
      for (int i = 0; i < STEP; i++) tile[ROWS - 1 - threadIdx.x][i] = mirror < rows ? x[mirror * columns + start + i] : 0;
    if (mistake != NO_BARRIER) __syncthreads();
    for (int i = 0; i < STEP; i++) total += tile[threadIdx.x][i];
    __syncthreads();  // S:summed
  }
  if (row >= rows - 3 * (mistake == LAST_ROWS_LOST)) return;
  if (mistake == WILD_WRITE && row == 40) y = nullptr;
  y[row] = mistake == ADDS_TO_OUTPUT ? y[row] + total : total;
}

int main(int, char** argv) {
  const int rows = 50, columns = 12, mistake = atoi(argv[1]);
  std::vector<float> x(rows * columns), y(rows, mistake == ADDS_TO_OUTPUT ? 7 : 0);
  for (float& value : x) value = mistake == CONSTANT_INPUT ? 1 : rand() % 2001 / 100.f - 10;
  float *device_x, *device_y;
  cudaMalloc(&device_x, x.size() * sizeof(float));
  cudaMalloc(&device_y, y.size() * sizeof(float));
  cudaMemcpy(device_x, x.data(), x.size() * sizeof(float), cudaMemcpyHostToDevice);
  cudaMemcpy(device_y, y.data(), y.size() * sizeof(float), cudaMemcpyHostToDevice);
  row_sums<<<(rows + ROWS - 1) / ROWS, ROWS>>>(device_x, device_y, rows, columns, mistake);
  return cudaDeviceSynchronize() != cudaSuccess;
}
