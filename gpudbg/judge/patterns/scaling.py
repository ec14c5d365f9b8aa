"""The right result with something multiplied in or added on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.judge.comparison.cells import numbers, pieces
from gpudbg.judge.comparison.tolerance import Bound
from gpudbg.judge.patterns.array_diff import ArrayDiff, CellSet, show
from gpudbg.judge.patterns.evidence import Evidence
from gpudbg.verdict import Pattern

_FEWEST_CELLS = 4
"""A fitted number explains any one cell, and two or three small integers often enough."""


def added_to_old(diff: ArrayDiff) -> Iterator[Pattern]:
    before = diff.evidence.before
    if before is None or before.shape != diff.shape:
        return
    old = diff.matrix(before)
    was = numbers(diff.sample.of(old))
    fitted = _slope(was, diff.got - diff.wanted) if np.unique(was).size >= _FEWEST_CELLS else None
    for times in (1.0, fitted) if fitted else (1.0,):

        def predict(cells: CellSet, times: complex = times) -> Array:
            return numbers(cells.of(diff.expected)) + times * numbers(cells.of(old))

        gain = 1 + abs(times) * float(np.abs(was).mean() / (np.abs(diff.wanted).mean() or 1))
        if _improves(diff, predict(diff.sample)) and diff.holds(predict, diff.computed(gain)):
            if not diff.evidence.may_read_before():
                return  # New memory may hold the differences that an earlier comparison of these very arrays left.
            if times == 1:
                yield Pattern("added-to-old", "the result was added to what was there before: it is not cleared first")
            else:
                yield Pattern("added-to-old", f"the result is off by {show(times)} times what was there before")
            return


def scaled_or_offset(diff: ArrayDiff) -> Iterator[Pattern]:
    if diff.count < _FEWEST_CELLS or not np.isfinite(diff.got).any():
        return
    factor, offset = _slope(diff.wanted, diff.got), _slope(np.ones(diff.got.size), diff.got - diff.wanted)
    if np.unique(diff.wanted).size < 3:
        # One value, in however many cells, fits any factor or offset. Only a plain ratio means something.
        is_plain = factor and any(abs(size - np.rint(size)) < 1e-6 < size for size in (abs(factor), 1 / abs(factor)))
        factor, offset = factor if is_plain else None, None
        factor = None if _only_signs_can_be_wrong(diff) else factor
    # Values that vary little fit both.
    if factor and offset and _size(diff.got - offset - diff.wanted) < _size(diff.got - factor * diff.wanted):
        factor = None
    if factor and _fits(diff, factor, 0):
        yield from _scaled(diff, factor)
    elif offset and _fits(diff, 1, offset):
        # An old value, a lost term and a stray constant look alike, and on values that count up so does a shift.
        # Only a copy, which adds nothing, is left to the rearrangements.
        if diff.evidence.source is None:
            yield Pattern("unclassified", f"no known pattern fits; every wrong value is off by {show(offset)}")
    elif pattern := _scaled_by_line(diff):
        yield pattern


def _only_signs_can_be_wrong(diff: ArrayDiff) -> bool:
    """Among values that are all +1 or -1, a misplaced one is a negated one. That means something only if all are."""
    judged = diff.evidence.judged
    values = np.unique(np.concatenate([numbers(diff.anywhere.of(diff.expected)), diff.wanted]))
    is_all_wrong = diff.count == (diff.wrong.size if judged is None else np.count_nonzero(diff.matrix(judged)))
    return values.size == 2 and values[0] == -values[1] and not is_all_wrong


def scaled_in_every_visit(diff: ArrayDiff) -> Iterator[Pattern]:
    """Name a factor that the buffer's other visits bear out, since one value alone fits any factor."""
    if diff.constant is None or diff.is_complex or not (others := list(diff.evidence.other_errors())):
        return
    own = (diff.actual[diff.wrong], diff.expected[diff.wrong])
    pairs = [np.stack([numbers(values) for values in pair]) for pair in (own, *others)]
    got, wanted = np.unique(np.concatenate(pairs, axis=1), axis=1).astype(float)
    if np.unique(got).size < 3 or not (factor := _slope(wanted, got)):
        return
    limit, errors = diff.evidence.limit, got - wanted
    rounding = Bound(limit.typical_atol, limit.rtol + 3 * diff.unit)
    pooled = ArrayDiff(Evidence(got, wanted, np.ones(got.size, bool), rounding, space=diff.evidence.space))
    # So few values must fit closely, and far better than an offset does.
    is_close = _size(got - factor * wanted) < min(_size(errors) / 64, _size(errors - errors.mean()) / 8)
    if is_close and _fits(pooled, factor, 0):
        yield next(_scaled(pooled, factor))


