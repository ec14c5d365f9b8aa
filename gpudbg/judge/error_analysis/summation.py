"""The errors of sums, scans and products, in whatever order a kernel adds their terms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array
from gpudbg.judge.comparison.precision import FLOAT32, TF32
from gpudbg.judge.error_analysis.rounding import Error, Operand, Rounding, is_float, plus, power_of
from gpudbg.large_arrays import cell_by_cell, holds_throughout

_WALK_MARGIN = 4.0
"""Ten standard deviations of a float32 sum that is added one term at a time."""
_SHARE_OF_A_TERM = 1 / 8
"""An error that is this much of one term could be a dropped term. It passes only if even a tree of sums gives it."""
_SHARED, _MOST_SHARING = 1 / 16, 4096
"""Terms share part of their errors, such as that of a mean which was taken from each. So much, among so many."""
_SHORT_SUM = 32
"""A kernel that computes in 16 bits usually widens only sums that are longer than this."""
_RUNNING_SUM = 1024
"""A short sum may be the difference of two longer ones, as in a sliding window."""
_LONG_PRODUCT, _MANY_LINES = 128, 32
"""A matrix product with such sums, and so many rows and columns, has its terms' sizes estimated and not computed."""


def accumulated(rounding: Rounding, total: Any, sizes: Any, count: Any, *, is_product: bool = False) -> Error:
    """Returns the error of adding `count` terms up to `total`. `sizes` is the sum of the terms' `power`."""
    error_of = partial(_accumulated, rounding, count=count, is_product=is_product)
    return error_of(total, sizes) if np.ndim(count) else cell_by_cell(error_of, total, sizes)


def _accumulated(rounding: Rounding, total: Any, sizes: Any, count: Any, *, is_product: bool) -> Error:
    sums, step = rounding.arithmetic.sums, rounding.step
    if rounding.is_narrow and np.max(count) <= _SHORT_SUM and rounding.arithmetic.operations != TF32:
        sums = rounding.arithmetic.operations
    if rounding.worst:
        return sizes * (2 * step + np.maximum(count, _RUNNING_SUM) * sums.unit)
    # The partial sums lie along the straight line to the total, and stray from it as a random walk does.
    squares = rounding.power(total)
    both = squares + sizes
    walk = squares + both
    if sums.is_narrow:
        walk *= count * rounding.step_of(sums) ** 2 / 6
        walk += np.square(_drift(squares, sizes, count, sums.unit))
    else:
        walk *= count * (_WALK_MARGIN * sums.unit) ** 2 / 6
        if np.max(count) * sums.unit * _WALK_MARGIN * math.sqrt(np.max(count)) > _SHARE_OF_A_TERM:
            tree = both * (np.log2(np.maximum(count, 2)) * rounding.wide.step**2)
            walk = np.minimum(walk, np.maximum(tree, sizes * (_SHARE_OF_A_TERM**2 / count)))
    if is_product and rounding.on_tensor_cores:
        # They truncate their float32 sum once in 8 or 16 terms, and tf32's operands too.
        step = math.hypot(step, np.max(count) / 6 * FLOAT32.unit)
        if rounding.arithmetic.operations == TF32:
            walk += squares * rounding.step**2
    both *= step**2
    both += walk
    return both


def expanded(rounding: Rounding, term: float, count: Any, growth: float) -> Error:
    """Returns the error of a sum whose terms, of about this size, are `growth` times larger and of one sign."""
    walk = _WALK_MARGIN * rounding.arithmetic.sums.unit * np.sqrt(count / 3) * count * growth
    return np.square(term * np.minimum(walk, _SHARE_OF_A_TERM))


def _drift(squares: Any, sizes: Any, count: Any, unit: float) -> Any:
    """Returns what a 16-bit sum loses when its terms are alike, since they all round one way or vanish."""
    likeness = squares / np.maximum(count * sizes, 1e-300)
    return np.sqrt(squares) * np.minimum(count * unit * likeness / 2, 1.0)


def scanned(rounding: Rounding, result: Array, terms: Operand, axis: int | None) -> Error:
    """Returns the error of `np.cumsum`. A kernel may well add one term at a time, or take the next one off again."""
    if is_exact(rounding, [terms], lambda sizes: np.sum(sizes, axis)):
        return None
    powers, along = rounding.power(terms.value), axis or 0
    count = np.expand_dims(np.arange(1, result.shape[along] + 1), [*range(1, result.ndim - along % result.ndim)])
    sizes = np.cumsum(powers, axis) + np.mean(powers, axis, keepdims=axis is not None)
    error = accumulated(rounding, result, sizes, count)
    if not rounding.worst:
        error += np.cumsum(rounding.power(result), along) * (_WALK_MARGIN * rounding.wide.arithmetic.sums.unit) ** 2
    return plus(error, None if terms.error is None else np.cumsum(_in_full(terms), axis))


