"""Follows the tensors' elements through a trace, and says which of them each register and cell of shared memory held.

>>> [(each.tensor.name, each.kind) for each in find_holdings(Dataflow(trace), tensors)]
[('A', 'global'), ('B', 'global'), ('A', 'shared'), ('B', 'shared'), ('A', 'registers'), ('B', 'registers'), ...]
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpudbg.dtypes import Array
from gpudbg.judge.pipeline.dataflow import Dataflow, only_copies
from gpudbg.judge.trace.memory import TensorCells
from gpudbg.sim import operations as ops
from gpudbg.sim.memory import Area
from gpudbg.sim.shadow import ShadowReplay, Tags
from gpudbg.verdict import StageKind

MOST_STEPS, MOST_BYTES = 1500, 2 << 20
"""A loop is followed for so many steps that move data, or until they have moved so much. It takes about 0.1 s."""
_MOST_LOOPS = 3


class Transfer(NamedTuple):
    """What one step brought into registers or shared memory, or sent to an output. It has a row for each access."""

    step: int
    threads: Array
    sources: Array
    """For each byte, the location in a tensor that it is a copy of, or 0."""
    targets: Array | None = None
    """For shared memory, each byte's location."""


@dataclass(eq=False)
class Holding:
    """One place on a tensor's way: the registers that load it, a shared array, or the registers that read that."""

    tensor: TensorCells
    kind: StageKind
    area: Area
    """The shared array that is written or read; else the tensor's own."""
    operations: dict[int, None] = field(default_factory=dict)
    """The numbers of those that fill it, in the order in which they first ran."""
    transfers: list[Transfer] = field(default_factory=list)
    is_whole: bool = True
    """False when a long loop was followed only through its first passes."""


def find_holdings(flow: Dataflow, tensors: Mapping[str, TensorCells], *, effort: int = 1) -> list[Holding]:
    """Gives the holdings in the order in which they are first filled. `effort` multiplies the limits on a loop."""
    replay, trace = _CopyReplay(flow, tensors), flow.trace
    waiting = sorted(replay.moving, key=flow.first_step.__getitem__)
    steps = np.sort(np.concatenate([np.zeros(0, np.int64), *map(trace.steps_of, waiting)])).tolist()
    for _ in range(_MOST_LOOPS):
        if not waiting:
            break
        start = bisect.bisect_left(steps, flow.first_step[waiting[0]])
        last = replay.follow(steps[start : start + MOST_STEPS * effort], MOST_BYTES * effort)
        waiting = [number for number in waiting if flow.first_step[number] > last]
        for holding in replay.holdings.values():
            holding.is_whole &= all(trace.steps_of(number)[-1] <= last for number in holding.operations)
    return list(replay.holdings.values())


def shared_transfers(flow: Dataflow, tensors: Mapping[str, TensorCells], steps: Sequence[int]) -> dict[int, Transfer]:
    """Replays these steps alone, and gives what each of them brought into shared memory."""
    replay = _CopyReplay(flow, tensors)
    replay.follow(steps, math.inf)
    return {each.step: each for one in replay.holdings.values() if one.kind == "shared" for each in one.transfers}


def barrier_steps(flow: Dataflow) -> list[int]:
    """The steps that part one pass through the pipeline from the next: barriers, and the ends of groups of copies."""
    waits = (number for number, operation in enumerate(flow.operations) if _ends_a_pass(operation))
    return sorted(itertools.chain.from_iterable(flow.trace.steps_of(number).tolist() for number in waits))


def _ends_a_pass(operation: ops.Operation) -> bool:
    if isinstance(operation, ops.PhaseBarrier):
        return operation.action in ("wait", "expect")
    return isinstance(operation, ops.Depart) or (isinstance(operation, ops.Commit) and operation.queue != "matrix")


class _CopyReplay(ShadowReplay):
    """Tags each byte with the location in global memory that it was loaded from."""

    def __init__(self, flow: Dataflow, tensors: Mapping[str, TensorCells]) -> None:
        trace = flow.trace
        super().__init__(trace, np.int32 if trace.memory.size < 2**31 else np.int64)
        self._flow = flow
        self._spans = [(trace.memory.location(each.address), each) for each in tensors.values()]
        self._bytes = 0
        self.holdings: dict[tuple[str, StageKind, Area], Holding] = {}
        stores = [number for number, area in flow.writes.items() if area.space in ("shared", "local")]
        self._carrying = set(flow.copied_from(stores))
        """The operations whose tags a later store passes on. The others' registers need no tags."""
        loads = [
            number
            for number, area in flow.reads.items()
            if area.space in ("global", "shared") and not getattr(flow.operations[number], "queue", None)
        ]
        outputs = [number for number, area in flow.writes.items() if area.space == "global"]
        self.moving = {*self._carrying, *loads, *outputs}

    def follow(self, steps: Sequence[int], most_bytes: float) -> int:
        """Replays the steps with no tags from before them, and gives the last that it came to."""
        self.registers.clear()
        self.memory[self.trace.memory.shared_base :] = 0
        self._bytes, trace = 0, self.trace
        for step in steps:
            number, operation = trace.numbers[step], trace.operation(step)
            if not trace.active[step].count:
                continue
            if number in self._carrying:
                self.replay(step, operation)
            elif step in trace.writes:
                self._note(step, "output", trace.writes[step].threads, trace.writes[step].byte_locations())
            elif step in trace.reads:
                self.loaded(step, trace.reads[step].byte_locations())
            if self._bytes > most_bytes:
                return step
        return steps[-1]

    def computed(self, step: int, operation: ops.Operation) -> Sequence[Tags]:
        """A converted value is known by its first byte."""
        if not only_copies(operation) or operation.inputs[0] not in self.registers:
            return [None] * len(operation.outputs)
        tags = np.zeros_like(self.tags(operation.outputs[0]))
        tags[:, 0] = self.registers[operation.inputs[0]][:, 0]
        return [tags]

    def loaded(self, step: int, locations: Array) -> Array:
        area = self._flow.reads.get(self.trace.numbers[step])
        is_global = area is not None and area.space not in ("shared", "local")
        tags = locations.astype(self.memory.dtype) if is_global else self.memory.take(locations)
        if area and area.space in ("global", "shared") and isinstance(self.trace.operation(step), ops.Load):
            self._note(step, "global" if is_global else "registers", self.trace.reads[step].threads, tags)
        return tags

    def stored(self, step: int, locations: Array, tags: Array) -> None:
        self.memory[locations] = tags
        area = self._flow.writes.get(self.trace.numbers[step])
        if area and area.space == "shared":
            self._note(step, "shared", self.trace.writes[step].threads, tags, locations)

    def _note(self, step: int, kind: StageKind, threads: Array, sources: Array, targets: Array | None = None) -> None:
        number, highest = self.trace.numbers[step], int(sources.max(initial=0))
        area = (self._flow.writes if kind in ("shared", "output") else self._flow.reads).get(number)
        tensor = next((each for start, each in self._spans if _covers(each, highest - start)), None)
        if tensor and area:
            holding = self.holdings.setdefault((tensor.name, kind, area), Holding(tensor, kind, area))
            if holding.is_whole:
                holding.operations[number] = None
                holding.transfers.append(Transfer(step, threads, sources, targets))
        self._bytes += sources.size


def _covers(tensor: TensorCells, offset: int) -> bool:
    is_inside = 0 <= offset < tensor.size
    return is_inside and (tensor.strides is None or tensor.cells_at(np.array([tensor.address + offset]))[0] >= 0)
