"""What kind of mistake the wrong cells show. docs/patterns.md describes each.

A detector proposes a hypothesis from a sample, and names it only if it holds for every wrong cell.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpudbg.judge.patterns import bits, contents, copies, factors, orders, permutations, regions, shifts, terms
from gpudbg.judge.patterns.case import Case, show
from gpudbg.judge.patterns.evidence import Evidence, Sibling, Source
from gpudbg.judge.patterns.frames import frames
from gpudbg.verdict import Pattern

__all__ = ["Evidence", "Sibling", "Source", "diagnose"]

_MOVES = (orders.transposed, shifts.repeated, orders.swizzled, shifts.shifted, orders.reordered, shifts.wrong_stride)


def diagnose(evidence: Evidence) -> list[Pattern]:
    """The patterns that fit, best first, one of a kind. Never empty. Some cell must be wrong."""
    case = Case(evidence)
    with np.errstate(all="ignore"):
        best: dict[str, Pattern] = {}
        for pattern in _ranked(case):
            best.setdefault(pattern.kind, pattern)
        return list(best.values()) or [_unclassified(case)]


def _ranked(case: Case) -> Iterator[Pattern]:
    """What accounts for each value says most. Then comes where the cells lie, and last what fills them."""
    unwritten = list(contents.unwritten(case))
    fills = [*contents.repeated_byte(case), *contents.zeros(case), *contents.non_finite(case)]
    blank = case.constant is not None and bool(fills)
    if not blank:
        yield from copies.stale(case)
    if not (blank or unwritten):
        yield from _values_explained(case)
    yield from regions.region(case)
    yield from unwritten
    yield from fills


def _values_explained(case: Case) -> list[Pattern]:
    """The first detector to succeed leaves nothing for the others to explain."""
    for detector in (
        permutations.borrowed_layout,
        copies.other_tensor,
        factors.added_to_old,
        terms.from_operands,
        factors.scaled_or_offset,
        _moved,
        bits.wrong_dtype,
        permutations.permuted,
        terms.from_errors,
    ):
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


def _unclassified(case: Case) -> Pattern:
    if case.constant is not None:
        return Pattern("unclassified", f"no known pattern fits; {case.subject} {show(case.constant)}")
    errors = np.abs(case.got.astype(complex) - case.wanted)
    size = f"; a wrong cell is typically off by {np.median(errors):.3g}" if np.isfinite(errors).all() else ""
    return Pattern("unclassified", f"no known pattern fits{size}")
