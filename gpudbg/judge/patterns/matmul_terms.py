"""A matrix product with some of its terms left out or counted twice."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array
from gpudbg.judge.comparison.cells import centred, low_rank, numbers, spread
from gpudbg.judge.describe_region import numbered
from gpudbg.judge.patterns.array_diff import ArrayDiff, CellSet
from gpudbg.verdict import Pattern
from gpudbg.wording import listing, plural

_SIDE = 160
"""Of the part of the error whose rank is measured."""


def from_operands(diff: ArrayDiff) -> Iterator[Pattern]:
    if diff.evidence.operands is None or diff.count < 4 or diff.is_complex or not np.isfinite(diff.got).all():
        return
    product = _Product(diff, *map(dtypes.widen, diff.evidence.operands))
    if not product.fits:
        return
    for counts in product.guesses():
        if np.ptp(counts) > 0 and product.explains(counts):
            alike = counts[-1] == 0 and (counts != counts[::-1]).any() and product.explains(counts[::-1])
            missing = f"{int((counts == 0).sum()):,} of the {counts.size:,} terms of each sum are missing"
            yield Pattern("missing-terms", missing if alike else _describe(counts))
            return


class _Product:
    def __init__(self, diff: ArrayDiff, left: Array, right: Array) -> None:
        self.diff, self.left, self.right = diff, left, right
        placement = diff.evidence.placement
        self.home = None if placement is None else diff.matrix(placement.index)
        shape = diff.actual.shape if placement is None else placement.logical_shape
        self.fits = (
            left.ndim == right.ndim == 2
            and left.shape[1] == right.shape[0]
            and left.shape[0] * right.shape[1] == math.prod(shape)
            and "c" not in (left.dtype.kind, right.dtype.kind)
        )

    def _place(self, cells: CellSet) -> tuple[Array, Array]:
        offsets = cells.rows * self.diff.actual.shape[1] + cells.columns if self.home is None else cells.of(self.home)
        return np.divmod(offsets, self.right.shape[1])

    def guesses(self) -> Iterator[Array]:
        """How often each term was counted: first a dropped tail or head, of any length, then a least-squares fit."""
        diff, length = self.diff, self.right.shape[0]
        rows, columns = self._place(diff.probe)
        terms = self.left[rows] * self.right[:, columns].T
        error = numbers(diff.probe.of(diff.actual)) - numbers(diff.probe.of(diff.expected))
        for way in (-1, 1):
            dropped = 1 + int(np.abs(error[:, None] + terms[:, ::way].cumsum(axis=1)).sum(axis=0).argmin())
            yield (np.arange(length) >= dropped)[::way].astype(int)
        most = max(1, min(diff.got.size // 2, 1024 if length > 4096 else 256))
        step = 2 ** max(0, math.ceil(math.log2(length / most)))
        rows, columns = self._place(diff.sample)
        parts = np.stack(
            [
                np.einsum("ik,ki->i", self.left[rows, start : start + step], self.right[start : start + step, columns])
                for start in range(0, length, step)
            ]
        ).astype(float)
        gram = parts @ parts.T
        if np.isfinite(gram).all() and gram.any():
            ridge = np.eye(len(gram)) * gram.diagonal().mean() * 1e-9
            extra = np.linalg.solve(gram + ridge, parts @ (diff.got - diff.wanted))
            yield 1 + np.rint(extra).astype(int).repeat(step)[:length]

    def explains(self, counts: Array) -> bool:
        diff, changed = self.diff, np.flatnonzero(counts != 1)
        weights = counts[changed] - 1.0
        whole = self.home is None and diff.actual.shape[1] == self.right.shape[1]

        @functools.cache
        def operands() -> tuple[Array, Array]:
            """They may be as large as the matrices, so a guess must pass the probe first."""
            return self.left[:, changed] * weights, self.right[changed].astype(float)

        def predict(cells: CellSet) -> Array:
            if whole and isinstance(cells.index[0], slice):
                left, right = operands()
                extra = left[cells.index[0]] @ right[:, cells.index[1]]
            else:
                rows, columns = self._place(cells)
                if cells is diff.probe:
                    terms = self.left[rows][:, changed] * weights, self.right.T[columns][:, changed].astype(float)
                else:
                    terms = operands()[0][rows], operands()[1].T[columns]
                extra = np.einsum("...k,...k", *terms)
            predicted: Array = numbers(cells.of(diff.expected)) + extra
            return predicted

        got = numbers(diff.probe.of(diff.actual))
        closer = abs(got - predict(diff.probe)).sum() < 0.75 * abs(got - numbers(diff.probe.of(diff.expected))).sum()
        return bool(closer) and diff.holds(predict, diff.computed(2))


def _describe(counts: Array) -> str:
    length, kept = counts.size, int(counts.sum())
    if set(counts) == {0, 1} and counts[:kept].all():
        return f"the sum stops at k = {kept:,}: the last {plural(length - kept, 'term')} of {length:,} went missing"
    tile = int(np.gcd.reduce(np.flatnonzero(np.diff(counts)) + 1))
    tiles, parts = counts[::tile], []
    for times in sorted(set(tiles) - {1}):
        fate = {0: "missing", 2: "counted twice", -1: "subtracted"}.get(times, f"counted {times} times")
        which = numbered(tiles == times, "K tile" if tile > 1 else "term")
        parts.append(f"{which} {'is' if (tiles == times).sum() == 1 else 'are'} {fate}")
    return listing(parts) + (f" (tiles of {tile}, counted from 0)" if tile > 1 else "")


def from_errors(diff: ArrayDiff) -> Iterator[Pattern]:
    """Name missing terms from the errors alone. They are part of the expected sum and not of the actual one, and
    in a matrix product n lost terms leave an error of rank n."""
    if diff.count < 256 or diff.is_complex:
        return
    lines = [np.flatnonzero(diff.wrong.any(axis=axis)) for axis in (1, 0)]
    if diff.count < 0.3 * lines[0].size * lines[1].size:
        return
    rows = lines[0][spread(lines[0].size, 512)]
    part = np.ix_(rows, lines[1][spread(lines[1].size, 512 * 512 // rows.size)])
    # A patchwork of wrong cells has a low rank of its own.
    crowding = np.sort(diff.wrong[part].mean(axis=1))
    if crowding[crowding.size // 8] < 0.6 * crowding[-1 - crowding.size // 8]:
        return
    got, wanted = (numbers(values[part]).astype(np.float64) for values in (diff.actual, diff.expected))
    error = got - wanted
    if not np.isfinite(error * error).all():
        return
    rank = low_rank(error[:_SIDE, :_SIDE]) if diff.evidence.space != "thread" else None
    operands = diff.evidence.operands
    if rank and (low_rank(wanted[:_SIDE, :_SIDE]) == rank or (operands and rank > operands[0].shape[1])):
        return
    if _looks_dropped(*map(centred, (got, wanted))):
        share = float(np.var(centred(error)) / np.var(centred(wanted)))
        amount = f"{plural(rank, 'term')} of each sum" if rank else f"about {share:.1%} of each sum's terms"
        yield Pattern(
            "missing-terms",
            f"{amount} went missing: the error is part of the expected values, and not of the actual ones",
        )
    elif rank and rank >= 4 and not diff.evidence.has_no_sums:
        message = f"the error has rank {rank}, as when {rank} terms of a matrix product are missing, doubled or wrong"
        yield Pattern("missing-terms", message)


def _looks_dropped(got: Array, wanted: Array) -> bool:
    def correlation(one: Array, other: Array) -> float:
        return float(np.vdot(one, other) / np.sqrt(np.vdot(one, one) * np.vdot(other, other)))

    error, luck = got - wanted, 1 / math.sqrt(got.size)
    return (
        abs(correlation(error, got)) < 4 * luck
        and correlation(error, wanted) < -8 * luck
        and correlation(got, wanted) > 0.69
    )
