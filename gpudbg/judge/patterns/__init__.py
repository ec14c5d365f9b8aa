"""What kind of mistake the wrong cells show. docs/patterns.md describes each.

A detector proposes a hypothesis from a sample, and names it only if it holds for every wrong cell.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpudbg.dtypes import is_integer
from gpudbg.judge.patterns import (
    bits,
    contents,
    copies,
    factors,
    orders,
    partial_sums,
    permutations,
    regions,
    shifts,
    terms,
)
from gpudbg.judge.patterns.case import Case, show
from gpudbg.judge.patterns.evidence import Evidence, Sibling, Source
from gpudbg.judge.patterns.frames import frames
from gpudbg.judge.patterns.summands import Sum
from gpudbg.verdict import Pattern

__all__ = ["Evidence", "Sibling", "Source", "Sum", "diagnose"]

_MOVES = (
    orders.transposed,
    shifts.repeated,
    orders.swizzled,
    shifts.shifted,
    orders.reordered,
    shifts.wrong_stride,
    shifts.wrong_plane_pitch,
)


def diagnose(evidence: Evidence) -> list[Pattern]:
    """The patterns that fit, best first, one of a kind. Never empty. Some cell must be wrong."""
    case = Case(evidence)
    with np.errstate(all="ignore"):
        best: dict[str, Pattern] = {}
        for pattern in _ranked(case):
            best.setdefault(pattern.kind, pattern)
        described = best.pop("unclassified", None)
        return list(best.values()) or [described or _unclassified(case)]


def _ranked(case: Case) -> Iterator[Pattern]:
    """What accounts for each value says most. Then comes where the cells lie, and last what fills them."""
    unwritten = list(contents.unwritten(case))
    fills = [*contents.repeated_byte(case), *contents.zeros(case), *contents.non_finite(case)]
    explained = [] if case.constant is not None and fills else _values_explained(case, is_old=bool(unwritten))
    yield from explained
    # A rearrangement leaves the first row right by itself. That the wrong cells form a thin edge is still news.
    thin = case.count * 4 < case.wrong.size
    is_named = any(found.kind != "unclassified" for found in explained)
    yield from (found for found in regions.region(case) if not is_named or (thin and found.kind == "edge"))
    yield from unwritten
    yield from (found for found in fills if not (unwritten and found.kind == "repeated-byte"))


def _values_explained(case: Case, *, is_old: bool) -> list[Pattern]:
    """The first detector to succeed leaves nothing for the others. Old contents can only be stale."""
    for detector in _EXPLAINERS[: 1 if is_old else None]:
        if case.has_long_integers and detector in _BY_ARITHMETIC:
            continue
        if found := list(detector(case)):
            return found
    return []


def _moved(case: Case) -> Iterator[Pattern]:
    if case.constant is not None or not case.beyond_luck(8):
        return
    views = list(frames(case))
    for detector in _MOVES:
        for frame in views:
            if pattern := detector(case, frame):
                yield pattern
                return


_EXPLAINERS = (
    copies.stale,
    permutations.borrowed_thread_layout,
    copies.other_tensor,
    factors.added_to_old,
    terms.from_operands,
    partial_sums.from_model,
    bits.wrong_dtype,
    factors.scaled_or_offset,
    factors.scaled_in_every_visit,
    _moved,
    copies.other_block,
    permutations.borrowed_layout,
    permutations.permuted,
    terms.from_errors,
)
_BY_ARITHMETIC = (
    factors.added_to_old,
    terms.from_operands,
    partial_sums.from_model,
    factors.scaled_or_offset,
    factors.scaled_in_every_visit,
    terms.from_errors,
)


def _unclassified(case: Case) -> Pattern:
    if case.constant is not None:
        return Pattern("unclassified", f"no known pattern fits; {case.subject} {show(case.constant)}")
    errors = np.abs(case.got.astype(complex) - case.wanted)
    if case.has_long_integers:
        got, wanted = (case.sample.of(values).astype(object) for values in (case.actual, case.expected))
        errors = np.abs(got - wanted).astype(float)
    if is_integer(case.actual.dtype) and (errors == 1).all() and case.count * 100 < case.wrong.size:
        advice = "If they are rounded from floats, ties can fall either way: set atol = 1"
        return Pattern("unclassified", f"no known pattern fits; a few cells are off by one. {advice}")
    size = f"; a wrong cell is typically off by {np.median(errors):.3g}" if np.isfinite(errors).all() else ""
    return Pattern("unclassified", f"no known pattern fits{size}")
