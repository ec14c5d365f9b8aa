"""Reads a stage's variables in every arriving lane, with as few focus switches as the variable allows."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpudbg.backends.base import Arrival, Data, Missing, Read, Variable
from gpudbg.backends.cuda.memory import Memory, Span
from gpudbg.backends.cuda.warps import Lanes
from gpudbg.backends.datatypes import Described
from gpudbg.backends.gdb import GdbTarget
from gpudbg.geometry import Space
from gpudbg.mi.records import console

_FIXED_PATH = re.compile(r"(?:[\w.():]|\[\d+\])+")
"""Names, members and constant subscripts: the same address in every lane, unless a reference is on the way."""


def lanes_of(arrival: Arrival) -> Lanes:
    assert isinstance(arrival.handle, Lanes)
    return arrival.handle


class Variables:
    def __init__(self, target: GdbTarget, memory: Memory) -> None:
        self._target, self._memory = target, memory
        self._addresses: dict[tuple[int, str], tuple[str | None, bool]] = {}

    def space_of(self, arrival: Arrival, variable: Described) -> Space:
        address, _ = self._address(arrival, variable)
        number = self._target.number(address) if address else None
        space = "local" if number is None else self._memory.resolve(number, lanes_of(arrival))[0]
        if space == "local":
            # A pointer that is optimised out here says nothing of its space, and its values will be missing.
            return "global" if number is None and variable.pointer else "thread"
        return space

    def read(self, reads: Sequence[Read]) -> list[Data]:
        """Two rounds for the whole stop: registers and addresses, then memory."""
        asked = [self._questions(read) for read in reads]
        answers = iter(self._memory.read_values([question for questions in asked for question in questions]))
        places = [
            self._places(read, [next(answers) for _ in questions]) for read, questions in zip(reads, asked, strict=True)
        ]
        wanted = [found if read.per_thread else found[:1] for read, found in zip(reads, places, strict=True)]
        contents = iter(self._memory.read([place for found in wanted for place in found if isinstance(place, Span)]))
        return [
            Data(
                [next(contents) if isinstance(place, Span) else place for place in found],
                frozenset(place.address for place in everywhere if isinstance(place, Span) and not read.per_thread),
            )
            for read, found, everywhere in zip(reads, wanted, places, strict=True)
        ]

    def _address(self, arrival: Arrival, variable: Variable | Described) -> tuple[str | None, bool]:
        """The expression for where the data lies (None for a register), and whether all lanes agree on it."""
        key = (arrival.code, variable.expression)
        if key not in self._addresses:
            pointer = variable.expression if variable.pointer else f"&({variable.expression})"
            typed = self._target.debugger.send([lanes_of(arrival).focus(), console(f"whatis {pointer}")])[-1]
            if variable.pointer:
                self._addresses[key] = (pointer, False)
            elif re.search(r"@(?:parameter|register|constant)\b.*\*", typed.printed) or (
                self._target.evaluate(pointer).error
            ):
                self._addresses[key] = (None, False)
            else:
                is_fixed = bool(_FIXED_PATH.fullmatch(variable.expression))
                self._addresses[key] = (pointer, is_fixed and bool(re.search("@(local|shared|global)", typed.printed)))
        return self._addresses[key]

    def _questions(self, read: Read) -> list[tuple[Lanes, int, str, int]]:
        lanes = lanes_of(read.arrival)
        address, is_fixed = self._address(read.arrival, read.variable)
        if address is None:
            return [(lanes, lane, read.variable.expression, read.variable.size) for lane in lanes.lanes]
        asked = lanes.lanes[:1] if is_fixed else lanes.lanes
        return [(lanes, lane, f"(unsigned long long)({address})", 8) for lane in asked]

    def _places(self, read: Read, answers: list[bytes | Missing]) -> list[Span | bytes | Missing]:
        """For each lane: its value if that was in a register, else where to read it."""
        lanes = lanes_of(read.arrival)
        address, is_fixed = self._address(read.arrival, read.variable)
        if address is None:
            return [answer if isinstance(answer, Missing) else answer[: read.size] for answer in answers]
        places: list[Span | bytes | Missing] = []
        for lane, answer in zip(lanes.lanes, answers * len(lanes.lanes) if is_fixed else answers, strict=True):
            if isinstance(answer, Missing):
                places.append(answer)
            else:
                space, start = self._memory.resolve(int.from_bytes(answer, "little"), lanes)
                places.append(Span(space, lanes, lane, start, read.size))
        return places
