"""Divides each row by its sum, in Triton. One row is all zeros, and with --bug nothing guards the division."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def normalise(X, Y, columns, least, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < columns
    row = tl.load(X + offsets, mask=inside, other=0.0)
    tl.store(Y + offsets, row / tl.maximum(tl.sum(row), least), mask=inside)


torch.manual_seed(0)
x = torch.rand(8, 100)
x[5] = 0
X, Y = x.cuda(), torch.empty(8, 100, device="cuda")
normalise[(8,)](X, Y, 100, 0.0 if "--bug" in sys.argv else 1e-9, BLOCK=128)  # finds: non-finite
print("sums:", Y.cpu().sum(1))
