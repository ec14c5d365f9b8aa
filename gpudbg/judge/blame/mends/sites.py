"""The operands and results on the user's lines that a mend could change, and the variables that it could use."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpudbg.dtypes import DType, is_float
from gpudbg.judge.blame.mends.registers import RegisterFacts, ValueKind
from gpudbg.sim import operations as ops
from gpudbg.sim.operations import SourceLine
from gpudbg.sim.program import BUILTIN_NAMES

MOST_ADJOINING = 24
"""How many registers are followed from a site to the lines next to it."""


@dataclass(frozen=True, eq=False)
class Site:
    """One operand or result of the source, with each operation that the compiler made of it."""

    line: SourceLine
    numbers: tuple[int, ...]
    position: int | None
    kind: ValueKind
    dtype: DType
    register: int
    """Of the first operation."""
    steps: tuple[int, ...]
    """A few at which that ran."""
    name: str
    constant: bool


@dataclass(frozen=True)
class OtherValue:
    """An argument, a built-in variable, or a value that some line leaves for others."""

    register: int
    kind: ValueKind
    dtype: DType
    first_step: int
    name: str
    line: SourceLine | None
    is_unused: bool = False


class Sites(RegisterFacts):
    @cached_property
    def all(self) -> list[Site]:
        """Copies of one inlined function or one unrolled loop are changed together."""
        groups: dict[tuple[int | None, str, int, object, object], list[int]] = {}
        ordinals = Counter[object]()
        for number in self.ran:
            operation, line = self.program.operations[number], self._line(number)
            if line:
                sizes = (self.program.sizes[register] for register in (*operation.outputs, *operation.inputs))
                form = (type(operation), operation.text, *sizes)
                ordinals[line, form] += 1
                constants = tuple(map(self.program.constants.get, operation.inputs))
                for position in self._positions(number, operation):
                    for likeness in (ordinals[line, form], constants):
                        groups.setdefault((position, line.file, line.line, form, likeness), []).append(number)
        distinct = dict.fromkeys((tuple(numbers), key[0]) for key, numbers in groups.items())
        return [site for each in distinct if (site := self._site(*each))]

    @cached_property
    def lines_with_code(self) -> set[tuple[str, int]]:
        lines = (self._line(number) for number in self.ran if not self._is_plain_copy(self.program.operations[number]))
        return {(line.file, line.line) for line in lines if line}

    def after_on_its_line(self, site: Site) -> list[Site]:
        """For a variable that a line uses: the later uses of variables on that line and the next, made by then."""

        def is_variable(each: Site) -> bool:
            return each.position is not None and not each.constant and len(each.numbers) == 1

        return [
            other
            for other in (self.all if is_variable(site) else ())
            if is_variable(other)
            and other.line.caller == site.line.caller
            and 0 <= other.line.line - site.line.line <= 1
            and (other.numbers, other.position or 0) > (site.numbers, site.position or 0)
            and (other.register not in self.trace.writers or min(self.trace.writers[other.register]) < site.numbers[0])
        ]

    def adjoining(self, site: Site) -> set[SourceLine]:
        """The lines that make the site's value, and those that next compute with its result."""
        found, operations = set(), self.program.operations
        for links, forwards in ((self.trace.writers, False), (self.readers, True)):
            first = operations[site.numbers[0]]
            registers = list(first.outputs if forwards else first.inputs if site.position is None else [site.register])
            for register in registers:
                for number in links.get(register, ()):
                    operation, line = operations[number], self.scene.own_line(operations[number].line)
                    if operation.text.startswith("ld.param") and isinstance(operation, ops.Load):
                        continue  # Its line is the function's head.
                    if line and line != site.line and not self._is_plain_copy(operation):
                        found.add(line)
                    elif len(registers) < MOST_ADJOINING:
                        registers += [
                            each
                            for each in (operation.outputs if forwards else operation.inputs)
                            if each not in registers
                        ]
        return found

    def has_other_calls(self, site: Site) -> bool:
        """Whether the site's line also runs at calls that an edit of the site leaves as they are."""
        edited = {self._line(number) for number in site.numbers}
        lines = (line for number in self.ran if (line := self._line(number)) and line not in edited)
        return any((line.file, line.line) == (site.line.file, site.line.line) for line in lines)

    def lines_applying(self, meaning: ops.Arithmetic, register: int) -> set[SourceLine]:
        """The lines that have the register as an operand of such an operation."""
        users = ((self.program.operations[number], self._line(number)) for number in self.readers.get(register, ()))
        return {line for each, line in users if line and isinstance(each, ops.Compute) and each.meaning == meaning}

    @cached_property
    def others(self) -> list[OtherValue]:
        found = []
        for register, (name, _) in self.program.builtins.items():
            if name in BUILTIN_NAMES:
                found.append(OtherValue(register, "integer", np.dtype("i4"), -1, self._name(register), None))
        for number in self.ran:
            operation, line = self.program.operations[number], self._line(number)
            for register in operation.outputs[:1] if line else ():
                leaves = any(self._line(reader) != line for reader in self.readers.get(register, ()))
                is_copy = (
                    isinstance(operation, ops.Move)
                    and self._is_plain_copy(operation)
                    and operation.inputs[0] in self.trace.writers
                )
                is_unused = self._is_unused(register)
                if (
                    (leaves or is_unused)
                    and (typed := self._type(register, self.steps(number)))
                    and not (is_copy and operation.text.startswith(("st.", "ld.")))
                ):
                    found.append(
                        OtherValue(register, *typed, self.steps(number)[0], self._name(register), line, is_unused)
                    )
        return found

    def carries_data(self, site: Site) -> bool:
        """Whether it is a float, or an operand or result of an operation on what was read from memory."""
        return site.kind == "float" or not self._data.isdisjoint(self.program.operations[site.numbers[0]].inputs)

    def _positions(self, number: int, operation: ops.Operation) -> list[int | None]:
        """A result, and each operand that is not itself a result on the same line."""
        if isinstance(operation, ops.Shuffle):
            return [None]
        if not isinstance(operation, ops.Compute | ops.Move | ops.Select | ops.Store | ops.Atomic | ops.Load):
            return []
        is_copy = self._is_plain_copy(operation)
        is_returned = is_copy and operation.text.startswith("ld.param")
        has_result = len(operation.outputs) == 1 and (not is_copy or is_returned)
        if isinstance(operation, ops.Load) and operation.text.startswith("ld.param"):
            return []
        if isinstance(operation, ops.Compute) and (operation.meaning == "not" or self._scales_offset(operation)):
            has_result = False
        if (
            is_returned
            and self.program.operations[number - 1].line.line
            == operation.line.line
            == self.program.operations[number + 1].line.line
            != 0
            and not isinstance(self.program.operations[number - 1], ops.Branch)
        ):
            has_result = False
        operands = operation.data if isinstance(operation, ops.MemoryOperation) else operation.inputs
        positions: list[int | None] = [None] if has_result else []
        for position, register in enumerate(operands):
            is_given = register not in self.trace.writers
            is_foreign = is_given or any(
                self._line(writer) != self._line(number) or self._is_plain_copy(self.program.operations[writer])
                for writer in self.trace.writers[register]
            )
            is_use = not is_copy or is_given or operation.text.startswith("st.param")
            is_scale = isinstance(operation, ops.Compute) and self._scales_offset(operation) and position == 1
            if is_foreign and is_use and not is_scale and not is_returned and self.program.sizes[register]:
                positions.append(position)
        return positions

    def _scales_offset(self, operation: ops.Compute) -> bool:
        """Whether it turns an index into bytes, which the source does not say."""
        is_scaling = operation.meaning in ("shl", "mul") and operation.inputs[-1] in self.program.constants
        users = self.readers.get(operation.outputs[0], ())
        return is_scaling and any(
            self._is_pointer(out, self.steps(n), after=True)
            for n in users
            for out in self.program.operations[n].outputs
        )

    def _site(self, numbers: tuple[int, ...], position: int | None) -> Site | None:
        operation, steps = self.program.operations[numbers[0]], self.steps(numbers[0])
        register = operation.outputs[0] if position is None else operation.inputs[position]
        is_constant = register in self.program.constants
        typed = self._type(register, steps, after=position is None)
        if is_constant and isinstance(operation, ops.Compute) and position is not None:
            dtype = operation.types[1 + position]
            typed = ("float", dtype) if is_float(dtype) and dtype.itemsize == self.program.sizes[register] else typed
        elif (
            is_constant
            and operation.outputs
            and self.program.sizes[operation.outputs[0]] == self.program.sizes[register]
        ):
            typed = self._type(operation.outputs[0], steps)
        elif is_constant and operation.text.endswith(".f32") and self.program.sizes[register] == 4:
            typed = "float", np.dtype("f4")
        line = self._line(numbers[0])
        if not typed or not line or (typed[0] == "pointer" and position is None):
            return None
        name = self._name_on(line, register)
        if is_constant and typed[1].kind in "if":
            name = f"{self.trace.initial[register].view(typed[1])[0]:g}"
        return Site(
            line,
            numbers,
            position,
            *typed,
            register,
            steps,
            _operator(operation) if position is None else name,
            is_constant,
        )


def _operator(operation: ops.Operation) -> str:
    words = {
        "add": "sum",
        "sub": "difference",
        "mul": "product",
        "div": "quotient",
        "rem": "remainder",
        "compare": "test",
    }
    if isinstance(operation, ops.Compute):
        return f"the {words.get(operation.meaning, 'result')}"
    return "the loaded value" if isinstance(operation, ops.Load) else "the result"
