"""Judges what was captured again, with no new run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from gpudbg.capture.file import open_capture
from gpudbg.capture.model import Capture, Reading, Run, TraceResult, Visit
from gpudbg.errors import InputError, Mistakes
from gpudbg.investigate.options import Options
from gpudbg.investigate.rejudge import rejudge, wrong_output
from gpudbg.judge import coverage
from gpudbg.judge.comparison.compare import compare
from gpudbg.judge.comparison.tolerance import Tolerance
from gpudbg.judge.expectation import both
from gpudbg.judge.patterns import Evidence, diagnose
from gpudbg.judge.runs import Judge
from gpudbg.judge.status import finding_of
from gpudbg.judge.verdicts.conclusion import conclude
from gpudbg.recipe.draft import Draft
from gpudbg.recipe.load import parse_toml
from gpudbg.recipe.schema import Checked, ProgramTable, Recipe, Stage, Tensor
from gpudbg.recipe.stages import read_stages, read_tensors
from gpudbg.recipe.table import Table
from gpudbg.recipe.toml_positions import key_lines
from gpudbg.ui.view.catalog import ENDS, Spot
from gpudbg.verdict import InputPath

C = TypeVar("C", bound=Checked)


def rejudged(recipe: Recipe, capture: Capture, against: Path | None, options: Options | None = None) -> Capture:
    """Judges a copy of the capture by a recipe that the user named, with the params that it was run with."""
    copy = _with_own_findings(capture)
    if any(recipe.params.get(name, value) != value for name, value in capture.params.items()):
        recipe = replace(recipe, params={**recipe.params, **capture.params})
    for run in copy.runs:
        _keep_only(run, recipe)
    rejudge(copy, recipe, open_capture(against) if against else None, options)
    copy.recipe_text = recipe.text
    return copy


def rejudged_one(draft: Draft, capture: Capture, spot: Spot, typed_expect: str | None) -> Capture:
    """A copy with one buffer judged again, for a capture whose own recipe must not be run.

    Of that recipe only the layout and the numbers of the tolerance are used. The one expression evaluated is
    `typed_expect`; without it, the expected arrays in the capture stand.
    """
    copy = _with_own_findings(capture)
    top = Table(parse_toml(draft.text, draft.path), draft.path, key_lines(draft.text))
    mistakes = Mistakes()
    tensors = read_tensors(top.table("tensors", "[tensors]"), {}, mistakes)
    stages = {stage.name: stage for stage in read_stages(top.tables("stage"), tensors, mistakes)}
    mistakes.raise_all()
    stage = stages.get(spot.stage)
    checked = next((each for each in (stage.buffers if stage else tensors) if each.name == spot.buffer), None)
    if checked is None:
        hint = "Edit the recipe, and give it with `--recipe RECIPE`."
        raise InputError(f"`{spot.name}` has no entry of its own in the capture's recipe", hint=hint)
    if typed_expect is None:
        for reading, visit in _readings(copy, spot):
            _compare_again(reading, visit, checked, spot)
    elif checked.where or (stage and stage.when):
        raise InputError(
            f"`{spot.name}` has a `where` or a `when`, and code inside a capture is never run",
            hint="Start with `--recipe RECIPE`.",
        )
    else:
        judge = Judge(_recipe_of_one(draft, copy, spot, tensors, stage, typed_expect))
        for run in copy.runs:
            part = _part(run, spot)
            judge.judge_run(copy, part)
            for whole, judged, end in ((run.at_launch, part.at_launch, "launch"), (run.at_exit, part.at_exit, "exit")):
                if spot.stage == end and spot.buffer in judged:
                    whole[spot.buffer] = judged[spot.buffer]
        if copy.trace and wrong_output(copy) != wrong_output(capture):
            copy.trace = _without_blame(copy.trace)
    copy.verdict = conclude(copy)
    return copy


def _without_blame(trace: TraceResult) -> TraceResult:
    """Keeps what does not rest on the model that the capture was judged by."""
    paths = [
        InputPath(path.tensor, tuple(structs.replace(each, status=None, expected=None) for each in path.stages))
        for path in trace.pipeline
    ]
    return TraceResult(trace.summary, trace.hazards, pipeline=paths)


def _recipe_of_one(
    draft: Draft, capture: Capture, spot: Spot, tensors: Sequence[Tensor], stage: Stage | None, expect: str
) -> Recipe:
    """Builds a recipe for one buffer, with no expression in it but `expect`."""
    plain = {each.name: Tensor(name=each.name, place=each.place, read=each.read) for each in tensors}
    stages = []
    if stage:
        buffer = replace(_inert(next(each for each in stage.buffers if each.name == spot.buffer), expect), source=None)
        stages.append(Stage(name=stage.name, place=stage.place, vars=stage.vars, buffers=(buffer,)))
    else:
        at_exit, at_launch = (expect, None) if spot.stage == "exit" else (None, expect)
        tensor = _inert(next(each for each in tensors if each.name == spot.buffer), at_exit)
        plain[spot.buffer] = replace(tensor, at_launch=at_launch, owner=None, strides=None)
    return Recipe(
        path=draft.path,
        text="",
        kernel=capture.kernel,
        program=ProgramTable(place="", cwd=draft.path.parent),
        params=capture.params,
        tensors=tuple(plain.values()),
        stages=tuple(stages),
    )


def _inert(checked: C, expect: str | None) -> C:
    terms = checked.terms if checked.terms and checked.terms.isdecimal() else None
    return replace(checked, expect=expect, shape=None, where=None, terms=terms)


def _compare_again(reading: Reading, visit: Visit | None, checked: Checked, spot: Spot) -> None:
    """Compares a reading with the expected array that the capture holds, by the tolerance of `checked`."""
    old = reading.finding
    if old is None or old.expected is None:
        return
    terms = _inert(checked, None).terms
    tolerance = Tolerance(checked.exact, checked.atol, checked.rtol, checked.precision, int(terms) if terms else None)
    cells = both(coverage.present(reading, visit.arrived if visit else None, old.judged), reading.valid)
    result = compare(reading.values, old.expected, tolerance, judged=cells)
    new = finding_of(result, reading, visit, old.expected, old.judged)
    if result.wrong is not None and old.wrong is not None and (old.wrong == result.wrong).all():
        new.patterns = old.patterns
    elif result.wrong is not None:
        evidence = Evidence(
            reading.values, old.expected, result.wrong, result.limit, spot.buffer, reading.space, judged=cells
        )
        new.patterns = tuple(diagnose(evidence))
    if old.status == new.status == "right":
        new.doubts = old.doubts
    changed = ("status", "wrong", "tolerance", "patterns", "doubts", "zeros_would_pass", "origin")
    reading.finding = replace(old, **{name: getattr(new, name) for name in changed})


def _readings(capture: Capture, spot: Spot) -> Iterator[tuple[Reading, Visit | None]]:
    for run in capture.runs:
        tensors = {"launch": run.at_launch, "exit": run.at_exit}.get(spot.stage, {})
        yield from [(tensors[spot.buffer], None)] if spot.buffer in tensors else []
        visits = (visit for visit in run.visits if visit.stage == spot.stage and spot.buffer in visit.buffers)
        yield from ((visit.buffers[spot.buffer], visit) for visit in visits)


def _part(run: Run, spot: Spot) -> Run:
    """A run through which the judge can reach only that buffer's findings."""
    visits = [
        replace(visit, buffers={spot.buffer: visit.buffers[spot.buffer]})
        for visit in run.visits
        if visit.stage == spot.stage and spot.buffer in visit.buffers
    ]
    stages = () if spot.stage in ENDS else tuple(name for name in run.stages if name == spot.stage)
    at_launch, at_exit = dict(run.at_launch), dict(run.at_exit)
    return replace(run, at_launch=at_launch, at_exit=at_exit, visits=visits, stages=stages, counts=[], doubts=[])


