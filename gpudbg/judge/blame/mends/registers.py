"""What a trace shows of its registers: their kinds, their sample values, and their names in the source."""

from __future__ import annotations

import os
from functools import cache, cached_property
from typing import Literal

import numpy as np

from gpudbg.dtypes import Array, DType, is_float
from gpudbg.judge.blame.scene import Scene
from gpudbg.sim import operations as ops
from gpudbg.sim.operations import SourceLine
from gpudbg.sim.program import BUILTIN_NAMES
from gpudbg.sim.trace import Trace

ValueKind = Literal["integer", "float", "pointer", "truth"]
SAMPLED_STEPS = 3
MOST_COPIES_BACK = 16
LOWEST_POINTER = 1 << 28
"""No index is that large, and no global address that small."""


class RegisterFacts:
    def __init__(self, scene: Scene, trace: Trace, parameters: list[str | None]) -> None:
        self.scene = scene
        self.trace = trace
        self.program = trace.program
        self.parameters = parameters
        self.steps, self._line = cache(self._steps), cache(self._own_line)
        self.values = cache(self._values)
        self.ran = [n for n in range(len(self.program.operations)) if self.steps(n)]
        self.readers: dict[int, list[int]] = {}
        for number in self.ran:
            for register in self.program.operations[number].inputs:
                self.readers.setdefault(register, []).append(number)

    def _values(self, register: int, steps: tuple[int, ...], *, after: bool = False) -> Array:
        """Its bits in the threads that were active at those steps."""
        return np.concatenate(
            [self.trace.register(register, step + after)[self.trace.active[step].index] for step in steps]
        )

    def _steps(self, number: int) -> tuple[int, ...]:
        steps = self.trace.steps_of(number)
        chosen = steps[np.linspace(0, steps.size - 1, min(steps.size, SAMPLED_STEPS)).astype(int)].tolist()
        return tuple(step for step in chosen if self.trace.active[step].count)

    def _own_line(self, number: int) -> SourceLine | None:
        """None for the inside of a library's function, which is not the user's to mend, but for its kind of shuffle."""
        line = self.program.operations[number].line
        if isinstance(self.program.operations[number], ops.Shuffle):
            return self.scene.own_line(line)
        if line.file and not line.line and number + 1 < len(self.program.operations):
            # The compiler gives a constant no line, and puts it just before its use.
            line = self.program.operations[number + 1].line
        return self.scene.own_line(line) if line.line and os.path.normpath(line.file) in self.scene.sources else None

    def _is_plain_copy(self, operation: ops.Operation) -> bool:
        return (
            isinstance(operation, ops.Move)
            and len(operation.inputs) == len(operation.outputs) == 1
            and (operation.route[0] == tuple(range(self.program.sizes[operation.inputs[0]] or 1)))
        )

    def _is_unused(self, register: int) -> bool:
        """Whether nothing but copies is made of it, which in an unoptimised build is a variable left unused."""
        copies = [register]
        for each in copies:
            for operation in (self.program.operations[number] for number in self.readers.get(each, ())):
                if not isinstance(operation, ops.Move):
                    return False
                copies += [output for output in operation.outputs if output not in copies]
        return True

    def _is_pointer(self, register: int, steps: tuple[int, ...], *, after: bool) -> bool:
        if self.program.sizes[register] != 8 or is_float(self._types.get(register, np.dtype("i8"))):
            return False
        address = int(self.values(register, steps[:1], after=after)[0])
        segment = self.trace.memory.segment("generic", address)
        return (
            address >= LOWEST_POINTER
            and segment is not None
            and address - segment.start < segment.size + LOWEST_POINTER
        )

    def _type(self, register: int, steps: tuple[int, ...], *, after: bool = True) -> tuple[ValueKind, DType] | None:
        size = self.program.sizes[register]
        if not size:
            return "truth", np.dtype(bool)
        if self._is_pointer(register, steps, after=after):
            return "pointer", np.dtype("u8")
        dtype = self._types.get(register, np.dtype(f"i{size}"))
        return ("float", dtype) if is_float(dtype) else ("integer", np.dtype(f"i{size}"))

    @cached_property
    def _types(self) -> dict[int, DType]:
        """How arithmetic reads each register, or a copy of it."""
        types: dict[int, DType] = {}
        copies: dict[int, list[int]] = {}
        for operation in self.program.operations:
            if isinstance(operation, ops.Compute):
                for register, dtype in zip((*operation.outputs, *operation.inputs), operation.types, strict=False):
                    if dtype.itemsize == self.program.sizes[register] and register not in self.program.constants:
                        types[register] = dtype if is_float(dtype) else types.get(register, dtype)
            elif self._is_plain_copy(operation) or isinstance(operation, ops.Select | ops.Shuffle):
                for register in operation.inputs[: 1 + isinstance(operation, ops.Select)]:
                    if register not in self.program.constants:
                        copies.setdefault(register, []).append(operation.outputs[0])
                        copies.setdefault(operation.outputs[0], []).append(register)
            if operation.text.endswith((".f32", ".f64")) and isinstance(operation, ops.Move | ops.Load | ops.Store):
                for register in (*operation.outputs, *getattr(operation, "data", ())):
                    if (
                        self.program.sizes[register] * 8 == int(operation.text[-2:])
                        and register not in self.program.constants
                    ):
                        types[register] = np.dtype(f"f{self.program.sizes[register]}")
        queue = sorted(types, key=lambda register: not is_float(types[register]))
        for register in queue:
            for other in copies.get(register, ()):
                if other not in types:
                    types[other] = types[register]
                    queue.append(other)
        return types

    @cached_property
    def _data(self) -> set[int]:
        loads = (self.program.operations[number] for number in self.ran)
        found = [
            output
            for operation in loads
            if isinstance(operation, ops.Load) and not operation.text.startswith("ld.param")
            for output in operation.outputs
        ]
        seen = set(found)
        for register in found:
            outputs = {
                each for number in self.readers.get(register, ()) for each in self.program.operations[number].outputs
            }
            found += outputs - seen
            seen |= outputs
        return seen

    def is_argument(self, register: int) -> bool:
        """Whether it holds one of the kernel's arguments, copied or widened."""
        for _ in range(MOST_COPIES_BACK):
            if len(writers := list(self.trace.writers.get(register, ()))) != 1:
                break
            operation = self.program.operations[writers[0]]
            is_copy = isinstance(operation, ops.Move) or getattr(operation, "meaning", "") == "convert"
            if not is_copy or len(operation.inputs) != 1:
                break
            (register,) = operation.inputs
        return self._name(register).strip("`") in self.parameters

    def _name_on(self, line: SourceLine, register: int) -> str:
        """The name of an operand of that line. A register may have served another variable, which the line lacks."""
        name = self._name(register)
        on_the_line = self.scene.context(line.file).names(line.line)
        if not name.startswith("`") or name.strip("`").partition(".")[0] in on_the_line:
            return name
        writers = (self._line(number) for number in self.trace.writers.get(register, ()))
        assigned = {each for at in writers if at for each in self.scene.context(at.file).assigned(at.line)}
        fitting = assigned.intersection(on_the_line)
        return f"`{fitting.pop()}`" if len(fitting) == 1 else "an operand"

    def _name(self, register: int) -> str:
        """A variable's name, as far as the arguments and the text tell it."""
        for _ in range(MOST_COPIES_BACK):
            if register in self.program.builtins:
                name, axis = self.program.builtins[register]
                return f"`{BUILTIN_NAMES.get(name, name)}.{'xyz'[axis]}`"
            if not (writers := self.trace.writers.get(register)):
                break
            operation = self.program.operations[writers[0]]
            if isinstance(operation, ops.Load) and (symbol := self.program.addresses.get(operation.address[0])):
                arguments = [each.name for each in self.program.symbols.values() if each.space == "argument"]
                if (
                    len(arguments) == len(self.parameters)
                    and symbol in arguments
                    and (parameter := self.parameters[arguments.index(symbol)])
                ):
                    return f"`{parameter}`"
            line = self._line(writers[0])
            is_copy = isinstance(operation, ops.Move) and len(operation.inputs) == 1
            if (
                line
                and len(names := self.scene.context(line.file).assigned(line.line)) == 1
                and (not is_copy or any(self._line(reader) != line for reader in self.readers.get(register, ())))
            ):
                return f"`{names[0]}`"
            if not is_copy or operation.inputs[0] in self.program.constants:
                return f"a value of line {line.line}" if line else "a value"
            register = operation.inputs[0]
        return "a value"
