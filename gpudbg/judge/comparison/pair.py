"""Two arrays, held against each other within a bound."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, Mask
from gpudbg.judge.comparison.cells import Index, as_matrix, numbers, pieces
from gpudbg.judge.comparison.tolerance import Bound
from gpudbg.large_arrays import all_in_threads, in_threads


def agree(actual: Array, expected: Array, bound: Bound, at: Index) -> Mask:
    """Cell by cell. The two zeros are equal, and a NaN or an infinity is right where the same is expected."""
    if bound.is_exact and dtypes.is_integer(actual.dtype) and dtypes.is_integer(expected.dtype):
        return np.asarray(dtypes.widen(actual) == dtypes.widen(expected))
    got, wanted = numbers(actual), numbers(expected)
    if bound.is_exact:
        same = got == wanted
        if actual.dtype != expected.dtype and dtypes.is_float(actual.dtype) and wanted.dtype.kind != "c":
            same |= (got == numbers(wanted.astype(actual.dtype))) & np.isfinite(got)
    else:
        error = np.abs(got - wanted)
        same = (error <= bound.allowance(wanted, at)) & (error < np.inf)
    if not same.all() and not np.isfinite(wanted).all():
        same |= (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.asarray(same)


def fitted(values: Array, shape: tuple[int, ...]) -> Array:
    return as_matrix(values if values.shape == shape else np.broadcast_to(values, shape))


@dataclass(frozen=True)
class Pair:
    """The arrays as matrices."""

    actual: Array
    expected: Array
    judged: Mask | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, actual: Array, expected: Array, judged: Mask | None) -> Pair:
        mask = None if judged is None else fitted(judged, actual.shape)
        return cls(as_matrix(actual), fitted(expected, actual.shape), mask, actual.shape)

    def identical(self) -> bool:
        return all_in_threads(self._same_bits, list(pieces(self.actual.shape)))

    def _same_bits(self, piece: Index) -> bool:
        got, wanted = self.actual[piece], self.expected[piece]
        if got.dtype == wanted.dtype and got.dtype.itemsize <= 8:
            return bool((dtypes.bits(got) == dtypes.bits(wanted)).all())
        return dtypes.is_float(got.dtype) and bool((numbers(got) == numbers(wanted)).all())

    def outside(self, bound: Bound, among: Mask | None = None) -> Mask | None:
        """Marks the judged cells that are beyond the bound, or those of `among`. Returns None if there are none."""
        wrong, among = np.zeros(self.actual.shape, bool), self.judged if among is None else as_matrix(among)

        def mark(piece: Index) -> bool:
            if (bad := self._beyond(bound, among, piece)) is not None:
                wrong[piece] = bad
            return bad is not None

        return wrong.reshape(self.shape) if any(in_threads(mark, list(pieces(wrong.shape)))) else None

    def is_within(self, *bounds: Bound, among: Mask | None = None) -> bool:
        """Tells whether each cell is within one of the bounds. It stops at the first that is not."""
        among = self.judged if among is None else as_matrix(among)

        def passes(piece: Index) -> bool:
            if (bad := self._beyond(bounds[0], among, piece)) is None:
                return True
            for bound in bounds[1:]:
                bad &= ~agree(self.actual[piece], self.expected[piece], bound, piece)
            return not bad.any()

        return all_in_threads(passes, list(pieces(self.actual.shape)))

    def _beyond(self, bound: Bound, among: Mask | None, piece: Index) -> Mask | None:
        if (among is not None and not among[piece].any()) or self._same_bits(piece):
            return None
        bad = ~agree(self.actual[piece], self.expected[piece], bound, piece)
        if among is not None:
            bad &= among[piece]
        return bad if bad.any() else None

    def zeros_pass(self, bound: Bound) -> bool:
        """Whether the bound lets zeros stand for values that are not zero."""
        something = False
        for piece in pieces(self.actual.shape):
            wanted = numbers(self.expected[piece])
            counted = (wanted != 0) if self.judged is None else (wanted != 0) & self.judged[piece]
            if (counted & ~agree(np.zeros_like(wanted), wanted, bound, piece)).any():
                return False
            something = something or bool(counted.any())
        return something
