"""The C++ runtime, with no debugger."""

import subprocess

import ml_dtypes
import numpy as np
import pytest

from tests.targets.cpu.helpers import PROGRAMS, build

ALL_PASS = "2245 checks: no error\n"


def output_of(program, *words, **env):
    return subprocess.run([program, *words], env=env, capture_output=True, text=True, check=True, timeout=60).stdout


@pytest.mark.parametrize("debug", [True, False])
def test_cuda_features_in_either_order(debug):
    program = build(PROGRAMS / "features.cu", "--extended-lambda", debug=debug)
    assert output_of(program) == output_of(program, GPUDBG_CPU_REVERSE="1") == ALL_PASS


@pytest.mark.gpu
def test_a_gpu_passes_the_same_checks():
    program = build(PROGRAMS / "features.cu", "--extended-lambda", debug=False, backend="cuda")
    assert subprocess.run([program], capture_output=True, text=True, timeout=60).stdout == ALL_PASS


def test_intrinsics_give_the_right_values():
    assert output_of(build(PROGRAMS / "intrinsics.cu", debug=False)) == "done: no error\n"


@pytest.mark.gpu
def test_a_gpus_intrinsics_give_the_same_values():
    program = build(PROGRAMS / "intrinsics.cu", debug=False, backend="cuda")
    assert subprocess.run([program], capture_output=True, text=True, timeout=60).stdout == "done: no error\n"


def test_hip_has_waves_of_64_lanes_that_come_together_after_a_branch():
    sums = f"{sum(range(1, 65))} {sum(range(65, 129))}"
    assert output_of(build(PROGRAMS / "waves.hip")) == f"f000000000000000 ffffffffffffffff\n64 {sums} 1\n6 2.5\n"


@pytest.mark.parametrize(
    ("name", "flags", "lanes"),
    [
        ("a.cpp", "--offload-arch=gfx942", 64),
        ("a.hip", "--offload-arch=gfx1100", 32),
        ("a.hip", "--offload-arch=gfx1100 -mwavefrontsize64", 64),
    ],
)
def test_the_wave_size_is_that_of_the_architecture(tmp_path, name, flags, lanes):
    (tmp_path / name).write_text('#include <hip/hip_runtime.h>\nint main() { printf("%d", warpSize); }\n')
    assert output_of(build(tmp_path / name, *flags.split())) == str(lanes)


def test_the_order_is_fixed_and_each_block_starts_with_poisoned_shared_memory():
    program = build(PROGRAMS / "mistakes.cu")
    forward = ["0.0:-1", "0.1:-1", "1.0:-1", "1.1:-1"]
    assert output_of(program, "order").split() == forward
    assert output_of(program, "order", GPUDBG_CPU_REVERSE="1").split() == forward[::-1]


def test_half_and_bfloat16_convert_as_numpy_does():
    narrow_types = (np.float16, ml_dtypes.bfloat16)
    patterns = np.arange(1 << 16, dtype=np.uint16)
    with np.errstate(all="ignore"):
        exact = [patterns.view(narrow).astype(np.float32) for narrow in narrow_types]
        # Every value, every tie between two neighbours, and the floats on either side of each tie.
        ties = np.concatenate([each[:-1] / 2 + each[1:] / 2 for each in exact] + [np.float32([65520])])
        values = np.concatenate([*exact, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, ties * 2)])
        given = values.astype(np.float64).tobytes()
        written = subprocess.run([build(PROGRAMS / "narrow.cu")], input=given, capture_output=True, check=True).stdout
        narrowed = np.frombuffer(written[: 4 * len(values)], np.uint16).reshape(-1, 2)
        widened = np.frombuffer(written[4 * len(values) :], np.float32).reshape(-1, 2)
        for column, narrow in enumerate(narrow_types):
            numbers = ~np.isnan(values)
            assert np.array_equal(narrowed[numbers, column], values[numbers].astype(narrow).view(np.uint16))
            assert np.isnan(narrowed[~numbers, column].view(narrow).astype(np.float32)).all()
            assert np.array_equal(widened[:, column], exact[column], equal_nan=True)
