"""Simulates a capture's launch again, since a capture keeps what a trace needs and not the trace itself."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from functools import partial

import numpy as np

from gpudbg.capture.model import Capture, Finding, Run
from gpudbg.errors import InputError
from gpudbg.geometry import volume
from gpudbg.investigate.traced_blocks import BlockTracer
from gpudbg.investigate.tracing import SECONDS_WHEN_WRONG, weigh_trace
from gpudbg.judge.history.history import TraceHistory
from gpudbg.judge.runs import Judge
from gpudbg.judge.trace.memory import dispatch_of, tensor_cells
from gpudbg.judge.trace.traced import TracedRun
from gpudbg.judge.verdicts.conclusion import conclude
from gpudbg.recipe.schema import Recipe
from gpudbg.sim.executor import GRID_THREADS, Limits, simulate

_SECONDS = 4 * SECONDS_WHEN_WRONG
"""Blocks that a check could trace may take longer on this machine, and the user can interrupt."""


def retrace(capture: Capture, cancelled: threading.Event, writer_of: tuple[str, int] | None = None) -> TraceHistory:
    """Traces the blocks that the verdict rests on, or those round the writer of a tensor's cell.

    >>> retrace(capture, threading.Event(), ("C", 4000)).trace.team.blocks
    [(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0)]
    """
    run, verdict = capture.runs[0], capture.verdict or conclude(capture)
    dispatch, tensors, deadline = dispatch_of(run), tensor_cells(run), time.monotonic() + SECONDS_WHEN_WRONG
    blocks = verdict.trace.blocks[: max(GRID_THREADS // volume(dispatch.block), 1)]
    if blocks and writer_of is None:
        trace, status = simulate(dispatch, blocks, Limits(_SECONDS, cancelled=cancelled)), verdict.trace.status
    else:
        failing = _wrong_only_at(run, *writer_of) if writer_of else run
        trace = BlockTracer(dispatch, tensors, failing, deadline).trace([])
        belief = weigh_trace(capture, trace, tensors, SECONDS_WHEN_WRONG, deadline)
        if not belief.is_usable:
            raise InputError(f"there is no trace to step through. {belief.reason}")
        status = belief.status
    if cancelled.is_set():
        raise InputError("the trace was interrupted", hint="`blame` starts it again.")
    if trace.ending.kind in ("limit", "unsupported") or not len(trace):
        raise InputError(f"there is no trace to step through: {trace.ending.message or 'the kernel does nothing'}")
    return TraceHistory(TracedRun(run, dispatch, trace, status, tensors, verdict, lambda _: None, float("inf")))


def with_model(traced: TracedRun, recipe: Recipe) -> TracedRun:
    reference = partial(Judge(recipe).reference, traced.run)
    return replace(traced, reference=reference, deadline=time.monotonic() + SECONDS_WHEN_WRONG)


def _wrong_only_at(run: Run, name: str, cell: int) -> Run:
    """The search for blocks looks for the writers of wrong cells."""
    reading = run.at_exit[name]
    wrong = np.zeros(reading.values.shape, bool)
    wrong.flat[cell] = True
    return replace(run, at_exit={name: replace(reading, finding=Finding("wrong", wrong=wrong))})
