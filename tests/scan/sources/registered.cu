// A correct program: the kernel writes host memory that was registered with the device.
__global__ void odd(float* y) { y[threadIdx.x] = 2 * threadIdx.x + 1; }

int main() {
  float *host = (float*)aligned_alloc(4096, 4096), *mapped, *device;
  cudaHostRegister(host, 4096, cudaHostRegisterMapped);
  cudaHostGetDevicePointer(&mapped, host, 0);
  cudaMalloc(&device, 128);
  odd<<<1, 32>>>(mapped);
  odd<<<1, 32>>>(device);
  cudaDeviceSynchronize();
  cudaHostUnregister(host);
}
