"""Turns what was inferred about each `from` buffer into findings."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import POISON, Capture, Finding
from gpudbg.dtypes import Mask
from gpudbg.judge import patterns
from gpudbg.judge.provenance import remarks
from gpudbg.judge.provenance.evidence import Copy, Evidence, copies, gather
from gpudbg.judge.provenance.inference import Inference, infer
from gpudbg.judge.provenance.lineage import settled
from gpudbg.judge.provenance.matching import same
from gpudbg.recipe.schema import Recipe
from gpudbg.verdict import Pattern

_DIAGNOSED_VISITS = 16
"""A verdict shows one wrong visit, and a kernel may have thousands."""


def trace(recipe: Recipe, capture: Capture) -> None:
    """Refines the findings that `judge_run` left for `from` buffers. Call it again after adding `index` runs."""
    for reading, traced, untraced in capture.scratch.pop("traced", ()):
        if reading.finding is traced:
            reading.finding = untraced
    undo = capture.scratch["traced"] = []
    for copy in copies(recipe, capture):
        for reading, finding in zip(copy.readings, list(_findings(copy)), strict=True):
            undo.append((reading, finding, reading.finding))
            reading.finding = finding


def _findings(copy: Copy) -> Iterator[Finding]:
    evidence = gather(copy)
    if evidence is None:
        doubt = f"`{copy.source}` was not read before it, so `from` checks nothing. Name a tensor or an earlier buffer."
        for reading in copy.readings:
            assert reading.finding is not None
            yield dataclasses.replace(reading.finding, doubts=(*reading.finding.doubts, doubt))
        return
    found = infer(copy, evidence)
    formula = remarks.formula(copy, evidence, found.fit) if found.fit else None
    notes = tuple(remarks.about(copy, evidence, found, formula))
    wrong = found.nowhere | found.breaking
    wrong_rows = sorted(np.flatnonzero(wrong.any(axis=1)).tolist(), key=lambda row: copy.visits[row].order)
    diagnosed = set(wrong_rows[:_DIAGNOSED_VISITS])
    for row, reading in enumerate(copy.readings):
        assert reading.finding is not None
        shape = reading.values.shape
        doubts = [
            f"{count:,} of its values cannot be traced: {reason}."
            for reason, cells in found.unsure.items()
            if (count := int(cells[row].sum()))
        ]
        finding = dataclasses.replace(
            reading.finding,
            status="missing" if reading.finding.status == "missing" else "seen" if doubts else "copied",
            doubts=(*reading.finding.doubts, *doubts),
            remarks=(*notes, *reading.finding.remarks),
            source=copy.source,
            source_index=found.index[row].reshape(shape),
            formula=formula,
        )
        if wrong[row].any():
            finding.status, finding.wrong = "wrong", wrong[row].reshape(shape)
            finding.expected = None if found.expected is None else found.expected[row].reshape(shape)
            finding.patterns = tuple(_patterns(copy, evidence, found, row, deep=row in diagnosed))
        yield finding


def _patterns(copy: Copy, evidence: Evidence, found: Inference, row: int, *, deep: bool) -> Iterator[Pattern]:
    reading, values = copy.readings[row], copy.values[row]
    wrong = found.nowhere[row] | found.breaking[row]
    is_race = reading.last is not None and not same(values, reading.last.ravel())[wrong].all()
    if is_race:
        message = "wrong cells changed before the last thread came: a barrier is missing, or the stage sits before it"
        yield Pattern("race", message)
    if found.other_tensor:
        yield Pattern("other-tensor", f"holds values of {found.other_tensor}, not of {copy.source}")
        return
    named = [one for one in _diagnosed(copy, evidence, found, row, wrong) if one.kind != "unclassified"] if deep else []
    yield from named
    if named:
        return
    strays, nowhere = int(found.breaking[row].sum()), int(found.nowhere[row].sum())
    facts = [f"{nowhere:,} values are nowhere in {copy.source}"] * bool(nowhere)
    facts += [f"{strays:,} cells break the map that the others follow"] * bool(strays)
    message, wide = ", and ".join(facts), dtypes.widen(values[wrong])
    if (values[wrong].view(np.uint8) == POISON).all():
        yield Pattern("unwritten", f"{message}: every bit of them is set")
    elif not wide.any():
        yield Pattern("zeros", f"{message}: they are all zero")
    elif not np.isfinite(wide).any():
        yield Pattern("non-finite", f"{message}: they are all NaN or infinite")
    else:
        yield Pattern("unclassified", message)


def _diagnosed(copy: Copy, evidence: Evidence, found: Inference, row: int, wrong: Mask) -> list[Pattern]:
    """What the patterns make of it, with the map in the place of an `expect`."""
    expected, visit, reading = found.expected, copy.visits[row], copy.readings[row]
    if found.fit is None or expected is None or copy.run.launch is None:
        return []
    shape = reading.values.shape
    original = next(original for original in evidence.originals if row in original.rows)
    others = [other for other, each in enumerate(copy.visits) if each.block == visit.block and other != row]
    others.sort(key=lambda other: abs(other - row))
    return patterns.diagnose(
        patterns.Evidence(
            reading.values,
            expected[row].reshape(shape),
            wrong.reshape(shape),
            name=copy.name,
            space=reading.space,
            wave_size=copy.run.launch.wave_size,
            judged=copy.judged[row].reshape(shape),
            elsewhere=lambda: (
                (f"iteration {copy.visits[other].iteration}", expected[other].reshape(shape)) for other in others
            ),
            tensors={name: each.values for name, each in copy.run.at_launch.items() if name != copy.source},
            source=patterns.Source(copy.source, settled(original.reading), found.fit.index[row].reshape(shape)),
        )
    )
