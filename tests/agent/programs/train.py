"""A PyTorch loop of over 10,000 launches, whose own kernel makes NaN late: `python train.py HOW [fixed] [watch]`."""

import contextlib
import os
import sys
from pathlib import Path

import torch
import triton
import triton.language as tl

STEPS, LATE = 1000, 950
EXTENSION = Path(__file__).with_name("normalise_op.cu")


@triton.jit
def normalise(x, variance, y, FIXED: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(variance + i).to(tl.float32)
    root = tl.sqrt(tl.abs(v) if FIXED else v)  # The fault.
    tl.store(y + i, tl.load(x + i) / root)


def watch():
    if "watch" not in sys.argv:
        return contextlib.nullcontext()
    import gpudbg

    return gpudbg.watch("nan.gpudbg", blocking="blocking" in sys.argv)


def train(how, fixed):
    torch.manual_seed(0)
    dtype = torch.bfloat16 if how == "bfloat16" else torch.float32
    x, weight = (torch.randn(64, 64, device="cuda", dtype=dtype) for _ in range(2))
    step, cells = torch.zeros((), device="cuda"), torch.arange(4096, device="cuda").view(64, 64)
    is_faulty_rank = os.environ.get("RANK", "1") == "1"
    if how == "extension":
        from torch.utils.cpp_extension import load

        os.environ.pop("TORCH_CUDA_ARCH_LIST", None)  # A list may leave out the PTX.
        extension = load("normalise_op", [str(EXTENSION)], extra_cuda_cflags=["-lineinfo"])

    def one_step(x, step):
        hidden = torch.softmax((x @ weight).masked_fill(cells % 64 > 60, -float("inf")), dim=1)
        variance = torch.where((cells == 1234) & (step == LATE) & is_faulty_rank, -0.25, 1 + hidden)
        y = torch.empty_like(x)
        if how == "extension":
            extension.launch(hidden, variance, y, fixed)
        else:
            normalise[(4,)](hidden, variance, y, fixed, 1024)  # The launch.
        return torch.tanh(y + x), step + 1

    if how == "graph":
        one_step(x, step)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for old, new in zip((x, step), one_step(x, step), strict=True):
                old.copy_(new)
        for _ in range(STEPS):
            graph.replay()
    else:
        function = torch.compile(one_step) if how == "compile" else one_step
        for number in range(STEPS):
            with watch() if number else contextlib.nullcontext():  # Its code is loaded before it is watched.
                x, step = function(x, step)
            if how == "ranks" and number % 100 == 0:
                torch.distributed.all_reduce(x)
    assert step.item() == STEPS


def test_training():
    train("plain", fixed="FIXED" in os.environ)


if __name__ == "__main__":
    how, fixed = sys.argv[1], "fixed" in sys.argv
    if how == "ranks":
        torch.distributed.init_process_group("gloo")  # NCCL refuses two ranks on one GPU.
    if how == "spawn":
        child = torch.multiprocessing.get_context("spawn").Process(target=train, args=(how, fixed))
        child.start()
        child.join()
    else:
        train(how, fixed)
