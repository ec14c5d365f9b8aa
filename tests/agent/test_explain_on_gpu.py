"""`explain` on an inline extension, CuPy and Numba, with the real driver. Each kernel adds the wrong bias."""

import numpy as np
import pytest

import gpudbg

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
CODE = r"""
extern "C" __global__ void shift(const float* x, const float* bias, float* y) {
  int cell = blockIdx.x * blockDim.x + threadIdx.x;
  float value = x[cell];
  value += bias[blockIdx.x];
  y[cell] = 2 * value;
}
"""
WRAPPER = """
torch::Tensor function(torch::Tensor x, torch::Tensor bias) {
  auto y = torch::empty_like(x);
  shift<<<5, 24>>>(x.data_ptr<float>(), bias.data_ptr<float>(), y.data_ptr<float>());
  return y;
}
"""


def assert_blames_the_bias(function, convert):
    random = np.random.default_rng(0)
    given = [convert(random.standard_normal(shape, np.float32)) for shape in ((5, 24), 24)]
    verdict = gpudbg.explain(function, lambda x, bias: 2 * (x + bias), given)
    assert verdict.trace.status == "agrees" and any("value += bias" in each.text for each in verdict.blame), verdict


def test_load_inline(monkeypatch):
    from torch.utils.cpp_extension import load_inline

    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)  # A list may leave out the PTX.
    declaration = "torch::Tensor function(torch::Tensor, torch::Tensor);"
    module = load_inline("shift", declaration, CODE + WRAPPER, functions=["function"], extra_cuda_cflags=["-lineinfo"])
    assert_blames_the_bias(module.function, lambda array: torch.from_numpy(array).cuda())


def test_cupy():
    cupy = pytest.importorskip("cupy")
    kernel = cupy.RawKernel(CODE, "shift")

    def function(x, bias):
        kernel((5,), (24,), (x, bias, y := cupy.empty_like(x)))
        return y

    assert_blames_the_bias(function, cupy.asarray)


def test_numba(monkeypatch):
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)  # numba-cuda uses it, and NumPy 2.5 dropped it.
    cuda = pytest.importorskip("numba.cuda")

    @cuda.jit
    def shift(x, bias, y):
        row, column = cuda.blockIdx.x, cuda.threadIdx.x
        value = x[row, column]
        value += bias[row]
        y[row, column] = 2 * value

    def function(x, bias):
        shift[5, 24](x, bias, y := np.zeros_like(x))
        return y

    assert_blames_the_bias(function, np.asarray)
