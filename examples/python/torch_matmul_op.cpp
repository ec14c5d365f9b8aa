// Registers torch_matmul.cu's kernel as torch.ops.tiled.matmul.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

extern "C" void launch_matmul(const float* A, const float* B, float* C, int M, int N, int K, bool bug);

static void multiply(const at::Tensor& A, const at::Tensor& B, const at::Tensor& C, bool bug) {
  launch_matmul(A.data_ptr<float>(), B.data_ptr<float>(), C.data_ptr<float>(), A.size(0), B.size(1), A.size(1), bug);
}

TORCH_LIBRARY(tiled, library) { library.def("matmul", multiply); }