def _size(values: Array) -> np.float64:
    """The mean size, with a NaN as nothing."""
    return np.float64(np.nansum(abs(values)) / values.size)


def _slope(inputs: Array, outputs: Array) -> complex | None:
    usable = np.isfinite(inputs) & np.isfinite(outputs)
    inputs, outputs = inputs[usable].astype(np.result_type(inputs, float)), outputs[usable]
    slope: complex = (np.vdot(inputs, outputs) / np.vdot(inputs, inputs)).item()
    return slope if np.isfinite(slope) and slope else None


def _fits(diff: ArrayDiff, factor: complex, offset: complex) -> bool:
    limit = diff.computed(abs(factor))
    if not diff.unit:
        limit = replace(limit, atol=limit.atol + (1e-6 if factor == round(factor.real) else 1.0))
    return _improves(diff, factor * diff.wanted + offset) and diff.holds(
        lambda cells: factor * numbers(cells.of(diff.expected)) + offset, limit
    )


def _improves(diff: ArrayDiff, predicted: Array) -> bool:
    """Whether the prediction removes most of the error. Barely wrong cells fit nearly any small correction."""
    left = _size(diff.got - predicted)
    return bool(left < _size(diff.got - diff.wanted) / 3 and left <= _size(diff.got) / 8)


def _scaled(diff: ArrayDiff, factor: complex) -> Iterator[Pattern]:
    scatter = float(_size(diff.got - factor * diff.wanted) / _size(diff.wanted))
    doubt = 4 * scatter / np.sqrt(diff.got.size) + abs(factor) * (diff.unit / 4 + 1e-7)
    ratio = Fraction(factor.real).limit_denominator(64)
    if abs(factor - float(ratio)) > doubt or not ratio:
        yield Pattern("scaled", f"the values are {show(factor)} times the expected ones{_divisor_hint(factor, doubt)}")
    elif ratio == -1:
        yield Pattern("scaled", "the values have the wrong sign")
    else:
        hint = _divisor_hint(factor, doubt).removeprefix(f", which is {ratio}")
        yield Pattern("scaled", f"the values are {ratio} times the expected ones{hint}")
        if ratio.denominator == 1 and ratio > 1 and diff.evidence.before is None and diff.evidence.space == "global":
            yield Pattern("added-to-old", f"or the result was added {ratio} times to an output that is not cleared")


def _divisor_hint(factor: complex, doubt: float) -> str:
    for words, power in (("", 1), ("the square root of ", 2)):
        value = factor.real**power
        if factor.real > 0 and 0.8 < value < 1.25 and value != 1:
            below = round(1 / abs(value - 1))
            above = below + (1 if value > 1 else -1)
            if abs(value - above / below) <= 2 * doubt < 0.1 / below**2:
                return f", which is {words}{above}/{below}: a count that is off by one?"
    return ""


def _scaled_by_line(diff: ArrayDiff) -> Pattern | None:
    """Name a factor for each row or column, as when a softmax or a norm divides by the wrong sum."""
    if len(diff.shape) < 2 or diff.is_complex or not diff.unit:
        return None
    for axis, noun in enumerate(diff.nouns):
        if not _first_line_is_scaled(diff, axis):
            continue
        sums = np.zeros((2, diff.actual.shape[axis]))
        for piece in pieces(diff.actual.shape):
            wanted = np.where(diff.wrong[piece], numbers(diff.expected[piece]), 0).astype(np.float64)
            sums[:, piece[axis]] += [
                np.nansum(wanted * other, 1 - axis) for other in (numbers(diff.actual[piece]), wanted)
            ]
        factors = sums[0] / sums[1]
        used = factors[sums[1] > 0]

        def predict(cells: CellSet, factors: Array = factors, axis: int = axis) -> Array:
            predicted: Array = numbers(cells.of(diff.expected)) * factors[(cells.rows, cells.columns)[axis]]
            return predicted

        enough = diff.count >= _FEWEST_CELLS * used.size > 0 and np.unique(diff.wanted).size > min(2 * used.size, 64)
        if enough and _improves(diff, predict(diff.sample)) and diff.holds(predict, diff.computed(abs(used).max())):
            return Pattern(
                "scaled", f"each {noun} is off by a factor of its own, from {used.min():.6g} to {used.max():.6g}"
            )
    return None


def _first_line_is_scaled(diff: ArrayDiff, axis: int) -> bool:
    line = (diff.probe.rows[0], slice(None)) if axis == 0 else (slice(None), diff.probe.columns[0])
    got, wanted = (numbers(values[line][diff.wrong[line]]) for values in (diff.actual, diff.expected))
    factor = _slope(wanted, got) or 0.0
    return bool(abs(got - factor * wanted).sum() <= min(abs(got - wanted).sum() / 2, abs(got).sum() / 4))
