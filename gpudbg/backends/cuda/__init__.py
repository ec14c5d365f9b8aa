"""NVIDIA GPUs: nvcc and cuda-gdb."""

from gpudbg.backends.cuda.backend import CudaBackend as create

__all__ = ["create"]
