"""Finds the few steps that carry data to some stores, so that these can be replayed without the rest of a long loop."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator

import numpy as np

from gpudbg.judge.pipeline.dataflow import Dataflow, only_copies
from gpudbg.sim.trace import LAUNCH, Trace


def copy_steps(flow: Dataflow, stores: Iterable[int]) -> list[int]:
    """Gives these steps and those whose data they pass on, in order. Each way ends at global memory or arithmetic."""
    trace, queue = flow.trace, list(stores)
    seen, writes = set(queue), list(trace.writes)
    for step in queue:
        if only_copies(trace.operation(step)):
            registers = (each for each in flow.data_inputs(trace.numbers[step]) if isinstance(each, int))
            makers = {maker for register in registers for maker in _definitions(trace, register, step)}
            fresh = makers.union(_writers(trace, writes, step)) - seen
            seen |= fresh
            queue += fresh
    return sorted(seen)


def _definitions(trace: Trace, register: int, step: int) -> Iterator[int]:
    """Yields the steps that last set the register in the threads that took part in the step."""
    waiting = trace.active[step].mask
    while waiting.any() and (step := trace.definition(register, step)) != LAUNCH:
        if (waiting & trace.active[step].mask).any():
            yield step
            waiting = waiting & ~trace.active[step].mask


def _writers(trace: Trace, writes: list[int], step: int) -> Iterator[int]:
    """Yields the steps that last wrote the shared or local bytes which the step read."""
    if (read := trace.reads.get(step)) is None:
        return
    waiting = read.byte_locations().ravel()
    waiting = waiting[waiting >= trace.memory.shared_base]
    for place in reversed(range(bisect.bisect_left(writes, step))):
        if not waiting.size:
            return
        if (found := np.isin(waiting, trace.writes[writes[place]].byte_locations())).any():
            yield writes[place]
            waiting = waiting[~found]
