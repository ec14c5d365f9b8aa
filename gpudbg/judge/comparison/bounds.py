"""The bounds of a given arithmetic: from the model where there is one, and else from the expected values' scale."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.judge.comparison import scale
from gpudbg.judge.comparison.cells import Index, distinct, numbers, pieces, spread
from gpudbg.judge.comparison.pair import Pair, fitted
from gpudbg.judge.comparison.precision import FLOAT32, Arithmetic, Precision
from gpudbg.judge.comparison.tolerance import EXACT, Bound
from gpudbg.large_arrays import in_threads

USUAL_TERMS, LONGEST_SUM = 1024, 16384
"""The length of sums that a bound allows for when none is known, usually and at worst."""
_OF_THE_NEIGHBOURS = 16
"""No error is proof that is within so many roundings of the array's median, since another formula may cancel.
Such an error passes if it is also within so many of its cell's own bounds."""
_ONE_OPERATION = 12
"""In roundings: the margin of the error analysis, and the last bits that any result is allowed."""
_NARROW_WORST = 4
"""The worst error of 16-bit arithmetic, in its usual bounds."""


class ModelErrors(Protocol):
    """How a model responds to rounding."""

    @property
    def narrowest_input(self) -> Precision | None:
        """The narrowest floating-point type that it computes from. None if it has only whole numbers."""

    def bound(self, arithmetic: Arithmetic, *, worst: bool) -> Array | None:
        """Returns how far rounding moves each cell, or None if the model does not show how its values come about."""

    def with_constants_in(self, precision: Precision) -> Iterator[Array]:
        """Yields the expected values again, for each way in which a kernel may round the model's constants."""


class ScaleBounds:
    """For two arrays alone: each cell is taken for a sum of random terms, as large as its row's and column's cells."""

    is_from_a_model = False

    def __init__(self, pair: Pair, stored: Precision | None, terms: int | None) -> None:
        self.pair, self.stored, self.terms = pair, stored, terms

    @cached_property
    def _scale(self) -> scale.Scale:
        return scale.measure(self.pair.expected, self.pair.judged)

    def usual(self, arithmetic: Arithmetic) -> Bound:
        """Returns the bound of rounding as it mostly falls."""
        operations, sums = arithmetic.operations, arithmetic.sums
        terms = self.terms or (LONGEST_SUM if sums.is_narrow else USUAL_TERMS)
        # Fast-math functions; roundings that add up as a random walk; tensor cores, which truncate once in 16 terms.
        error = min(sums.unit, FLOAT32.unit) * (64 + 3 * math.sqrt(terms) + terms / 8)
        error += 6 * operations.unit * operations.is_narrow + 2 * math.sqrt(terms) * sums.unit * sums.is_narrow
        drift = min(terms * sums.unit / 2, 1.0) * sums.is_narrow
        # The expected values were stored too.
        again = 2 * self.stored.unit if self.stored and operations.is_narrow and self.stored.unit > error / 4 else 0.0
        reason = f"{self._describe(arithmetic)}, values near {self._scale.typical:.2g}"
        tiny = max(_flushed(operations), self.stored.smallest / 2 if self.stored else 0.0)
        return Bound(tiny, error + drift + again, error, self._scale, self.stored, reason)

    def worst(self, arithmetic: Arithmetic) -> Bound:
        """Returns the bound that no order of rounding passes."""
        usual = ScaleBounds.usual(self, arithmetic)
        if arithmetic.operations.is_narrow:
            return usual.times(2)
        return usual.times(1 + arithmetic.sums.unit * (self.terms or LONGEST_SUM) / 2 / usual.stol)

    def _describe(self, arithmetic: Arithmetic) -> str:
        sums = f", sums of {self.terms:,}" if self.terms and self.terms > 1 else ""
        is_narrower = self.stored is not None and self.stored.bits < arithmetic.operations.bits
        return f"{arithmetic}{sums}" + (f", stored as {self.stored.name}" if self.stored and is_narrower else "")