def _keep_only(run: Run, recipe: Recipe) -> None:
    """Takes out what the recipe no longer has."""
    buffers = {stage.name: {buffer.name for buffer in stage.buffers} for stage in recipe.stages}
    run.stages = tuple(name for name in run.stages if name in buffers)
    run.visits = [visit for visit in run.visits if visit.stage in buffers]
    for visit in run.visits:
        visit.buffers = {name: reading for name, reading in visit.buffers.items() if name in buffers[visit.stage]}


def _with_own_findings(capture: Capture) -> Capture:
    """Copies a capture but for its complete arrays, so that a failed judgement leaves the original alone."""

    def own(reading: Reading) -> Reading:
        if reading.valid is None:
            return replace(reading)
        # A live run goes on filling those that are not whole.
        return replace(reading, values=reading.values.copy(), valid=reading.valid.copy())

    def copied(readings: dict[str, Reading]) -> dict[str, Reading]:
        return {name: own(reading) for name, reading in readings.items()}

    runs = [
        replace(
            run,
            at_launch=copied(run.at_launch),
            at_exit=copied(run.at_exit),
            visits=[
                replace(visit, arrived=visit.arrived.copy(), buffers=copied(visit.buffers)) for visit in run.visits
            ],
            doubts=list(run.doubts),
            counts=list(run.counts),
        )
        for run in capture.runs
    ]
    return replace(capture, runs=runs, doubts=list(capture.doubts), sources=dict(capture.sources))
