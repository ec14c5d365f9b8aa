"""A tiled matrix product as a PyTorch extension. With --bug, B's tile load leaves out the last row."""

import sys
from pathlib import Path

import torch
from torch.utils.cpp_extension import load

here = Path(__file__).parent
load("tiled", [str(here / "torch_matmul_op.cpp"), str(here / "torch_matmul.cu")], is_python_module=False)

M, N, K = 16, 40, 24
torch.manual_seed(0)
A, B, C = torch.rand(M, K, device="cuda"), torch.rand(K, N, device="cuda"), torch.empty(M, N, device="cuda")
torch.ops.tiled.matmul(A, B, C, "--bug" in sys.argv)
print("largest error:", (C.cpu() - A.cpu() @ B.cpu()).abs().max().item())
