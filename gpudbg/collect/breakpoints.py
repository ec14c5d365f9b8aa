"""Builds visits from breakpoint stops. Each thread is read when it is at the stage, and none is held for another.

Holding warps until all have arrived would hide a missing barrier.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpudbg import dtypes
from gpudbg.capture.model import Reading, Run, Visit
from gpudbg.collect import formats, visit_order
from gpudbg.collect.formats import BufferFormat
from gpudbg.collect.plan import Plan
from gpudbg.dtypes import Array
from gpudbg.errors import InputError, Mistakes
from gpudbg.geometry import Dim3, volume
from gpudbg.instrument.markers import StageBreakpoint
from gpudbg.program.names import launch_names
from gpudbg.recipe.schema import Buffer, Recipe, Stage
from gpudbg.targets.base import Arrival, Data, Debugger, LaunchTarget, Missing, Read, Variable, as_debugger


@dataclass(frozen=True)
class _Slot:
    """Where one read of one arrival goes."""

    buffer: Buffer
    format: BufferFormat
    visit: Visit
    readings: dict[str, Reading]
    positions: Array
    """Which of the arrival's threads belong to this visit. Threads of one warp can be at different iterations."""


class BreakpointWatcher:
    def __init__(self, recipe: Recipe, plan: Plan, stops: Mapping[str, StageBreakpoint]) -> None:
        self.arrivals: list[Arrival] = []
        """Those of the latest stop."""
        self._recipe, self._plan, self._stops = recipe, plan, dict(stops)
        self._stages = {stage.name: stage for stage in plan.stages}
        self._passes: dict[tuple[str, Dim3], Array] = {}
        """How often each thread has come to each stage."""
        self._visits: dict[tuple[str, Dim3, int], int] = {}
        """Positions in the run's list."""
        self._latest: dict[Dim3, Array] = {}
        """Each thread's latest visit, or -1."""
        self._steps: set[tuple[int, int]] = set()
        self._begun: Counter[Dim3] = Counter()
        self._resolved: dict[tuple[int, str, Buffer], tuple[Variable, BufferFormat]] = {}
        self._addresses: dict[tuple[int, str], frozenset[int]] = {}

    def arm(self, target: LaunchTarget, run: Run) -> None:
        sites = [self._stops[name].site for name in self._stages]
        as_debugger(target).watch(sites, self._plan.blocks, poison_shared=self._plan.poison_shared)

    def arrived(self, target: LaunchTarget, run: Run, arrivals: list[Arrival]) -> None:
        debugger = as_debugger(target)
        self.arrivals = arrivals
        reads, slots, mistakes = [], [], Mistakes()
        for arrival in arrivals:
            for visit, positions in self._count(run, arrival):
                for buffer, readings in _wanted(self._stages[arrival.stage], visit):
                    with mistakes.noting():
                        variable, found = self._resolve(debugger, run, arrival, buffer)
                        reads.append(Read(arrival, variable, found.size, found.space == "thread"))
                        slots.append(_Slot(buffer, found, visit, readings, positions))
        mistakes.raise_all()
        for read, slot, data in zip(reads, slots, debugger.read(reads) if reads else [], strict=True):
            if read.per_thread:
                _store_threads(slot, read.arrival, data)
            else:
                self._store_array(slot, data)
        if done := [name for name in {arrival.stage for arrival in arrivals} if self._is_done(name)]:
            self._stages = {name: stage for name, stage in self._stages.items() if name not in done}
            self.arm(target, run)

    def finish(self, target: LaunchTarget, run: Run) -> None:
        self.arrivals = []
        visit_order.reorder(run.visits, self._steps)
        self._steps.clear()

    def _count(self, run: Run, arrival: Arrival) -> Iterator[tuple[Visit, Array]]:
        assert run.launch
        size = volume(run.launch.block)
        threads = np.array(arrival.threads)
        passes = self._passes.setdefault((arrival.stage, arrival.block), np.zeros(size, int))
        iterations = passes[threads]
        passes[threads] += 1
        first, last = self._plan.iterations or (0, math.inf)
        for iteration in sorted(set(iterations.tolist())):
            if first <= iteration <= last:
                key = (arrival.stage, arrival.block, iteration)
                if key not in self._visits:
                    self._visits[key] = len(run.visits)
                    run.visits.append(Visit(*key, self._begun[arrival.block], np.zeros(size, bool)))
                    self._begun[arrival.block] += 1
                number, positions = self._visits[key], np.flatnonzero(iterations == iteration)
                latest = self._latest.setdefault(arrival.block, np.full(size, -1))
                self._steps.update((earlier, number) for earlier in latest[threads[positions]].tolist() if earlier >= 0)
                latest[threads[positions]] = number
                run.visits[number].arrived[threads[positions]] = True
                yield run.visits[number], positions

    def _is_done(self, stage: str) -> bool:
        """Says whether every thread is past the last iteration that is wanted, so that further stops are of no use."""
        if self._plan.iterations is None:
            return False
        counts = (self._passes.get((stage, block)) for block in self._plan.blocks)
        return all(passes is not None and passes.min() > self._plan.iterations[1] for passes in counts)

    def _resolve(self, target: Debugger, run: Run, arrival: Arrival, buffer: Buffer) -> tuple[Variable, BufferFormat]:
        key = (arrival.code, arrival.stage, buffer)
        if key not in self._resolved:
            assert run.launch
            try:
                variable = target.locate(arrival, self._stops[arrival.stage].aliases.get(buffer.read, buffer.read))
            except InputError as error:
                error.place = error.place or buffer.place
                raise
            self._resolved[key] = (variable, formats.resolve(buffer, variable, launch_names(self._recipe, run.launch)))
        return self._resolved[key]

    def _store_array(self, slot: _Slot, data: Data) -> None:
        key = (id(slot.visit), slot.buffer.name)
        self._addresses[key] = self._addresses.get(key, frozenset()) | data.addresses
        if len(self._addresses[key]) > 1:
            raise formats.differs_between_threads(slot.buffer)
        (chunk,) = data.chunks
        reading = slot.readings.get(slot.buffer.name)
        if isinstance(chunk, Missing):
            if reading is None:
                slot.readings[slot.buffer.name] = replace(_unread(slot.format, slot.format.shape), reason=chunk.reason)
            return
        values = slot.format.decode(np.frombuffer(chunk, np.uint8))
        if reading is None:
            slot.readings[slot.buffer.name] = Reading(values, slot.format.space)
        elif reading.valid is None:
            _require_alike(slot, reading, values.shape)
            reading.last = None if np.array_equal(dtypes.bits(values), dtypes.bits(reading.values)) else values


