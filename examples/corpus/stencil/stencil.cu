// The seven-point Laplacian with zeros outside the box. A 3-D block loads its brick and a halo of one cell.
#include "../host.h"

constexpr int BX = 8, BY = 4, BZ = 4;
constexpr int HX = BX + 2, HY = BY + 2, HZ = BZ + 2;

__global__ void stencil(const float* U, float* L, int nx, int ny, int nz) {
  __shared__ float brick[HZ][HY][HX];
  const int x0 = blockIdx.x * BX, y0 = blockIdx.y * BY, z0 = blockIdx.z * BZ;
  const int tid = (threadIdx.z * BY + threadIdx.y) * BX + threadIdx.x;
  for (int cell = tid; cell < HX * HY * HZ; cell += BX * BY * BZ) {
    const int hx = cell % HX, hy = cell / HX % HY, hz = cell / (HX * HY);
    const int x = x0 + hx - 1, y = y0 + hy - 1, z = z0 + hz - 1;
    const bool inside = x >= 0 && x < nx && y >= 0 && y < ny && z >= 0 && z < nz;
    const unsigned index = z * nx * ny + y * nx + x;
    brick[hz][hy][hx] = inside ? U[index] : 0;
  }
  __syncthreads();

  const int i = threadIdx.x + 1, j = threadIdx.y + 1, k = threadIdx.z + 1;
  const float around = brick[k][j][i - 1] + brick[k][j][i + 1] + brick[k][j - 1][i] + brick[k][j + 1][i] +
                       brick[k - 1][j][i] + brick[k + 1][j][i];
  const int x = x0 + threadIdx.x, y = y0 + threadIdx.y, z = z0 + threadIdx.z;
  if (x < nx && y < ny && z < nz) L[(z * ny + y) * nx + x] = around - 6 * brick[k][j][i];
}

int main() {
  const int nx = 20, ny = 10, nz = 6, count = nx * ny * nz;
  const float* U = random_array<float>(count);
  const dim3 grid(ceil_div(nx, BX), ceil_div(ny, BY), ceil_div(nz, BZ));
  stencil<<<grid, dim3(BX, BY, BZ)>>>(U, allocate<float>(count), nx, ny, nz);
  return finish();
}
