import pytest

from gpudbg.errors import InputError
from gpudbg.judge.comparison.scale import Scale
from gpudbg.judge.comparison.tolerance import BFLOAT16, FLOAT16, FLOAT32, TF32, derive, parse_precision


def test_precisions_agree_with_the_dtypes():
    assert [parse_precision(name) for name in ("half", "bf16", "float", "TF32")] == [FLOAT16, BFLOAT16, FLOAT32, TF32]


@pytest.mark.parametrize(("spelling", "hint"), [("tf23", "tf32"), ("int8", "float")])
def test_an_unknown_precision(spelling, hint):
    with pytest.raises(InputError, match=hint):
        parse_precision(spelling)


def test_the_bound_in_words():
    assert str(derive(FLOAT32, FLOAT16, 4096, Scale(64.0))) == (
        "within about 0.0029 + 0.001 × |expected| "
        "(float32 arithmetic, sums of 4,096, stored as float16, values near 64)"
    )
