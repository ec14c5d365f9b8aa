"""`replay --source` for a Triton kernel with integer tensors, whose signs a recording from a GPU lacks."""

import runpy
from dataclasses import replace

import pytest

import gpudbg
from gpudbg.explaining.triton_launches.observer import LaunchObserver
from gpudbg.targets.agent.triton_source import with_triton_kernel

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

TEXT = """
import triton
import triton.language as tl

@triton.jit
def kernel(x_ptr, y_ptr):
    x = tl.load(x_ptr + tl.arange(0, 32))
    tl.store(y_ptr + tl.arange(0, 32), {})
"""


def replayed(folder, dtype, recorded, edited, flags=(), c_type="char*"):
    """Gives the code that `replay` compiles, and that of the edited program itself."""
    launches = []
    for name, value in (("recorded.py", recorded), ("edited.py", edited)):
        (folder / name).write_text(TEXT.format(value))
        with LaunchObserver("sm_90").active() as observer:
            runpy.run_path(str(folder / name))["kernel"][(1,)](torch.full((32,), 100, dtype=dtype), torch.zeros(32))
        launches += observer.launches
    launch = replace(launches[0].at_entry(), parameters=(("x_ptr", c_type), ("y_ptr", "float*")))
    codes = with_triton_kernel(folder / "edited.py", flags, launch, "90a").code, launches[1].ptx
    return [[line for line in code.splitlines() if line.endswith(";")] for code in codes]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
def test_the_signs_are_those_of_the_recorded_code(dtype, tmp_path):
    ours, real = replayed(tmp_path, dtype, "x * 0.5", "x * 0.5 + 1")
    assert ours == real


def test_a_sign_that_only_the_edit_depends_on_is_asked_for(tmp_path):
    case = (tmp_path, torch.uint8, "x == 3", "x * 0.5")
    with pytest.raises(gpudbg.InputError, match="whether the numbers at `x_ptr` are signed"):
        replayed(*case)
    for ours, real in (replayed(*case, ["x_ptr=tl.uint8"]), replayed(*case, c_type="unsigned char*")):
        assert ours == real
    with pytest.raises(gpudbg.InputError, match="no type of integers"):
        replayed(*case, ["x_ptr=3"])


def test_a_sign_that_changes_nothing_is_not_asked_for(tmp_path):
    ours, real = replayed(tmp_path, torch.uint8, "x == 3", "x == 0")
    assert ours == real
