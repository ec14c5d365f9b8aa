import numpy as np
import pytest

from gpudbg import dtypes
from gpudbg.program.inputs import filled

FLOATS = [dtype for dtype in map(dtypes.parse, dtypes.NAMES) if not dtypes.is_integer(dtype)]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", ["ones", "index", "random", "identity"])
def test_every_fill_is_finite_and_repeatable_in_every_dtype(kind, dtype):
    for shape in [(), (0, 3), (5,), (70, 70), (2, 3, 4)]:
        like = np.zeros(shape, dtype)
        values = filled(kind, "A", like)
        assert (values.shape, values.dtype) == (shape, dtype)
        assert np.isfinite(dtypes.widen(values)).all()
        assert values.tobytes() == filled(kind, "A", like).tobytes()


def test_index_wraps_where_the_dtype_stops_being_exact():
    assert np.array_equal(filled("index", "A", np.zeros((64, 64), np.float16)).ravel(), np.arange(4096) % 2049)
    assert np.array_equal(filled("index", "A", np.zeros(5000, np.float32)), np.arange(5000))


def test_random_differs_by_name_has_no_zeros_and_survives_bfloat16():
    a, b = (filled("random", name, np.zeros(1000, np.float32)) for name in "AB")
    assert (a != b).mean() > 0.9
    assert a.all()
    assert np.array_equal(a.astype(dtypes.parse("bf16")).astype(np.float32), a)


def test_identity_is_in_the_last_two_axes():
    assert np.array_equal(filled("identity", "A", np.ones((2, 3, 4), np.float16)), [np.eye(3, 4)] * 2)


def test_random_complex_inputs_have_both_parts():
    values = filled("random", "x", np.zeros(64, np.complex64))
    assert values.real.all()
    assert values.imag.all()
