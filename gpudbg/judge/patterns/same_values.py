"""Whether two arrays hold the same values in another order."""

from __future__ import annotations

import math

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, Mask
from gpudbg.judge.comparison.cells import Index, cast, numbers, pieces
from gpudbg.judge.patterns.array_diff import ArrayDiff
from gpudbg.large_arrays import in_threads

_MOST_SORTED = 1 << 20


def is_permutation(diff: ArrayDiff) -> bool:
    """Whether the wrong cells hold each other's values."""
    if not diff.has_long_integers:
        return not diff.is_complex and _same_values(diff)
    got, wanted = (np.sort(values[diff.wrong].astype(np.int64)) for values in (diff.actual, diff.expected))
    return np.array_equal(got, wanted)


def _same_values(diff: ArrayDiff) -> bool:
    """Whether the cells that differ, sorted, are equal. Some of them may have moved to a value within the bound."""
    differs = np.empty_like(diff.wrong)
    judged = None if diff.evidence.judged is None else diff.matrix(diff.evidence.judged)

    def mark(piece: Index) -> tuple[float, float]:
        error = numbers(diff.actual[piece]) - as_stored(diff, diff.expected[piece])
        differs[piece] = (error != 0) if judged is None else (error != 0) & judged[piece]
        error = np.where(differs[piece] & np.isfinite(error), error, 0).astype(np.float64).ravel()
        return error.sum(), np.square(error).sum()

    drift, squares = map(sum, zip(*in_threads(mark, list(pieces(diff.actual.shape))), strict=True))
    # A permutation keeps the sum. This spares most other cases the sort.
    if not (differs.any() and abs(drift) <= 0.05 * math.sqrt(squares)):
        return False
    got, wanted = (_in_order(diff, values, differs) for values in (diff.actual, diff.expected))
    limit = diff.evidence.limit
    error = np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, abs(got - wanted))
    close = (error <= 4 * (limit.typical_atol + limit.rtol * np.nan_to_num(abs(wanted)))).all()
    # Two draws from one distribution are also close once sorted, but not this close.
    return bool(close and np.square(error, dtype=float).mean() * diff.count <= 0.05 * squares / diff.count)


def _in_order(diff: ArrayDiff, values: Array, chosen: Mask) -> Array:
    """Sorted. Of very many, the largest and evenly spaced others, so that only one array is held whole at a time."""
    ordered = as_stored(diff, values[chosen])
    ordered.sort()
    return ordered[:: -(1 + ordered.size // _MOST_SORTED)].copy()


def as_stored(diff: ArrayDiff, values: Array) -> Array:
    """Round the values as the buffer would."""
    return numbers(cast(values, diff.actual.dtype) if dtypes.is_float(diff.actual.dtype) else values)
