"""With `--against`: blames the first instruction behind a wrong cell whose value is not the good build's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpudbg.capture.model import Run
from gpudbg.dtypes import as_doubles
from gpudbg.judge.blame import leads
from gpudbg.judge.blame.alignment import LineNames, Streams, match_lines
from gpudbg.judge.blame.differences import DifferenceSearch, TraceDifference
from gpudbg.judge.blame.leads import Lead
from gpudbg.judge.blame.scene import JudgedOutput, cell_label
from gpudbg.judge.blame.steering import Shares, Steering, merged
from gpudbg.judge.trace.agreement import compare_with_run
from gpudbg.judge.trace.traced import TracedRun
from gpudbg.sim import front_ends
from gpudbg.sim.executor import Limits, simulate


def against_good_build(steering: Steering, traced: TracedRun, outputs: Sequence[JudgedOutput]) -> list[Lead]:
    """Gives the line of the first difference, and the edited lines that steer it. Empty if the builds do not align."""
    if traced.good is None or (good := traced.good.recording) is None:
        return []
    scene, names = steering.scene, match_lines(traced.sources, good.sources)
    cells = [(each, cell) for each in outputs if (cell := _worst_cell(traced, each)) is not None]
    if (
        not cells
        or not names.ours
        or not (theirs := _trace_good_build(traced, traced.good, names, scene.seconds_left / 2))
    ):
        return []
    output, cell = cells[0]
    search = DifferenceSearch(steering, Streams(scene.trace, scene.sources, names.ours), theirs, output.tensor.dtype)
    found = [
        each for each in search.first_differences(*scene.location(output.tensor, cell)) if scene.line_of(each.step)
    ]

    def edits(difference: TraceDifference) -> Shares:
        """The edited lines among its own, its callers, those that steer it, and those that define the names on them."""
        own = scene.line_of(difference.step)
        chain = own.chain() if own else []
        named = (steering.name_lines(each, scene.context(each.file).names(each.line), deepest=1) for each in chain)
        lines = merged(difference.behind, dict.fromkeys(chain, 1.0), *named)
        return {line: share for line, share in lines.items() if (line.file, line.line) in names.edited}

    first = min(found, key=lambda each: (not edits(each), each.is_in_last_bits, each.step), default=None)
    if first is None or (first.is_in_last_bits and not edits(first)) or not (line := scene.line_of(first.step)):
        return []
    why = f"{first.sentence} That is the first difference on the way to {cell_label(output.tensor, cell)}."
    if edited := edits(first):
        shares = {line: 1.0} | {each: 1 + share for each, share in edited.items()}
        return leads.leads(shares, 1, why, line, "This line bears on it, and was edited.")
    return leads.leads(first.behind | {line: 1.5}, 1, why, line, "This line bears on it.")


def _worst_cell(traced: TracedRun, output: JudgedOutput) -> int | None:
    with np.errstate(all="ignore"):
        errors = np.fmin(np.abs(as_doubles(output.actual) - as_doubles(output.expected)), np.inf)
    errors = np.where(output.wrong & output.tensor.written(traced.trace), errors, 0)
    return int(errors.argmax()) if errors.any() else None


def _trace_good_build(traced: TracedRun, good: Run, names: LineNames, seconds: float) -> Streams | None:
    """Runs the good build's code on this launch's memory, and believes it if it gives the good run's output."""
    assert good.recording
    recording, blocks = good.recording, traced.trace.team.blocks
    if [each.size for each in recording.arguments] != list(map(len, traced.dispatch.arguments)):
        return None
    program = front_ends.lower(recording.ptx, recording.entry)
    dispatch = replace(traced.dispatch, program=program, dynamic_shared=recording.dynamic_shared)
    trace = simulate(dispatch, blocks, Limits(seconds))
    if trace.ending.kind != "finished" or trace.team.blocks != blocks:
        return None
    alike = {name: each for name, each in traced.tensors.items() if _has_alike(good, traced.run, name)}
    if compare_with_run(trace, good, alike, whole_grid=False).differing:
        return None
    return Streams(trace, recording.sources, names.good)


def _has_alike(good: Run, run: Run, name: str) -> bool:
    theirs, ours = good.at_exit.get(name), run.at_launch[name].values
    return theirs is not None and (theirs.values.shape, theirs.values.dtype) == (ours.shape, ours.dtype)
