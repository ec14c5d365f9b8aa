"""Traces a recording that has no recipe: its hazards, and where a NaN in it was born. It needs no GPU."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Capture, Run, TraceResult
from gpudbg.errors import describe_failure
from gpudbg.geometry import Dim3, unflatten, volume
from gpudbg.investigate import analyses, tracing
from gpudbg.investigate.traced_blocks import BlockTracer
from gpudbg.judge.blame.account import as_blame
from gpudbg.judge.blame.leads import Lead
from gpudbg.judge.blame.scene import Scene
from gpudbg.judge.trace.memory import dispatch_of, tensor_cells
from gpudbg.judge.trace.traced import TracedRun
from gpudbg.judge.verdicts.conclusion import conclude
from gpudbg.sim import operations as ops
from gpudbg.sim.hazards import TraceHazard
from gpudbg.sim.origins import MEMORY, Origins
from gpudbg.sim.trace import LAUNCH
from gpudbg.verdict import CodeLine, TraceSummary
from gpudbg.wording import listing

NO_PTX = "There is no trace, because the kernel's PTX is not at hand. nvcc keeps it with `-arch=sm_90 -lineinfo`."
_INPUTS_SHOWN, _MOST_ANCESTORS = 3, 20_000


@dataclass(frozen=True)
class Birth:
    """Where the first non-finite value of a launch comes from."""

    origin: Literal["computed", "input", "constant"]
    line: CodeLine | None = None
    why: str = ""


def trace_recording(capture: Capture, timeout: float) -> Birth | None:
    """Sets the capture's trace. If cells are marked as wrong, it gives their origin, where the trace can be believed.

    >>> trace_recording(capture, timeout=120).why
    'Thread 5 gets NaN from sqrt(-1). That makes y[5] NaN. It comes from x[5] = -1.'
    """
    run = capture.runs[0]
    assert run.recording
    capture.trace = capture.verdict = None
    if not run.recording.ptx:
        capture.trace = TraceResult(TraceSummary("unsupported", (), NO_PTX))
        return None
    try:
        capture.trace, birth = _trace(capture, min(tracing.SECONDS_WHEN_RIGHT, timeout))
    except Exception as error:
        reason = f"The simulator could not run the kernel: {describe_failure(error)}"
        capture.trace, birth = TraceResult(TraceSummary("unsupported", (), reason)), None
    return birth


def _trace(capture: Capture, budget: float) -> tuple[TraceResult, Birth | None]:
    run, deadline = capture.runs[0], time.monotonic() + budget
    dispatch, tensors = dispatch_of(run), tensor_cells(run)
    tracer = BlockTracer(dispatch, tensors, run, deadline)
    trace = tracer.trace(list(_likely_writers(run)))
    belief = tracing.weigh_trace(capture, trace, tensors, budget, deadline)
    result = TraceResult(TraceSummary(belief.status, tuple(trace.team.blocks), belief.reason))
    if not belief.is_usable or belief.may_differ:
        return result, None
    verdict, deadline = conclude(capture), time.monotonic() + budget
    traced = TracedRun(run, dispatch, trace, belief.status, tensors, verdict, lambda _: None, deadline)
    # A tensor here ends at the next pointer, which a view of the same memory may cross with every right.
    hazards = [each for each in analyses.find_hazards(traced) if each.kind != "out-of-bounds"]
    result.hazards = analyses.at_user_lines(traced, hazards)
    is_the_run = capture.backend == "sim"
    if (belief.status != "agrees" and not is_the_run) or not any(traced.wrong(name).any() for name in tensors):
        return result, None
    if hazard := next((each for each in hazards if each.kind == "non-finite"), None):
        birth = _birth_at(traced, hazard)
        scene = Scene(traced)
        line = scene.line_of(hazard.step)
        result.blame = [as_blame(scene, Lead(line, 1.0, birth.why))] if line else []
        return result, birth
    is_explained = not hazards and not tracer.misses_the_writer(trace) and time.monotonic() < deadline
    return result, Birth("constant") if is_explained else None


def _likely_writers(run: Run) -> Iterator[Dim3]:
    """Guesses the block behind the first wrong cell, as if the blocks wrote equal parts of the output in turn."""
    assert run.launch
    for name, after in run.at_exit.items():
        if after.finding and after.finding.wrong is not None and after.finding.wrong.any():
            changed = np.flatnonzero(dtypes.bits(after.values) != dtypes.bits(run.at_launch[name].values))
            first = int(after.finding.wrong.argmax())
            yield unflatten(first * volume(run.launch.grid) // (int(changed.max(initial=first)) + 1), run.launch.grid)


def _birth_at(traced: TracedRun, hazard: TraceHazard) -> Birth:
    operation = traced.trace.operation(hazard.step)
    line = next(iter(traced.user_lines(operation.line)), None)
    if not isinstance(operation, ops.Compute | ops.MatrixProduct | ops.Atomic):
        return Birth("input", line, hazard.message)
    inputs = list(islice(_inputs_behind(traced, hazard), _INPUTS_SHOWN + 1))
    shown = [*inputs[:_INPUTS_SHOWN], *["others"] * (len(inputs) > _INPUTS_SHOWN)]
    return Birth("computed", line, hazard.message + (f" It comes from {listing(shown)}." if inputs else ""))


def _inputs_behind(traced: TracedRun, hazard: TraceHazard) -> Iterator[str]:
    """Yields the tensors' cells that the step's operands were made from, the nearest first."""
    trace, origins = traced.trace, Origins(traced.trace)
    operands = [origins.in_register(each, hazard.step, hazard.thread) for each in trace.operation(hazard.step).inputs]
    for datum in islice(origins.ancestry(operands), _MOST_ANCESTORS):
        for name, tensor in traced.tensors.items() if (datum.step, datum.register) == (LAUNCH, MEMORY) else ():
            offset = datum.offset - trace.memory.location(tensor.address)
            if 0 <= offset < tensor.size:
                cell = offset // tensor.dtype.itemsize
                yield f"{name}[{cell}] = {float(traced.run.at_launch[name].values.flat[cell]):.6g}"
