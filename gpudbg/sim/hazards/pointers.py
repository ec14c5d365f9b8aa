"""Works out from a program's text which variable or tensor each address is derived from."""

from __future__ import annotations

from collections import defaultdict

from gpudbg.sim import operations as ops
from gpudbg.sim.memory import Area
from gpudbg.sim.trace import Trace

Targets = frozenset[Area | None]
"""The areas that a register may point into. It is empty for a number, and holds None when it may point anywhere."""

_NUMBER: Targets = frozenset()
_ANYWHERE: Targets = frozenset([None])
_LOW_BITS = 1 << 16
"""An `and` with a constant below this takes a number from an address. With a larger one it aligns the address."""
_OFFSETS = {("sub", 0), ("fma", 2), ("convert", 0)}
"""Operations whose result points where one input does, each with the place of that input."""


class Pointers:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        program = trace.program
        self._symbols = dict(zip(program.symbols, trace.memory.areas, strict=False))
        self._targets: dict[int, Targets] = defaultdict(frozenset)
        for register, symbol in program.addresses.items():
            self._targets[register] = frozenset([self._symbols[symbol]])
        self._arguments = self._pointer_arguments()
        self._readers: dict[int, list[int]] = defaultdict(list)
        for number, operation in enumerate(program.operations):
            for register in operation.inputs:
                self._readers[register].append(number)
        for register, areas in self._arguments.items():
            self._targets[register] = areas
        self._spread(list(self._targets))
        # A register that one path sets to a pointer, and another to what was loaded, may point anywhere.
        mixed = [register for register in list(self._targets) if self._is_also_set_otherwise(register)]
        for register in mixed:
            self._targets[register] |= _ANYWHERE
        self._spread(mixed)

    def areas(self, register: int) -> list[Area]:
        """The areas that an address in the register must lie in, or none when that is not known."""
        targets = self._targets.get(register, _NUMBER)
        return [] if None in targets else sorted((area for area in targets if area), key=lambda area: area.location)

    def undescribed(self) -> list[Area]:
        """The tensors that no argument points to. Any pointer may be the way to one of them."""
        pointed_to = set[Area | None]().union(*self._arguments.values(), self._symbols.values())
        return [area for area in self.trace.memory.areas if area.name and area not in pointed_to]

    def _pointer_arguments(self) -> dict[int, Targets]:
        trace = self.trace
        found: dict[int, Targets] = {}
        regions = [area for area in trace.memory.areas if area.space == "global"]
        for number, operation in enumerate(trace.program.operations):
            if not isinstance(operation, ops.Load) or not (steps := trace.steps_of(number)).size:
                continue
            symbol, threads = trace.program.addresses.get(operation.address[0]), trace.active[steps[0]].index
            if symbol is None or self._symbols[symbol].space != "argument" or not threads.size:
                continue
            for register, values in zip(operation.outputs, trace.results[steps[0]], strict=True):
                around = [area for area in regions if 0 <= int(values[threads[0]]) - area.address < area.size]
                if around and values.itemsize == 8:
                    found[register] = frozenset([area for area in around if area.name] or around)
        return found

    def _spread(self, changed: list[int]) -> None:
        while changed:
            for number in self._readers[changed.pop()]:
                operation = self.trace.program.operations[number]
                if targets := self._made_by(operation):
                    for register in operation.outputs:
                        if not targets <= self._targets[register]:
                            self._targets[register] |= targets
                            changed.append(register)

    def _made_by(self, operation: ops.Operation) -> Targets:
        if not isinstance(operation, ops.Compute | ops.Move | ops.Select | ops.Shuffle):
            return _NUMBER
        inputs = [self._targets.get(register, _NUMBER) for register in operation.inputs]
        pointers = [place for place, targets in enumerate(inputs) if targets]
        if not pointers or not self.trace.program.sizes[operation.outputs[0]]:
            return _NUMBER
        if isinstance(operation, ops.Select):
            return inputs[0] | inputs[1]
        return inputs[pointers[0]] if len(pointers) == 1 and self._keeps(operation, pointers[0]) else _ANYWHERE

    def _keeps(self, operation: ops.Operation, place: int) -> bool:
        """Whether the result points into the same area as the input at that place."""
        if isinstance(operation, ops.Move):
            return place == 0 and len(operation.route) == 1 and operation.route[0][:4] == (0, 1, 2, 3)
        if not isinstance(operation, ops.Compute):
            return place == 0
        if operation.meaning == "and":
            return self.trace.program.constants.get(operation.inputs[1 - place], 0) >= _LOW_BITS
        return operation.meaning in ("add", "or", "xor") or (operation.meaning, place) in _OFFSETS

    def _is_also_set_otherwise(self, register: int) -> bool:
        program = self.trace.program
        for number in self.trace.writers.get(register, ()) if self._targets[register] else ():
            operation = program.operations[number]
            if isinstance(operation, ops.Select):
                if not all(self._targets.get(each) or each in program.constants for each in operation.inputs[:2]):
                    return True
            elif not self._made_by(operation) and not program.constants.keys() >= set(operation.inputs):
                return register not in self._arguments or len(self.trace.writers[register]) > 1
        return False
