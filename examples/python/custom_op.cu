// An op in a shared library, as a TensorFlow custom op is. custom_op.py loads it when it is already running.
__global__ void add_one(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] + 1;
}

extern "C" void run_add_one(const float* input, float* output, int n, int threads) {
  float *x, *y;
  cudaMalloc(&x, n * sizeof(float));
  cudaMalloc(&y, n * sizeof(float));
  cudaMemcpy(x, input, n * sizeof(float), cudaMemcpyHostToDevice);
  add_one<<<(threads + 255) / 256, 256>>>(x, y, n);
  cudaMemcpy(output, y, n * sizeof(float), cudaMemcpyDeviceToHost);
  cudaFree(x);
  cudaFree(y);
}
