"""Work in pieces and threads gives what NumPy gives at once, bit for bit."""

import os
import tracemalloc

import numpy as np
import pytest

from gpudbg import dtypes
from gpudbg.judge.comparison.precision import BFLOAT16, FLOAT16, FLOAT32, Arithmetic, is_on_grid, on_grid, precision_of
from gpudbg.judge.error_analysis import summation
from gpudbg.judge.error_analysis.rounding import Operand, Rounding
from gpudbg.large_arrays import cell_by_cell, holds_throughout, in_threads

LARGE = np.random.default_rng(0).standard_normal((1501, 1499))
VIEWS = {
    "by rows": LARGE,
    "by columns": LARGE.T,
    "with gaps": LARGE[:, ::2],
    "broadcast": np.broadcast_to(LARGE[0], LARGE.shape),
    "small": LARGE[:3],
}


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("order", ["C", "F"])
def test_cell_by_cell_gives_the_same_bits_in_the_same_order(view, order):
    def function(x, y):
        return (x * x + y).astype(np.float32)

    arrays = VIEWS[view], np.array(VIEWS[view] + 1, order=order)
    found, wanted = cell_by_cell(function, *arrays), function(*arrays)
    assert dtypes.same_bits(found, wanted) and found.strides == wanted.strides


@pytest.mark.parametrize("view", ["by rows", "by columns", "with gaps", "small"])
@pytest.mark.parametrize("at", [(0, 0), (2, 700), (-1, -1)])
def test_one_cell_anywhere_fails_a_test(view, at):
    array = np.zeros_like(VIEWS[view])
    assert holds_throughout(lambda part: not part.any(), array)
    array[at] = 1
    assert not holds_throughout(lambda part: not part.any(), array)


def test_threads_keep_the_order_and_the_callers_errstate_and_raise():
    assert in_threads(str, range(101)) == list(map(str, range(101)))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        in_threads(lambda number: np.float64(1) / (number - 100), range(101))


@pytest.mark.parametrize("precision", [FLOAT16, BFLOAT16, FLOAT32, precision_of(np.dtype(float))], ids=lambda p: p.name)
def test_the_quick_test_of_a_grid_agrees_with_the_full_one(precision):
    for value in (0.0, -3.0, 257.0, 2049.0, 0.1, 65504.0, -65536.0, 2.0**128, 5e-324, 2.0**-1070 * 3, np.inf, np.nan):
        values = np.array([1.0, value])
        assert is_on_grid(values, precision) == on_grid(values, precision).all()


@pytest.mark.parametrize("precision", [FLOAT16, FLOAT32], ids=lambda p: p.name)
@pytest.mark.parametrize("last", [1.0, 0.5, 1e3, 1e9, np.inf, np.nan])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_large_product_is_exact_just_when_its_terms_show_it(precision, last, batch):
    left, right = np.ones((*batch, 32, 128)), np.ones((128, 32))
    left.flat[-1] = last
    rounding, operands = Rounding(Arithmetic.of(precision), worst=False), (Operand(left, None), Operand(right, None))
    with np.errstate(all="ignore"):
        error = summation.multiplied(rounding, left @ right, *operands)
    assert (error is None) == (last == 1 or (last == 1e3 and precision == FLOAT32))


def test_finding_a_product_exact_copies_no_matrix():
    matrix = np.rint(LARGE)
    operands = Operand(matrix, None), Operand(matrix.T, None)
    tracemalloc.start()
    try:
        assert summation.multiplied(Rounding(Arithmetic.of(FLOAT32), worst=False), None, *operands) is None
        assert tracemalloc.get_traced_memory()[1] < matrix.nbytes / 4
    finally:
        tracemalloc.stop()