def _wanted(stage: Stage, visit: Visit) -> Iterator[tuple[Buffer, dict[str, Reading]]]:
    yield from ((buffer, visit.buffers) for buffer in stage.buffers)
    yield from ((Buffer(name=name, read=name, place=stage.place, space="thread"), visit.vars) for name in stage.vars)


def _store_threads(slot: _Slot, arrival: Arrival, data: Data) -> None:
    shape = (len(slot.visit.arrived), math.prod(slot.format.shape))
    reading = slot.readings.get(slot.buffer.name)
    if reading is None:
        reading = slot.readings[slot.buffer.name] = _unread(slot.format, shape)
    _require_alike(slot, reading, shape)
    threads, chunks = [], []
    for position in slot.positions.tolist():
        chunk = data.chunks[position]
        if isinstance(chunk, Missing):
            reading.reason = chunk.reason
        else:
            threads.append(arrival.threads[position])
            chunks.append(chunk)
    if threads and reading.valid is not None:
        reading.values[threads] = slot.format.decode(np.frombuffer(b"".join(chunks), np.uint8).reshape(len(chunks), -1))
        reading.valid[threads] = True
        if reading.valid.all():
            reading.valid = None


def _unread(found: BufferFormat, shape: tuple[int, ...]) -> Reading:
    return Reading(np.zeros(shape, found.dtype), found.space, np.zeros(shape, bool))


def _require_alike(slot: _Slot, reading: Reading, shape: tuple[int, ...]) -> None:
    if (reading.values.dtype, reading.values.shape) != (slot.format.dtype, shape):
        raise InputError(
            f"`{slot.buffer.read}` has different types in the threads of one visit to `{slot.visit.stage}`",
            place=slot.buffer.place,
            hint="Its template has several instances. Move the stage to the caller, or give `dtype` and `shape`.",
        )
