"""A trace, with what it takes to show its values: their types, their names, and their neighbours in the warp."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpudbg import dtypes
from gpudbg.dtypes import Array, DType, Mask
from gpudbg.judge.blame.scene import Scene
from gpudbg.judge.blame.steering import Steering
from gpudbg.judge.trace.memory import TensorCells
from gpudbg.judge.trace.traced import TracedRun
from gpudbg.sim import operations as ops
from gpudbg.sim.origins import MEMORY, Datum
from gpudbg.sim.program import BUILTIN_NAMES
from gpudbg.sim.trace import LAUNCH
from gpudbg.source.destinations import Destinations
from gpudbg.verdict import CodeLine

_MOST_COPIES = 64
"""How far a value is followed back to find its type."""
_LARGEST_SCALAR = 8


def valueless(step: int, thread: int) -> Datum:
    """Stands for a thread's part in a step that makes no value, such as a branch or a barrier."""
    return Datum(step, thread, MEMORY, 0, 0)


def is_barrier(operation: ops.Operation) -> bool:
    if isinstance(operation, ops.PhaseBarrier):
        return operation.action == "wait"
    return isinstance(operation, ops.Depart | ops.WarpBarrier)


class TraceHistory:
    """A trace's data in the words of the kernel's author.

    >>> [stored] = history.scene.final(history.traced.tensors["C"], 32)
    >>> history.place(stored), history.values(stored)
    ('C[0,32]', array([203.], dtype=float32))
    """

    def __init__(self, traced: TracedRun) -> None:
        self.traced, self.trace = traced, traced.trace
        self.scene = Scene(traced)
        self.origins, self.steering = self.scene.origins, Steering(self.scene)
        self.operations = self.trace.program.operations
        self.numbers = np.array(self.trace.numbers, np.int64)
        """For each step, its operation's."""
        self._destinations = Destinations(traced.sources)

    @cached_property
    def handles_data(self) -> Mask:
        """For each operation: whether it makes or stores data, and not merely an index or a copy of a register."""
        data = self.steering.data_registers
        return np.array(
            [
                isinstance(each, ops.Store | ops.Copy)
                or (not isinstance(each, ops.Move) and not data.isdisjoint(each.outputs))
                for each in self.operations
            ],
            bool,
        )

    @cached_property
    def sets_constant(self) -> list[bool]:
        """For each operation: whether it only puts a constant in a register."""
        constants = self.trace.program.constants.keys()
        return [isinstance(each, ops.Move) and constants >= set(each.inputs) for each in self.operations]

    @cached_property
    def barriers(self) -> Mask:
        """For each operation: whether it waits for other threads."""
        return np.array(list(map(is_barrier, self.operations)), bool)

    def presence(self, thread: int) -> Mask:
        """Marks the steps that the thread came to, even if a guard then kept it out."""
        sets, numbers = self._present
        return np.array([each[thread] for each in sets], bool)[numbers]

    def operations_at(self, place: CodeLine) -> set[int]:
        """The operations on data that lie on a line, or in a call that it makes."""
        lines = ((number, self.steering.lines[number]) for number in np.flatnonzero(self.handles_data).tolist())
        chains = ((number, line.chain()) for number, line in lines if line)
        return {n for n, chain in chains if any((each.file, each.line) == (place.file, place.line) for each in chain)}

    def turned_away(self, place: CodeLine) -> int | None:
        """The first thread that handles no data on a line where others do."""
        steps = np.flatnonzero(np.isin(self.numbers, list(self.operations_at(place)))).tolist()
        sets = {self.trace.active[step] for step in steps}
        idle = self.trace.team.everyone.mask & ~np.logical_or.reduce([each.mask for each in sets]) if sets else None
        return int(idle.argmax()) if idle is not None and idle.any() else None

    def first_test(self, numbers: Array, thread: int) -> Datum | None:
        """The predicate by which the thread first ran or skipped one of these operations."""
        for step in np.flatnonzero(np.isin(self.numbers, numbers) & self.presence(thread)).tolist():
            if (guard := self.trace.operation(step).guard) is not None:
                test = self.origins.in_register(guard, step, thread)
                return None if test.step == LAUNCH else test
        return None

    def made_at(self, step: int, thread: int) -> Datum:
        """The first value that the thread stored or computed in the step."""
        trace, operation = self.trace, self.trace.operation(step)
        if (access := trace.writes.get(step)) and (rows := np.flatnonzero(access.threads == thread)).size:
            stored = self.origins.in_memory(access.locations.item(rows[0], 0), access.size, step + 1)[0]
            # Of several threads that write one place at once, only the last leaves its value there.
            if stored.thread == thread:
                return self.element(stored)
            if isinstance(operation, ops.Store):
                return self.element(self.origins.in_register(operation.data[0], step, thread))
        if operation.outputs and trace.active[step].flags[thread]:
            return self.element(self.origins.in_register(operation.outputs[0], step + 1, thread))
        return valueless(step, thread)

    def at_the_end(self) -> Datum:
        """The last value that was stored, or if the trace broke off, the last step of the thread at fault."""
        trace, last = self.trace, max(self.trace.writes, default=None)
        if trace.ending.kind == "finished" and last is not None:
            return self.made_at(last, trace.writes[last].threads.item(0))
        thread = trace.ending.thread or 0
        return self.made_at(int(np.flatnonzero(self.presence(thread)).max(initial=0)), thread)

    def element(self, datum: Datum) -> Datum:
        """Cuts a datum that holds several packed values down to the first."""
        return datum._replace(size=self.dtype(datum).itemsize)

    def dtype(self, datum: Datum) -> DType:
        """The type of the instruction or the tensor that its bytes were copied from. Failing that, an integer."""
        size, found = datum.size, None
        for _ in range(_MOST_COPIES):
            if (own := self._own_type(datum)) is not None:
                found = own
                break
            found = self._types_read.get(datum.register, found)
            if not (sources := self.origins.sources(datum)):
                break
            datum = sources[0]
        if found is None or size % found.itemsize or dtypes.bit_width(found) < 8:
            return np.dtype(f"i{min(size & -size, 8)}")
        return found

    def values(self, datum: Datum) -> Array:
        return np.frombuffer(self.origins.bits(datum).to_bytes(datum.size, "little"), self.dtype(datum))

    def across_warp(self, datum: Datum) -> tuple[Array, Mask]:
        """The same value of the same step in each lane of the datum's warp, and which lanes took part."""
        trace, dtype, width = self.trace, self.dtype(datum), self.trace.team.warp_size
        first = datum.thread - datum.thread % width
        if datum.register != MEMORY:
            whole = np.ascontiguousarray(trace.register(datum.register, datum.step + 1)[first : first + width])
            octets = whole.view(np.uint8).reshape(width, -1)[:, datum.offset : datum.offset + dtype.itemsize]
            return octets.copy().view(dtype)[:, 0], trace.active[datum.step].mask[first : first + width]
        access = trace.writes[datum.step]
        assert access.data is not None
        values, present = np.zeros(width, dtype), np.zeros(width, bool)
        byte = int((access.byte_locations()[access.threads == datum.thread] == datum.offset).argmax())
        for lane in range(width):
            own = access.data[access.threads == first + lane].reshape(-1)[byte : byte + dtype.itemsize]
            if own.size == dtype.itemsize:
                values[lane], present[lane] = own.view(dtype)[0], True
        return values, present

    def tensor_at(self, location: int) -> TensorCells | None:
        inside = (each for each in self.traced.tensors.values() if 0 <= location - self.scene.start(each) < each.size)
        return next(inside, None)

    def place(self, datum: Datum) -> str:
        """Names a datum in memory, or one that was there at launch: `Bs[512]`, `threadIdx.x` or `K`."""
        program = self.trace.program
        if datum.register in program.builtins:
            name, axis = program.builtins[datum.register]
            return f"{BUILTIN_NAMES[name]}.{'xyz'[axis]}" if name in BUILTIN_NAMES else name.replace("_", " ")
        if datum.register in program.addresses:
            return f"&{program.symbols[program.addresses[datum.register]].label}"
        if datum.register != MEMORY:
            return "a constant" if datum.register in program.constants else "an unset register"
        array = self.scene.array_at(datum.offset) or ""
        return self._parameters.get(array) or self.scene.memory_label(datum.offset, self.dtype(datum).itemsize)

    def variable(self, line: CodeLine, callers: Sequence[CodeLine] = ()) -> str | None:
        """The variable that a line gives a value, as far as its text shows. A parameter has its caller's name."""
        if line.file not in self.traced.sources:
            return None
        if found := self._destinations.of((line, *callers), is_copy=False):
            return found.name
        context = self.scene.context(line.file)
        names = context.assigned(line.line)
        return names[0] if len(names) == 1 and not context.is_loop(line.line) else None

    def _own_type(self, datum: Datum) -> DType | None:
        if datum.step == LAUNCH:
            tensor = self.tensor_at(datum.offset) if datum.register == MEMORY else None
            return tensor.dtype if tensor else None
        operation = self.trace.operation(datum.step)
        if isinstance(operation, ops.Compute):
            return operation.types[0]
        if isinstance(operation, ops.MatrixProduct):
            return operation.d.dtype
        return operation.dtype if isinstance(operation, ops.Atomic) else None

    @cached_property
    def _types_read(self) -> dict[int, DType]:
        """How instructions read each register. A constant or an argument has no other type."""
        types: dict[int, DType] = {}
        for operation in reversed(self.operations):
            if isinstance(operation, ops.Compute):
                types.update(zip(operation.inputs, operation.types[1:], strict=False))
            elif isinstance(operation, ops.MatrixProduct):
                for fragment in (operation.a, operation.b, operation.c):
                    types.update(dict.fromkeys(fragment.registers, fragment.dtype))
            elif isinstance(operation, ops.Move | ops.Select) and operation.outputs[0] in types:
                types.update(dict.fromkeys(operation.inputs[:2], types[operation.outputs[0]]))
        return types

    @cached_property
    def _parameters(self) -> dict[str, str | None]:
        """The user's name for each argument that is one value, by the simulator's."""
        arguments = [each for each in self.trace.memory.areas if each.space == "argument"]
        names = self.traced.run.recording.parameters if self.traced.run.recording else []
        if not names and (line := next(filter(None, reversed(self.steering.lines)), None)):
            names = self.scene.context(line.chain()[-1].file).parameters(line.chain()[-1].line)
        pairs = zip(arguments, names, strict=True) if len(names) == len(arguments) else ()
        return {area.name or "": name for area, name in pairs if area.size <= _LARGEST_SCALAR}

    @cached_property
    def _present(self) -> tuple[list[bytes], Array]:
        """The distinct sets of threads, and the number of each step's."""
        sets: dict[bytes, int] = {}
        present = (self.trace.reached.get(step, active).flags for step, active in enumerate(self.trace.active))
        numbers = np.array([sets.setdefault(flags, len(sets)) for flags in present], np.int64)
        return list(sets), numbers
