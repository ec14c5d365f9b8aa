import numpy as np
import pytest

from gpudbg import dtypes
from gpudbg.errors import InputError


@pytest.mark.parametrize(
    "spelling", ["half", "fp16", "F16", "torch.float16", "np.float16", "__half", "cutlass::half_t"]
)
def test_spellings(spelling):
    assert dtypes.parse(spelling) == np.float16


def test_an_unknown_dtype_gets_near_matches():
    with pytest.raises(InputError, match="Did you mean `bfloat16`"):
        dtypes.parse("bfloat61")


@pytest.mark.parametrize(
    ("name", "raw", "numbers"),
    [
        ("bfloat16", b"\x80\x3f\x20\xc0", [1, -2.5]),
        ("e4m3", b"\x38\x7e", [1, 448]),
        ("e5m2", b"\x3c\x7b", [1, 57344]),
        ("fp4", b"\x72\x0f", [1, 6, -6, 0]),
        ("int4", b"\x8f\x71", [-1, -8, 1, 7]),
        ("uint4", b"\x8f", [15, 8]),
    ],
)
def test_device_bytes_both_ways(name, raw, numbers):
    values = dtypes.decode(raw, dtypes.parse(name))
    assert dtypes.widen(values).tolist() == numbers
    assert dtypes.encode(values) == raw
    assert dtypes.byte_size(values.dtype, values.shape) == len(raw)


def test_same_bits_looks_to_the_end_and_tells_the_zeros_apart():
    values = np.zeros((3, 100_001), np.float32)
    other = values.copy()
    assert dtypes.same_bits(values, other)
    assert not dtypes.same_bits(values, other.T)
    other[-1, -1] = -0.0
    assert not dtypes.same_bits(values, other)