class CellBounds(ScaleBounds):
    """Each cell has its own bound, from the model."""

    is_from_a_model = True

    def __init__(
        self, pair: Pair, stored: Precision | None, terms: int | None, model: ModelErrors, *, has_unseen_sums: bool
    ) -> None:
        """`has_unseen_sums` says that the recipe gives `terms`, and that the model has no sum so long."""
        super().__init__(pair, stored, terms)
        self._model, self._has_unseen_sums = model, has_unseen_sums
        self._known: dict[tuple[Arithmetic, bool], Bound] = {}

    @cached_property
    def _median(self) -> float:
        return _median(self.pair.expected[_sample(self.pair.expected)])

    def usual(self, arithmetic: Arithmetic) -> Bound:
        # A kernel that is given whole numbers and gives whole numbers is not expected to round at all.
        if self.stored is None and self._model.narrowest_input is None:
            return EXACT
        return self._bound(arithmetic, worst=False)

    def worst(self, arithmetic: Arithmetic) -> Bound:
        operations, median = arithmetic.operations, self._median
        if operations.is_narrow:
            # Thousands of 16-bit roundings that all go one way would allow anything, and real data never makes them.
            bound = self._bound(arithmetic, worst=False).times(_NARROW_WORST)
            own, neighbours = 2 * _NARROW_WORST, _NARROW_WORST * min(median, 1)
        else:
            bound, own, neighbours = self._bound(arithmetic, worst=True), 0, _OF_THE_NEIGHBOURS * median
        if self.stored is None:
            return bound
        floor = neighbours * operations.unit + self.stored.smallest
        # A kernel may store by truncation.
        return replace(bound, atol=bound.atol + floor, rtol=bound.rtol + own * operations.unit + 2 * self.stored.unit)

    def _bound(self, arithmetic: Arithmetic, *, worst: bool) -> Bound:
        if (arithmetic, worst) not in self._known:
            self._known[arithmetic, worst] = self._derive(arithmetic, worst=worst)
        return self._known[arithmetic, worst]

    def _derive(self, arithmetic: Arithmetic, *, worst: bool) -> Bound:
        by_scale = super().worst if worst else super().usual
        if (found := self._model.bound(arithmetic, worst=worst)) is None:
            return by_scale(arithmetic) if self.stored else EXACT
        cells = fitted(found, self.pair.shape)
        if self._has_unseen_sums and self.stored:
            whole = (slice(None), slice(None))
            cells = cells + by_scale(arithmetic).before_storing(numbers(self.pair.expected), whole)
        if self.stored is None and not cells.any():
            return EXACT
        if self.stored and not (worst or arithmetic.operations.is_narrow):
            cells = _raised(cells, _OF_THE_NEIGHBOURS * arithmetic.operations.unit * self._median)
        own = scale.Scale(_median(cells[_sample(cells)]), cells=cells)
        # A result that is exact in the model, such as `2 ** n`, may come from an intrinsic that is not.
        last_bits = 4 * min(arithmetic.operations.unit, FLOAT32.unit) if self.stored else 0.0
        bound = Bound(_flushed(arithmetic.operations), last_bits, 1.0, own, self.stored)
        return bound if worst else replace(bound, reason=self._in_words(bound, arithmetic))

    def _in_words(self, bound: Bound, arithmetic: Arithmetic) -> str:
        if self.stored is None and bound.typical_atol < 1:
            return f"exact, but for ties ({arithmetic})"
        at = _sample(self.pair.expected)
        wanted = numbers(self.pair.expected[at])
        typical, size = (_median(values) for values in (bound.allowance(wanted, at), wanted))
        return f"within each cell's own bound, typically {typical:.2g} in {size:.2g} ({self._describe(arithmetic)})"


def least_bound(pair: Pair, stored: Precision) -> Bound:
    """Returns the bound of a single operation, which every cell has at least unless it is a whole number."""
    wanted = numbers(pair.expected[_sample(pair.expected)])
    rtol = 0.0 if (wanted == np.rint(wanted)).all() else _ONE_OPERATION * min(stored.unit, FLOAT32.unit)
    words = f"within {rtol + stored.unit:.2g} × |expected|" if rtol > stored.unit else "correctly rounded"
    return Bound(rtol=rtol, stored=stored, reason=f"{words} ({stored.name})")


def _raised(cells: Array, floor: float) -> Array:
    """Raises each cell's bound towards the floor, by a limited factor. It works in place where it can."""
    own = cells if cells.flags.writeable else distinct(cells).copy()

    def lift(piece: Index) -> None:
        np.maximum(own[piece], np.minimum(own[piece] * _OF_THE_NEIGHBOURS, floor), out=own[piece])

    in_threads(lift, list(pieces(own.shape)))
    return np.broadcast_to(own, cells.shape)


def _flushed(operations: Precision) -> float:
    """GPUs often flush float32's subnormal numbers to zero."""
    return max(operations.smallest, FLOAT32.smallest_normal if operations.bits <= FLOAT32.bits else 0.0)


def _sample(matrix: Array) -> tuple[Array, Array]:
    return np.divmod(spread(matrix.size, 256), matrix.shape[1])


def _median(values: Array) -> float:
    """Returns the median size of the finite values."""
    sizes = np.abs(numbers(values))
    sizes = sizes[np.isfinite(sizes)]
    return float(np.partition(sizes, sizes.size // 2)[sizes.size // 2]) if sizes.size else 0.0
