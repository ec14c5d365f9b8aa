"""Decides which unordered accesses are a hazard, and of what kind, and puts them in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from gpudbg.dtypes import Array, Mask
from gpudbg.sim import operations as ops
from gpudbg.sim.hazards.cells import MemoryCells
from gpudbg.sim.hazards.clocks import Clocks
from gpudbg.sim.hazards.completion import WAITED, Completion
from gpudbg.sim.hazards.hazard import TraceHazard, TraceHazardKind, UndefinedValue
from gpudbg.sim.hazards.naming import Naming, sentence
from gpudbg.sim.hazards.slices import is_strong, polls

_CHECKED_AGAIN = ("other", "min", "max")
"""The meanings of compare-and-swap, and of the atomics that do nothing when the first look was out of date."""


@dataclass(frozen=True)
class Conflicts:
    """Pairs of accesses to one cell, by a step and by an earlier operation. Each array has an entry for each pair."""

    step: int
    threads: Array
    earlier: int
    earlier_threads: Array
    cells: Array
    order: Literal["write-read", "read-write", "write-write"]
    places: Array
    """Among the `count` cells of the read, or else of the later write."""
    count: int
    earlier_steps: Array | None = None
    """When they are not all `earlier`."""

    def only(self, kept: Mask) -> Conflicts:
        arrays = {name: value[kept] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]


class ConflictJudge:
    def __init__(self, naming: Naming, completion: Completion, clocks: Clocks, cells: MemoryCells) -> None:
        self.trace = naming.trace
        self.naming, self.completion, self.clocks, self.cells = naming, completion, clocks, cells
        self.numbers = np.frombuffer(self.trace.numbers, np.uint32)

    def undefined(self, conflicts: Conflicts, ends: Array) -> Iterator[UndefinedValue]:
        """The values that the conflicts leave undefined. `ends` are those of the earlier accesses."""
        if self._may_conflict(conflicts):
            return
        kept = np.ones(conflicts.cells.size, bool)
        if is_strong(self.trace.operation(conflicts.earlier)):
            # Whoever has seen a flag may reset it with a plain store.
            kept = ~self.clocks.is_flag(self.cells.location(conflicts.cells), conflicts.step)
        in_flight = ends[:, WAITED] > conflicts.step
        for kind, chosen in (("not-waited", kept & in_flight), ("race", kept & ~in_flight)):
            if chosen.any():
                yield self._value(kind, conflicts.only(chosen))  # type: ignore[arg-type]

    def unset(self, step: int, threads: Array, cells: Array, mask: Mask) -> UndefinedValue:
        def describe(place: int) -> TraceHazard:
            thread, location = int(threads[place]), int(self.cells.location(cells[place]))
            what = f"{self.naming.thread(thread)} reads {self.naming.element(location)}"
            message = sentence(f"{what}, which nothing has written. The output depends on such reads")
            return TraceHazard("unset-read", step, thread, message, location=location)

        return UndefinedValue("unset-read", step, None, "read", mask, describe)

    def _may_conflict(self, conflicts: Conflicts) -> bool:
        """Whether the two operations are of kinds that are meant to meet."""
        numbers = sorted((self.trace.numbers[conflicts.step], self.trace.numbers[conflicts.earlier]))
        first, second = (self.trace.program.operations[number] for number in numbers)
        if is_strong(first) and is_strong(second):
            # With no loop that waits for a flag, `volatile` only stands in for a barrier.
            return self._polls or {getattr(first, "order", None), getattr(second, "order", None)} != {"volatile"}
        # A compare-and-swap loop, or an atomic maximum, may take a first look with a plain load.
        return isinstance(first, ops.Load) and isinstance(second, ops.Atomic) and second.meaning in _CHECKED_AGAIN

    @cached_property
    def _polls(self) -> bool:
        return polls(self.trace)

    def _value(self, kind: TraceHazardKind, conflicts: Conflicts) -> UndefinedValue:
        mask = np.zeros(conflicts.count, bool)
        mask[conflicts.places] = True

        def describe(place: int) -> TraceHazard:
            # Warps do drift apart, while the lanes of one seldom do, so a pair from two warps says more.
            pair, size = int(np.searchsorted(conflicts.places, place)), self.trace.team.warp_size
            apart = conflicts.threads // size != conflicts.earlier_threads // size
            return self._hazard(kind, conflicts, pair if apart[pair] or not apart.any() else int(apart.argmax()))

        if conflicts.order == "read-write":
            return UndefinedValue(kind, conflicts.earlier, conflicts.step, "read", mask, describe)
        where: Literal["read", "written"] = "read" if conflicts.order == "write-read" else "written"
        return UndefinedValue(kind, conflicts.step, conflicts.earlier, where, mask, describe)

    def _hazard(self, kind: TraceHazardKind, conflicts: Conflicts, pair: int) -> TraceHazard:
        step, thread, other = conflicts.step, int(conflicts.threads[pair]), int(conflicts.earlier_threads[pair])
        earlier = conflicts.earlier if conflicts.earlier_steps is None else int(conflicts.earlier_steps[pair])
        location = int(self.cells.location(conflicts.cells[pair]))
        first, second = (f"{verb}s" for verb in conflicts.order.split("-"))
        what = f"{self.naming.thread(thread)} {second} {self.naming.element(location)}"
        who = "the same thread" if other == thread else self.naming.other_thread(other, thread)
        if kind == "not-waited":
            work = "copy" if isinstance(self.trace.operation(earlier), ops.Copy) else "matrix product"
            message = (
                f"{what} while an asynchronous {work} that {who} started still {first} it. No wait covers that {work}"
            )
        else:
            message = f"{what}, which {who} {'also ' * (first == second)}{first}. {self._lack(thread, other, earlier)}"
        return TraceHazard(kind, step, thread, sentence(message), earlier, other, location)

    def _lack(self, thread: int, other: int, earlier: int) -> str:
        team = self.trace.team
        if thread // team.stride != other // team.stride:
            return "Nothing orders the two blocks"
        if self.completion.is_asynchronous(earlier):
            return "That thread waits for its asynchronous work, but no barrier follows the wait"
        if thread // team.warp_size == other // team.warp_size:
            return "No barrier lies between the two, and the lanes of a warp need one too"
        return "No barrier lies between the two"
