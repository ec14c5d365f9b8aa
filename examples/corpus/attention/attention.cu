// Causal attention with a running softmax. A warp owns a query; keys and values pass through dynamic shared memory.
#include <math.h>

#include "../host.h"
#include "../warp.h"

constexpr int D = 32, KEYS = 32, QUERIES = 8;

__global__ void attention(const float* Q, const float* K, const float* V, float* O, int H, int S) {
  extern __shared__ float memory[];
  float* Ks = memory;
  float* Vs = memory + KEYS * D;
  const int lane = threadIdx.x, query = blockIdx.x * QUERIES + threadIdx.y, head = blockIdx.y * S * D;
  float running_max = -INFINITY, running_sum = 0, out = 0;

  for (int first = 0; first < S; first += KEYS) {
    for (int j = threadIdx.y; j < KEYS; j += QUERIES) {
      Ks[j * D + lane] = K[head + (first + j) * D + lane];
      Vs[j * D + lane] = V[head + (first + j) * D + lane];
    }
    __syncthreads();

    float score = 0;
    for (int d = 0; d < D; d++) score += Q[head + query * D + d] * Ks[lane * D + d];
    score /= sqrtf(float(D));
    if (first + lane > query) score = -INFINITY;

    const float new_max = fmaxf(running_max, warp_reduce(score, Max()));
    const float weight = expf(score - new_max), rescale = expf(running_max - new_max);
    running_max = new_max;
    running_sum = running_sum * rescale + warp_reduce(weight, Sum());
    out *= rescale;
    for (int j = 0; j < KEYS; j++) out += __shfl_sync(0xffffffff, weight, j) * Vs[j * D + lane];
    __syncthreads();  // used
  }
  O[head + query * D + lane] = out / running_sum;
}

int main() {
  const int H = 2, S = 64, count = H * S * D;
  const float* Q = random_array<float>(count, 2);
  const float* K = random_array<float>(count, 2);
  const float* V = random_array<float>(count);
  float* O = allocate<float>(count);
  attention<<<dim3(S / QUERIES, H), dim3(32, QUERIES), 2 * KEYS * D * sizeof(float)>>>(Q, K, V, O, H, S);
  return finish();
}