def summed(
    rounding: Rounding, function: Callable[..., Any], result: Any, factors: Sequence[Operand], count: Any
) -> Error:
    """Returns the error of a function that adds up products of its operands' cells, as `np.sum` and `np.einsum` do."""
    if is_exact(rounding, factors, function):
        return None
    powers = [rounding.power(factor.value) for factor in factors]
    return _with_operands(rounding, function, result, factors, powers, count)


def _with_operands(
    rounding: Rounding,
    function: Callable[..., Any],
    result: Any,
    factors: Sequence[Operand],
    powers: list[Any],
    count: Any,
) -> Error:
    error = accumulated(rounding, result, function(*powers), np.maximum(count, 1), is_product=len(factors) > 1)
    for at, factor in enumerate(factors):
        if factor.error is not None:
            error = error + function(*powers[:at], _in_full(factor), *powers[at + 1 :])
    if len(factors) == 1 and factors[0].error is not None and not (rounding.worst or rounding.is_narrow):
        share = _SHARED * np.minimum(_MOST_SHARING / count, 1)
        error = error + share * np.square(function(np.sqrt(_in_full(factors[0]))))
    return error


def multiplied(rounding: Rounding, result: Any, left: Operand, right: Operand) -> Error:
    """Returns the error of `left @ right`, at a small share of its cost when the matrices are large."""
    shapes = np.shape(left.value), np.shape(right.value)
    count = shapes[0][-1]
    if min(map(len, shapes)) < 2 or count < _LONG_PRODUCT or min(shapes[0][-2], shapes[1][-1]) < _MANY_LINES:
        return summed(rounding, np.matmul, result, (left, right), count)
    if _is_exact_product(rounding, left, right):
        return None
    if left.error is None and right.error is None:
        sizes = rounding.memo.call(_sizes_of_terms, rounding.worst, np.asarray(left.value), np.asarray(right.value))
        return accumulated(rounding, result, sizes, np.maximum(count, 1), is_product=True)
    powers = [rounding.power(factor.value) for factor in (left, right)]
    return _with_operands(rounding, _at_most if rounding.worst else _about, result, (left, right), powers, count)


def _sizes_of_terms(worst: bool, left: Array, right: Array) -> Any:
    return (_at_most if worst else _about)(power_of(left, worst), power_of(right, worst))


def _at_most(left: Array, right: Array) -> Any:
    """Bounds `left @ right` by the lengths of the rows and the columns."""
    rows, columns = np.einsum("...ik,...ik->...i", left, left), np.einsum("...kj,...kj->...j", right, right)
    return np.sqrt(rows)[..., :, None] * np.sqrt(columns)[..., None, :]


def _about(left: Array, right: Array) -> Any:
    """Estimates `left @ right`, of cells that are not negative, from the sums of the product's rows and columns."""
    rows, columns = left @ right.sum(axis=-1, keepdims=True), left.sum(axis=-2, keepdims=True) @ right
    return rows / np.maximum(rows.sum(axis=-2, keepdims=True), 1e-300) * columns


def is_exact(rounding: Rounding, factors: Sequence[Operand], function: Callable[..., Any]) -> bool:
    """Tells whether the terms are whole numbers so small that no order of adding them rounds."""
    values = [np.asarray(factor.value) for factor in factors]
    if not (all(map(_is_exact_and_real, factors)) and all(map(_is_whole, values))):
        return False
    return _are_held(rounding, function(*(np.abs(dtypes.widen(one), dtype=np.float64) for one in values)))


def _is_exact_product(rounding: Rounding, left: Operand, right: Operand) -> bool:
    """Is `is_exact` by `_at_most`, with no copy of a matrix. In 16 bits the first cell mostly settles it."""
    if not (_is_exact_and_real(left) and _is_exact_and_real(right)):
        return False
    rows, columns, once = np.asarray(left.value), np.swapaxes(right.value, -1, -2), rounding.memo.call
    return (
        _are_held(rounding, once(_longest_row, rows[..., :1, :]) * once(_longest_row, columns[..., :1, :]))
        and once(_is_whole, rows)
        and once(_is_whole, columns)
        and _are_held(rounding, once(_longest_row, rows) * once(_longest_row, columns))
    )


def _longest_row(matrix: Array) -> Any:
    wide = matrix.astype(np.float64, copy=False)
    return np.sqrt(np.einsum("...k,...k->...", wide, wide).max(axis=-1))


def _is_exact_and_real(factor: Operand) -> bool:
    return factor.error is None and not np.iscomplexobj(factor.value)


def _is_whole(values: Array) -> bool:
    return not is_float(values) or holds_throughout(lambda part: (part == np.rint(part)).all(), values)


def _are_held(rounding: Rounding, wholes: Any) -> bool:
    bits = min(rounding.arithmetic.operations.bits, rounding.arithmetic.sums.bits)
    return bool(np.max(wholes, initial=0) <= 2.0**bits)


def _in_full(operand: Operand) -> Array:
    return np.broadcast_to(operand.error, np.shape(operand.value))
