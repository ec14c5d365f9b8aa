"""The right result with something multiplied in or added on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.judge.comparison.cells import numbers, pieces
from gpudbg.judge.comparison.tolerance import Bound
from gpudbg.judge.patterns.case import Case, Cells, show
from gpudbg.judge.patterns.evidence import Evidence
from gpudbg.verdict import Pattern

_FEWEST_CELLS = 4
"""A fitted number explains any one cell, and two or three small integers often enough."""


def added_to_old(case: Case) -> Iterator[Pattern]:
    before = case.evidence.before
    if before is None or before.shape != case.shape:
        return
    old = case.matrix(before)
    was = numbers(case.sample.of(old))
    fitted = _slope(was, case.got - case.wanted) if np.unique(was).size >= _FEWEST_CELLS else None
    for times in (1.0, fitted) if fitted else (1.0,):

        def predict(cells: Cells, times: complex = times) -> Array:
            return numbers(cells.of(case.expected)) + times * numbers(cells.of(old))

        gain = 1 + abs(times) * float(np.abs(was).mean() / (np.abs(case.wanted).mean() or 1))
        if _improves(case, predict(case.sample)) and case.holds(predict, case.computed(gain)):
            if times == 1:
                yield Pattern("added-to-old", "the result was added to what was there before: it is not cleared first")
            else:
                yield Pattern("added-to-old", f"the result is off by {show(times)} times what was there before")
            return


def scaled_or_offset(case: Case) -> Iterator[Pattern]:
    if case.count < _FEWEST_CELLS or not np.isfinite(case.got).any():
        return
    factor, offset = _slope(case.wanted, case.got), _slope(np.ones(case.got.size), case.got - case.wanted)
    if np.unique(case.wanted).size < 3:
        # One value, in however many cells, fits any factor or offset. Only a plain ratio means something.
        is_plain = factor and any(abs(size - np.rint(size)) < 1e-6 < size for size in (abs(factor), 1 / abs(factor)))
        factor, offset = factor if is_plain else None, None
    # Values that vary little fit both.
    if factor and offset and _size(case.got - offset - case.wanted) < _size(case.got - factor * case.wanted):
        factor = None
    if factor and _fits(case, factor, 0):
        yield from _scaled(case, factor)
    elif offset and _fits(case, 1, offset):
        # An old value, a lost term and a stray constant look alike, and on values that count up so does a shift.
        # Only a copy, which adds nothing, is left to the rearrangements.
        if case.evidence.source is None:
            yield Pattern("unclassified", f"no known pattern fits; every wrong value is off by {show(offset)}")
    elif pattern := _scaled_by_line(case):
        yield pattern


def scaled_in_every_visit(case: Case) -> Iterator[Pattern]:
    """One value fits any factor, but the buffer's other visits can bear the factor out."""
    if case.constant is None or case.is_complex or not (others := list(case.evidence.other_errors())):
        return
    own = (case.actual[case.wrong], case.expected[case.wrong])
    pairs = [np.stack([numbers(values) for values in pair]) for pair in (own, *others)]
    got, wanted = np.unique(np.concatenate(pairs, axis=1), axis=1).astype(float)
    if np.unique(got).size < 3 or not (factor := _slope(wanted, got)):
        return
    limit, errors = case.evidence.limit, got - wanted
    rounding = Bound(limit.typical_atol, limit.rtol + 3 * case.unit)
    pooled = Case(Evidence(got, wanted, np.ones(got.size, bool), rounding, space=case.evidence.space))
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


def _fits(case: Case, factor: complex, offset: complex) -> bool:
    limit = case.computed(abs(factor))
    if not case.unit:
        limit = replace(limit, atol=limit.atol + (1e-6 if factor == round(factor.real) else 1.0))
    return _improves(case, factor * case.wanted + offset) and case.holds(
        lambda cells: factor * numbers(cells.of(case.expected)) + offset, limit
    )


def _improves(case: Case, predicted: Array) -> bool:
    """Cells that are barely wrong lie within the bound of nearly any small correction, and tiny ones of any factor."""
    left = _size(case.got - predicted)
    return bool(left < _size(case.got - case.wanted) / 3 and left <= _size(case.got) / 8)


def _scaled(case: Case, factor: complex) -> Iterator[Pattern]:
    scatter = float(_size(case.got - factor * case.wanted) / _size(case.wanted))
    doubt = 4 * scatter / np.sqrt(case.got.size) + abs(factor) * (case.unit / 4 + 1e-7)
    ratio = Fraction(factor.real).limit_denominator(64)
    if abs(factor - float(ratio)) > doubt or not ratio:
        yield Pattern("scaled", f"the values are {show(factor)} times the expected ones{_divisor_hint(factor, doubt)}")
    elif ratio == -1:
        yield Pattern("scaled", "the values have the wrong sign")
    else:
        hint = _divisor_hint(factor, doubt).removeprefix(f", which is {ratio}")
        yield Pattern("scaled", f"the values are {ratio} times the expected ones{hint}")
        if ratio.denominator == 1 and ratio > 1 and case.evidence.before is None and case.evidence.space == "global":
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


def _scaled_by_line(case: Case) -> Pattern | None:
    """As when a softmax or a norm divides by the wrong sum."""
    if len(case.shape) < 2 or case.is_complex or not case.unit:
        return None
    for axis, noun in enumerate(case.nouns):
        if not _first_line_is_scaled(case, axis):
            continue
        sums = np.zeros((2, case.actual.shape[axis]))
        for piece in pieces(case.actual.shape):
            wanted = np.where(case.wrong[piece], numbers(case.expected[piece]), 0).astype(np.float64)
            sums[:, piece[axis]] += [
                np.nansum(wanted * other, 1 - axis) for other in (numbers(case.actual[piece]), wanted)
            ]
        factors = sums[0] / sums[1]
        used = factors[sums[1] > 0]

        def predict(cells: Cells, factors: Array = factors, axis: int = axis) -> Array:
            predicted: Array = numbers(cells.of(case.expected)) * factors[(cells.rows, cells.columns)[axis]]
            return predicted

        enough = case.count >= _FEWEST_CELLS * used.size > 0 and np.unique(case.wanted).size > min(2 * used.size, 64)
        if enough and _improves(case, predict(case.sample)) and case.holds(predict, case.computed(abs(used).max())):
            return Pattern(
                "scaled", f"each {noun} is off by a factor of its own, from {used.min():.6g} to {used.max():.6g}"
            )
    return None


def _first_line_is_scaled(case: Case, axis: int) -> bool:
    line = (case.probe.rows[0], slice(None)) if axis == 0 else (slice(None), case.probe.columns[0])
    got, wanted = (numbers(values[line][case.wrong[line]]) for values in (case.actual, case.expected))
    factor = _slope(wanted, got) or 0.0
    return bool(abs(got - factor * wanted).sum() <= min(abs(got - wanted).sum() / 2, abs(got).sum() / 4))
