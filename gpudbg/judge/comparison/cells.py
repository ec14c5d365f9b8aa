"""Ways through large arrays that stay in the cache: any array as a matrix, its pieces, and samples of it."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from gpudbg.dtypes import Array, DType, Mask
from gpudbg.large_arrays import PIECE

Index = tuple[slice, slice] | tuple[Array, Array]
"""Some cells of a matrix: a piece, or rows and columns."""


def as_matrix(values: Array) -> Array:
    """The last axis as columns, and all others as rows."""
    return values if values.ndim == 2 else values.reshape(-1, max(values.shape[-1], 1) if values.ndim else 1)


def pieces(shape: tuple[int, ...], widest: int = PIECE) -> Iterator[tuple[slice, slice]]:
    rows, columns = shape
    step = max(1, PIECE // max(min(columns, widest), 1))
    for row in range(0, rows, step):
        for column in range(0, columns, widest):
            yield slice(row, row + step), slice(column, column + widest)


@functools.lru_cache(maxsize=32)
def spread(size: int, count: int) -> Array:
    """Up to `count` numbers below `size`, in order, with no period that could match a tile's."""
    if size <= count:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, count, replace=False))


def sample(mask: Mask, count: int) -> Array:
    """The row-major indices of up to `count` of the mask's true cells, from all over it."""
    flat = mask.ravel()
    starts = range(0, flat.size, PIECE)
    before = np.cumsum([0, *(np.count_nonzero(flat[start : start + PIECE]) for start in starts)])
    ranks = spread(int(before[-1]), count)
    cuts = np.searchsorted(ranks, before)
    found = [
        start + np.flatnonzero(flat[start : start + PIECE])[ranks[low:high] - skipped]
        for start, low, high, skipped in zip(starts, cuts, cuts[1:], before, strict=False)
        if high > low
    ]
    return np.concatenate(found) if found else ranks


def distinct(values: Array) -> Array:
    """A view without the repeats that broadcasting made."""
    return np.asarray(values[tuple(slice(None) if stride else slice(1) for stride in values.strides)])


def numbers(values: Array) -> Array:
    """The values in the narrowest floating-point type that holds them and that NumPy is quick with."""
    if values.dtype.char in "fdFD":
        return values
    return values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64)


def cast(values: Array, dtype: DType) -> Array:
    """Not every narrow type converts to every other directly."""
    return values if values.dtype == dtype else numbers(values).astype(dtype)


def low_rank(matrix: Array) -> int | None:
    """The rank of a matrix that is a few outer products and a little noise."""
    if min(matrix.shape) < 8:
        return None
    sizes = np.linalg.svd(matrix, compute_uv=False)[: min(matrix.shape) * 3 // 4 + 1]
    sizes = np.maximum(sizes, sizes[0] * 1e-12)
    gaps = np.flatnonzero(sizes[:-1] > 4 * sizes[1:])
    return int(gaps[-1]) + 1 if gaps.size else None


def centred(matrix: Array) -> Array:
    """Less the means of its rows and columns, where those are long enough to have one."""
    for axis in (0, 1):
        if matrix.shape[axis] >= 8:
            matrix = matrix - matrix.mean(axis=axis, keepdims=True)
    return matrix
