"""Compares one reading with what is expected of it, and gives it its status."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Finding, Reading, Visit
from gpudbg.dtypes import Array, Mask
from gpudbg.errors import InputError
from gpudbg.judge import coverage
from gpudbg.judge.comparison.bounds import ModelErrors
from gpudbg.judge.comparison.cells import distinct
from gpudbg.judge.comparison.compare import compare
from gpudbg.judge.comparison.tolerance import EXACT, Bound, Tolerance
from gpudbg.judge.comparison.zones import Comparison
from gpudbg.judge.expectation import both
from gpudbg.large_arrays import cell_by_cell
from gpudbg.recipe.schema import Checked
from gpudbg.reference.evaluation import Model, Scope, Value


@dataclass(frozen=True)
class Judged:
    """A finding, with what a diagnosis needs that a capture does not keep."""

    finding: Finding
    limit: Bound = EXACT
    value: Value | None = None
    usual: Bound = EXACT


@dataclass(frozen=True)
class Subject:
    """A reading, with the recipe's keys for it and the names that its expressions see."""

    model: Model
    scope: Scope
    spec: Checked
    reading: Reading
    visit: Visit | None = None


def due_cells(subject: Subject, judged: Mask | None) -> Mask | None:
    return coverage.present(subject.reading, subject.visit.arrived if subject.visit else None, judged)


def compare_reading(
    subject: Subject,
    expected: Array,
    judged: Mask | None,
    is_copy: bool,
    terms: int | None,
    errors: ModelErrors | None,
) -> Judged:
    actual = subject.reading.values
    if not dtypes.is_known(expected.dtype):
        expected = dtypes.widen(expected)
    cells = both(due_cells(subject, judged), subject.reading.valid)
    result = compare(
        actual, expected, _tolerance(subject), judged=cells, exact_by_default=is_copy, terms=terms, model=errors
    )
    if is_copy and dtypes.is_float(actual.dtype) and expected.dtype.kind != "c":
        # In the reading's own type a right copy equals it, and a capture file then stores the two as one.
        expected = narrowed(expected, actual.dtype)
    finding = finding_of(result, subject.reading, subject.visit, expected, judged)
    return Judged(finding, result.limit, usual=result.usual)


def finding_of(
    result: Comparison, reading: Reading, visit: Visit | None, expected: Array, judged: Mask | None
) -> Finding:
    """Gives a reading its status: wrong, rounding or right by the comparison, and missing if cells were not read."""
    finding = Finding("right", expected, judged, result.wrong, result.bound, zeros_would_pass=result.zeros_would_pass)
    if result.wrong is not None:
        finding.status = "wrong"
    elif result.rounding is not None:
        finding.status, finding.doubts = "rounding", (f"{result.rounding}.",)
        finding.unsure = result.unsure
    if finding.status != "right" and not result.usual.is_exact:
        dtype = np.float64 if reading.values.itemsize > 4 else np.float32
        finding.bound = result.cell_bounds(np.broadcast_to(expected, reading.values.shape), dtype)
    note_gaps(reading, visit, finding)
    return finding


def narrowed(expected: Array, dtype: dtypes.DType) -> Array:
    """What was broadcast stays so."""
    with np.errstate(all="ignore"):
        return np.broadcast_to(cell_by_cell(lambda part: part.astype(dtype), distinct(expected)), expected.shape)


def note_gaps(reading: Reading, visit: Visit | None, finding: Finding) -> None:
    due = coverage.present(reading, visit.arrived if visit else None, finding.judged)
    if finding.status == "wrong":
        return
    if not reading.values.size or (due is not None and not due.any()):
        finding.status = "unexamined"
    elif unread := coverage.unread(reading, due):
        finding.status = "missing"
        advice = "Move the stage to where it is in use, or try another --method." if visit else "Check its `shape`."
        reason = f" ({reading.reason})" if reading.reason else ""
        finding.doubts = (f"{unread:,} of its {reading.values.size:,} values could not be read{reason}. {advice}",)


def _tolerance(subject: Subject) -> Tolerance:
    spec, terms = subject.spec, None
    if spec.terms is not None:
        given = subject.model.value(spec.terms, subject.scope, key="terms", place=spec.place).array
        if given.dtype.kind not in "iuf" or not given.size or not 0 <= given.max() < np.inf:
            raise InputError(
                f'`terms = "{spec.terms}"` gives {given}', place=spec.place, hint="It needs a sum's length."
            )
        terms = max(int(given.max()), 1)
    return Tolerance(spec.exact, spec.atol, spec.rtol, spec.precision, terms)
