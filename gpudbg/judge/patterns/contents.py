"""Wrong cells that hold no result at all: zeros, NaN, a fill byte, or what was there before."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import POISON
from gpudbg.judge.comparison.cells import numbers, pieces
from gpudbg.judge.comparison.tolerance import EXACT
from gpudbg.judge.patterns.case import Case, show
from gpudbg.verdict import Pattern
from gpudbg.wording import plural


def is_zero(case: Case) -> bool:
    return case.constant is not None and not numbers(case.constant).any()


def unwritten(case: Case) -> Iterator[Pattern]:
    """A poison run settles it. Without one, only old contents that are more than zeros show it."""
    evidence = case.evidence
    if evidence.poisoned is not None:
        if not (case.wrong > case.matrix(evidence.poisoned)).any():
            message = f"nothing writes the wrong cells: filled with 0x{POISON:X} bytes beforehand, they kept them"
            yield Pattern("unwritten", message)
    elif not is_zero(case) and _unchanged(case):
        yield Pattern("unwritten", f"{case.subject} what was there before: nothing wrote there")


def zeros(case: Case) -> Iterator[Pattern]:
    if not is_zero(case):
        return
    yield Pattern("zeros", f"{case.subject} zero")
    if case.evidence.poisoned is None and _unchanged(case):
        yield Pattern("unwritten", f"{case.subject} the zeros that were there before: perhaps nothing wrote there")


def _unchanged(case: Case) -> bool:
    if case.evidence.before is None or case.evidence.before.shape != case.shape:
        return False
    before = case.matrix(case.evidence.before)
    return case.holds(lambda cells: cells.of(before), EXACT) and (case.count > 3 or case.beyond_luck(1))


def repeated_byte(case: Case) -> Iterator[Pattern]:
    value = case.constant
    if value is None or value.dtype == bool or len(octets := set(value.tobytes())) != 1 or is_zero(case):
        return
    byte = octets.pop()
    # Any 8-bit constant is a repeated byte, and one 16-bit value in 256 is.
    if case.count * value.itemsize < 4 or (value.itemsize == 1 and case.count < 8):
        return
    # A tensor that held something else at launch got this from the kernel.
    if case.evidence.space == "global" and case.evidence.before is not None and not _unchanged(case):
        cause = "the kernel stored it, perhaps as a starting value, or from memory that was filled so"
    else:
        cause = "a fill that nothing overwrote, or a memset that was meant to set elements"
    yield Pattern(
        "repeated-byte", f"every byte of the wrong cells is 0x{byte:02X}, which reads as {show(value)}: {cause}"
    )


def non_finite(case: Case) -> Iterator[Pattern]:
    if dtypes.is_integer(case.actual.dtype) or np.isfinite(case.got).all():
        return
    nans = infinities = 0
    for piece in pieces(case.actual.shape):
        got, wrong = numbers(case.actual[piece]), case.wrong[piece]
        nans += int(np.count_nonzero(np.isnan(got) & wrong))
        infinities += int(np.count_nonzero(np.isinf(got) & wrong))
    # Any bits at all are a NaN now and then.
    if nans + infinities < case.count / 10:
        return
    counts = [f"{count:,} {word}" for count, word in ((nans, "NaN"), (infinities, "infinite")) if count]
    rest = case.count - nans - infinities
    message = " and ".join(counts) + (f", beside {plural(rest, 'other wrong value')}" if rest else "")
    yield Pattern("non-finite", f"{message}{_why_non_finite(case, nans)}")


def _why_non_finite(case: Case, nans: int) -> str:
    wanted = case.wanted[~np.isfinite(case.got)]
    if not np.isfinite(wanted).any():
        return ", where another infinity or NaN is expected"
    if not np.isfinite(numbers(wanted.real.astype(case.actual.dtype))).any():
        return f": the expected values, such as {show(wanted[0])}, do not fit in {case.actual.dtype.name}"
    if not nans and not np.isposinf(case.got.real).any():
        return ", all negative: a mask may cover too much, or a maximum have seen no value"
    if not nans:
        return ": a sum or an exponential may have overflowed, or a divisor was zero"
    rows = case.wrong.any(axis=1)
    if len(case.shape) > 1 and case.evidence.space != "thread" and not rows.all() and case.wrong[rows].all():
        return ", in whole rows, as when a row's sum is zero or infinite, or all of a row is masked"
    return ""
