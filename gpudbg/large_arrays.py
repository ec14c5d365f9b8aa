"""Cell-by-cell work on large arrays: in pieces that stay in the cache, on several cores, and with the same bits."""

from __future__ import annotations

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from gpudbg.dtypes import Array

_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")

PIECE = 1 << 16
"""Cells."""
_PIECES_FOR_A_THREAD = 8
_MOST_THREADS = 4
"""NumPy takes the GIL between any two operations, so more would mostly wait for it."""


def in_threads(work: Callable[[_Piece], _Result], pieces: Sequence[_Piece]) -> list[_Result]:
    """Gives `work(piece)` for each piece, in order. The caller's `np.errstate` holds in every thread."""
    count = min(len(pieces) // _PIECES_FOR_A_THREAD, _MOST_THREADS)
    if count < 2 or (count := min(count, os.cpu_count() or 1)) < 2:
        return [work(piece) for piece in pieces]

    def share(number: int) -> list[_Result]:
        return [work(piece) for piece in pieces[len(pieces) * number // count : len(pieces) * (number + 1) // count]]

    with ThreadPoolExecutor(count) as pool:
        shares = [pool.submit(contextvars.copy_context().run, share, number) for number in range(count)]
    return [result for each in shares for result in each.result()]


def all_in_threads(test: Callable[[_Piece], Any], pieces: Sequence[_Piece]) -> bool:
    """Says whether the test is true of every piece. All threads stop once it is false of one."""
    has_failed = False

    def attempt(piece: _Piece) -> None:
        nonlocal has_failed
        if not (has_failed or test(piece)):
            has_failed = True

    in_threads(attempt, pieces)
    return not has_failed


def cell_by_cell(function: Callable[..., Any], *arrays: Any) -> Any:
    """Gives `function(*arrays)`, for a function that makes each cell of a new array from the same cell of these.

    >>> cell_by_cell(lambda x, y: np.sqrt(x * x + y * y), a, b)  # with no temporary as large as `a`
    """
    if not _can_be_cut(arrays):
        return function(*arrays)
    flat = [each.ravel("K") for each in arrays]
    result = np.empty_like(arrays[0], function(*(each[:1] for each in flat)).dtype)
    cells = result.ravel("K")

    def fill(piece: slice) -> None:
        cells[piece] = function(*(each[piece] for each in flat))

    in_threads(fill, _pieces(cells.size))
    return result


def holds_throughout(test: Callable[[Array], Any], array: Array) -> bool:
    """Says whether the test is true of every part of the array. A few cells go first, as they often settle it."""
    if not test(array.flat[:64]):
        return False
    if not _can_be_cut([array]):
        return bool(test(array))
    cells = array.ravel("K")
    return all_in_threads(lambda piece: test(cells[piece]), _pieces(cells.size))


def _can_be_cut(arrays: Sequence[Any]) -> bool:
    """Says whether they are large, and lie alike in memory with no gaps."""
    if any(type(each) is not np.ndarray or each.size <= 4 * PIECE for each in arrays):
        return False
    return any(all(each.shape == arrays[0].shape and each.flags[way] for each in arrays) for way in "CF")


def _pieces(size: int) -> list[slice]:
    return [slice(start, start + PIECE) for start in range(0, size, PIECE)]
