"""The wrong cells, a sample of them to try a hypothesis on, and the test of a hypothesis on all of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, Mask
from gpudbg.judge.comparison.cells import Index, as_matrix, numbers, pieces, sample, spread
from gpudbg.judge.comparison.pair import agree
from gpudbg.judge.comparison.precision import precision_of
from gpudbg.judge.comparison.tolerance import Bound
from gpudbg.judge.patterns.evidence import Evidence
from gpudbg.large_arrays import PIECE

_SAMPLE, _PROBE = 2048, 32
"""A hypothesis is tried on this many wrong cells before all of them. Nearly every false one fails the probe."""
ODDS = math.log(2000)
"""A match is believed when luck would give one less than once in 2,000 times."""


@dataclass(frozen=True)
class CellSet:
    """Some cells of the buffer. `rows` and `columns` broadcast against each other."""

    index: Index
    rows: Array
    columns: Array

    def of(self, matrix: Array) -> Array:
        return matrix[self.index]


Prediction = Callable[[CellSet], Array | tuple[Array, Mask]]
"""What a hypothesis says that cells hold; or that, and the cells about which it says anything."""


class ArrayDiff:
    """The actual and expected values as matrices, with the wrong cells and samples of them."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.shape = evidence.actual.shape
        self.actual, self.expected, self.wrong = map(self.matrix, (evidence.actual, evidence.expected, evidence.wrong))
        self.is_complex = "c" in (self.actual.dtype.kind, self.expected.dtype.kind)
        self.count = int(np.count_nonzero(self.wrong))
        flat = sample(self.wrong, _SAMPLE)
        self.sample = self.cells(flat)
        self.probe = self.cells(flat[spread(flat.size, _PROBE)])
        got, wanted = (dtypes.widen(self.sample.of(values)) for values in (self.actual, self.expected))
        self.has_long_integers = got.dtype.kind in "iu" and any(
            (abs(numbers(values)) >= 2**53).any() for values in (got, wanted)
        )
        """Float64 drops their last digits, so arithmetic in it proves nothing."""
        # Differences of unsigned numbers would wrap round.
        self.got, self.wanted = (numbers(values) if values.dtype.kind == "u" else values for values in (got, wanted))

    def matrix(self, values: Array) -> Array:
        return as_matrix(np.broadcast_to(values, self.shape))

    def cells(self, flat: Array) -> CellSet:
        rows, columns = np.divmod(flat, self.actual.shape[1])
        return CellSet((rows, columns), rows, columns)

    @cached_property
    def anywhere(self) -> CellSet:
        """A sample of the judged cells, right or wrong."""
        judged = self.evidence.judged
        return self.cells(spread(self.actual.size, 128) if judged is None else sample(self.matrix(judged), 128))

    @property
    def nouns(self) -> tuple[str, str]:
        """What to call the matrix's rows and columns."""
        if self.evidence.space == "thread":
            return "thread", "value"
        return "row", "column" if len(self.shape) > 1 else "element"

    @property
    def misplaced(self) -> str:
        return "the right values in the wrong " + ("threads" if self.evidence.space == "thread" else "places")

    @property
    def subject(self) -> str:
        """The start of a sentence about the wrong cells."""
        return "the wrong cell holds" if self.count == 1 else "the wrong cells hold"

    @cached_property
    def constant(self) -> Array | None:
        """The one value that all wrong cells hold, if there is one."""
        first = self.probe.of(self.actual)[:1]
        return (
            first if self.everywhere(lambda cells: agree(cells.of(self.actual), first, Bound(), cells.index)) else None
        )

    @cached_property
    def unit(self) -> float:
        """The rounding of the coarser array."""
        precisions = (precision_of(values.dtype) for values in (self.actual, self.expected))
        return max(precision.unit if precision else 0.0 for precision in precisions)

    def computed(self, gain: float = 1.0) -> Bound:
        """The bound for a prediction that takes arithmetic, which grows the expected values' errors by `gain`."""
        limit, gain = self.evidence.limit, max(1.0, gain)
        rounding = 0.0 if limit.stol > self.unit else 3 * self.unit * float(np.median(np.abs(self.wanted)))
        atol = (limit.atol + (rounding if math.isfinite(rounding) else 0.0)) * gain
        return replace(limit, atol=atol, rtol=limit.rtol + 3 * self.unit, stol=limit.stol * gain)

    def matches(self, cells: CellSet, values: Array, limit: Bound | None = None) -> Mask:
        return agree(cells.of(self.actual), values, limit or self.evidence.limit, cells.index)

    def everywhere(self, test: Callable[[CellSet], Mask]) -> bool:
        """Whether the test is true of every wrong cell."""
        if not (test(self.probe).all() and test(self.sample).all()):
            return False
        if self.count <= _SAMPLE:
            return True
        rows, columns = (np.arange(size) for size in self.actual.shape)
        # Squares, because a test may read down the columns, and a whole column does not stay in the cache.
        for piece in pieces(self.actual.shape, max(math.isqrt(PIECE), PIECE // len(rows))):
            wrong = self.wrong[piece]
            if wrong.any() and (wrong > test(CellSet(piece, rows[piece[0], None], columns[piece[1]]))).any():
                return False
        return True

    def holds(self, predict: Prediction, limit: Bound | None = None) -> bool:
        """Whether every wrong cell holds what the hypothesis says."""

        def test(cells: CellSet) -> Mask:
            said = predict(cells)
            if isinstance(said, tuple):
                return self.matches(cells, said[0], limit) | ~said[1]
            return self.matches(cells, said, limit)

        return self.everywhere(test)

    def beyond_luck(self, tries: int, share: float = 1.0) -> bool:
        """Whether it means something that one of so many rearrangements fits that share of the wrong cells."""
        return self.count * share * self._surprise >= math.log(max(tries, 1)) + ODDS

    @property
    def luck(self) -> float:
        """The chance that a wrong value is some other cell's right one."""
        return math.exp(-self._surprise)

    @cached_property
    def _surprise(self) -> float:
        """Minus the logarithm of the chance that a wrong cell equals some other cell's expected value."""
        others = self.anywhere.of(self.expected)
        equal = self.matches(self.probe, np.repeat(others[:, None], self.probe.rows.size, axis=1))
        distinct = np.unique(numbers(others)).size
        floor = 1 / max(others.size, distinct**2 // 4)
        return float(-np.log(np.maximum(equal.mean(axis=0), floor)).mean())


def show(value: Array | complex) -> str:
    number = dtypes.widen(np.asarray(value)).item()
    return str(number) if isinstance(number, int) else f"{number:.6g}"
