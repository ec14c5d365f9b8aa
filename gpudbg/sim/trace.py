"""The history of a team's run. A *step* is one operation, done by some threads at once."""

from __future__ import annotations

import bisect
from array import array
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gpudbg.dtypes import Array, Mask
from gpudbg.sim.control import ControlFlow
from gpudbg.sim.memory import Memory
from gpudbg.sim.operations import Operation, SourceLine
from gpudbg.sim.threads import ThreadSet

LAUNCH = -1
"""The step of what was there before the first: constants, built-in variables and memory."""


@dataclass(frozen=True)
class Ending:
    kind: Literal["finished", "unsupported", "fault", "deadlock", "limit"]
    message: str = ""
    line: SourceLine | None = None
    thread: int | None = None


class Access(NamedTuple):
    """The memory that one step read or wrote. There is a row for each active thread, or for each piece of a `Copy`."""

    threads: Array
    locations: Array
    """Of shape (rows, pieces). Each piece is aligned to its size."""
    size: int
    data: Array | None = None
    """What was written, as `uint8` of shape (rows, pieces * size)."""

    def byte_locations(self) -> Array:
        """Of shape (rows, pieces * size)."""
        return (self.locations[:, :, None] + np.arange(self.size)).reshape(len(self.locations), -1)


class Stray(NamedTuple):
    """Accesses outside all known memory. Such a read gives zeros, and such a write is dropped."""

    step: int
    threads: Array
    addresses: Array
    writes: bool


class Synchronisation(NamedTuple):
    """A part in one opening of a barrier, which `ticket` names.

    release  what the threads did so far happens before the opening
    acquire  what the threads do from now on happens after it
    landed   the `Copy` of this step ends before it
    copies   the threads' earlier `Copy`s of the queue `copy` end before it
    """

    step: int
    action: Literal["release", "acquire", "landed", "copies"]
    threads: ThreadSet
    ticket: Hashable


class Trace:
    """Every register value and memory access. What a value was made from is worked out on demand, in `origins`."""

    def __init__(self, memory: Memory, flow: ControlFlow, registers: list[Array]) -> None:
        self.memory = memory
        self.team = memory.team
        self.program = memory.team.dispatch.program
        self.flow = flow
        self.initial = list(registers)
        self.ending = Ending("finished")
        self.numbers = array("I")
        """For each step, its index in `Program.operations`."""
        self.active: list[ThreadSet] = []
        self.results: list[tuple[Array, ...]] = []
        """For each step, its output registers afterwards. Threads that took no part have their older values."""
        self.reached: dict[int, ThreadSet] = {}
        """For the steps with a guard: the threads that came to it, whatever the guard said."""
        self.reads: dict[int, Access] = {}
        self.writes: dict[int, Access] = {}
        self.strays: list[Stray] = []
        self.synchronisations: list[Synchronisation] = []
        self._definitions: dict[int, list[int]] = {}

    def __len__(self) -> int:
        return len(self.active)

    def operation(self, step: int) -> Operation:
        return self.program.operations[self.numbers[step]]

    def steps_of(self, number: int) -> Array:
        """The steps, in order, at which the operation with this index ran."""
        steps, starts = self._by_operation
        return steps[starts[number] : starts[number + 1]]

    def definition(self, register: int, step: int, thread: int | None = None) -> int:
        """The last step before `step` that wrote the register, in that thread or in any; or else `LAUNCH`."""
        steps = self._definitions.get(register)
        if steps is None:
            runs = [self.steps_of(number) for number in self.writers.get(register, ())]
            steps = self._definitions[register] = np.sort(np.concatenate(runs)).tolist() if runs else []
        place = bisect.bisect_left(steps, step) - 1
        while thread is not None and place >= 0 and not self.active[steps[place]].flags[thread]:
            place -= 1
        return steps[place] if place >= 0 else LAUNCH

    def register(self, register: int, step: int) -> Array:
        """Its bits in every thread, just before the step."""
        source = self.definition(register, step)
        if source == LAUNCH:
            return self.initial[register]
        return self.results[source][self.operation(source).outputs.index(register)]

    def deciding_step(self, step: int, thread: int) -> int | None:
        """The conditional branch that the thread ran this step under: the latest that could have kept it away."""
        latest = None
        for number in self.flow.deciders[self.flow.block_of[self.numbers[step]]]:
            steps = self.steps_of(number)
            earlier = (int(other) for other in steps[: np.searchsorted(steps, step)][::-1])
            found = next((other for other in earlier if self.reached[other].flags[thread]), None)
            if found is not None and (latest is None or found > latest):
                latest = found
        return latest

    def read(self, address: int, size: int) -> Array:
        """Global memory inside a region, at the end."""
        return self.memory.read(address, size)

    def written(self, address: int, size: int) -> Mask:
        """Which of those bytes the team wrote."""
        start = self.memory.location(address)
        return self._written[start : start + size]

    @cached_property
    def writers(self) -> dict[int, list[int]]:
        """For each register, the operations that write it."""
        writers: dict[int, list[int]] = {}
        for number, operation in enumerate(self.program.operations):
            for register in operation.outputs:
                writers.setdefault(register, []).append(number)
        return writers

    @cached_property
    def _by_operation(self) -> tuple[Array, list[int]]:
        numbers = np.array(self.numbers, np.int64)
        counts = np.bincount(numbers, minlength=len(self.program.operations))
        return np.argsort(numbers, kind="stable"), [0, *np.cumsum(counts).tolist()]

    @cached_property
    def _written(self) -> Mask:
        written = np.zeros(self.memory.size, bool)
        for access in self.writes.values():
            if access.locations.min() < self.memory.shared_base:
                written[access.byte_locations()] = True
        return written
